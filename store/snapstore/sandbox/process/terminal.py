"""Lends this process's terminal to a command's process group, as a shell does."""

import os
import select
import signal
import termios
import time
from contextlib import suppress

_RETRY_SECONDS = 0.1


class Terminal:
    """Does nothing where the process has no controlling terminal."""

    def __init__(self) -> None:
        self._fd: int | None = None
        self._lent_to: int | None = None
        with suppress(OSError, termios.error):
            self._fd = os.open("/dev/tty", os.O_RDWR)
            self._settings = termios.tcgetattr(self._fd)

    def lend(self, group: int) -> bool:
        """Fails while this process is itself in the background."""
        with suppress(OSError):
            if self._fd is not None and os.tcgetpgrp(self._fd) in (os.getpgrp(), group):
                self._set_foreground(group)
                self._lent_to = group
                return True
        return False

    def has_hung_up_on_command(self) -> bool:
        """False under `nohup`, and for a command that has been sent to the background."""
        if self._fd is None or self._lent_to is None or signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
            return False
        # Unlike `isatty`, this tells as soon as a read does.
        poller = select.poll()
        poller.register(self._fd, select.POLLHUP)
        return any(events & select.POLLHUP for _, events in poller.poll(0))

    def on_stopped(self, group: int, stop_signal: int) -> None:
        """Our unreaped child was stopped: by Ctrl-Z, or for using a terminal that it does not have."""
        if stop_signal == signal.SIGSTOP:
            return
        if stop_signal == signal.SIGTSTP or not self.lend(group):
            was_lent = self._take_back()
            # Stopping too hands control to the user's shell. This goes on after its `fg` or `bg`.
            # A job whose leader is process 1, or outside this PID namespace, has no id that is safe to use.
            if (job := os.getpgrp()) > 1:
                os.killpg(job, stop_signal)
            else:
                signal.raise_signal(stop_signal)
            if not (was_lent and self.lend(group)):
                time.sleep(_RETRY_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGCONT)

    def close(self) -> None:
        if self._fd is None:
            return
        # A full-screen program that was killed leaves the terminal raw, and the next prompt unusable.
        if self._take_back():
            with suppress(termios.error):
                termios.tcsetattr(self._fd, termios.TCSADRAIN, self._settings)
        os.close(self._fd)

    def _take_back(self) -> bool:
        was_lent, self._lent_to = self._lent_to is not None, None
        if was_lent:
            with suppress(OSError):
                self._set_foreground(os.getpgrp())
        return was_lent

    def _set_foreground(self, group: int) -> None:
        assert self._fd is not None
        # From the background, the call would stop this process unless the signal is blocked.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTOU})
        try:
            os.tcsetpgrp(self._fd, group)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
