"""Gives a sandbox a terminal of its own, and relays it, so that it cannot type into the user's."""

import fcntl
import os
import select
import termios
import threading
import tty
from contextlib import suppress

from snapstore.objects import disk

_PIECE = 1 << 16
_LOOK_AGAIN_MILLISECONDS = 100


def owns_terminal(stdin: int, stdout: int) -> bool:
    """False in a pipeline, where a pager may be reading the keys, and in the background."""
    try:
        return min(stdin, stdout) >= 0 and os.isatty(stdout) and os.tcgetpgrp(stdin) == os.getpgrp()
    except OSError:
        return False


class PtyRelay:
    """With `takes_over`, every key goes to the sandbox as it is typed.

    Without it the user's terminal is left as it is, and whole lines are passed on, but only while this
    process is in the foreground and no other program, such as a pager, has asked for single keys.
    """

    def __init__(self, streams: list[int], *, takes_over: bool) -> None:
        terminals = [fd for fd in streams if fd >= 0 and os.isatty(fd)]
        self._keyboard = streams[0] if streams[0] in terminals else None
        self._screen = next((fd for fd in streams[1:] if fd in terminals), terminals[0])
        self._takes_over = takes_over
        self._settings = termios.tcgetattr(terminals[0])
        self._master, self.slave = os.openpty()
        self._stop_reader, self._stop_writer = os.pipe()
        own = list(self._settings if takes_over else termios.tcgetattr(self.slave))
        self._end_of_input: bytes = own[tty.CC][termios.VEOF]
        if takes_over:
            tty.setraw(streams[0], termios.TCSADRAIN)
        else:
            own[tty.OFLAG] &= ~termios.OPOST
            own[tty.LFLAG] &= ~termios.ECHO
        termios.tcsetattr(self.slave, termios.TCSANOW, own)
        self.resize()
        os.set_blocking(self._master, False)
        self._thread = threading.Thread(target=self._relay, daemon=True)
        self._thread.start()

    def resize(self) -> None:
        with suppress(OSError):
            size = fcntl.ioctl(self._screen, termios.TIOCGWINSZ, bytes(8))
            fcntl.ioctl(self._master, termios.TIOCSWINSZ, size)

    def close(self) -> None:
        """Call it once the sandbox has ended. What that wrote last is still shown."""
        os.close(self._stop_writer)
        self._thread.join()
        while self._show():
            pass
        if self._takes_over and self._keyboard is not None:
            with suppress(termios.error):
                termios.tcsetattr(self._keyboard, termios.TCSADRAIN, self._settings)
        for fd in (self._master, self.slave, self._stop_reader):
            os.close(fd)

    def _may_read(self, keyboard: int) -> bool:
        with suppress(termios.error):
            is_by_line = termios.tcgetattr(keyboard)[tty.LFLAG] & termios.ICANON
            return owns_terminal(keyboard, keyboard) and bool(self._takes_over or is_by_line)
        return False

    def _relay(self) -> None:
        typed, keyboard = b"", self._keyboard
        while True:
            # A program that does not read its input must not hold its output up.
            poller = select.poll()
            poller.register(self._stop_reader, select.POLLIN)
            poller.register(self._master, select.POLLIN | (select.POLLOUT if typed else 0))
            if keyboard is not None and not typed and self._may_read(keyboard):
                poller.register(keyboard, select.POLLIN)
            ready = dict(poller.poll(_LOOK_AGAIN_MILLISECONDS))
            if self._stop_reader in ready:
                return
            if keyboard is not None and keyboard in ready and self._may_read(keyboard):
                typed = _read(keyboard) or self._end_of_input
            if typed:
                with suppress(BlockingIOError):
                    typed = typed[os.write(self._master, typed) :]
            self._show()

    def _show(self) -> bool:
        output = _read(self._master)
        # After a hang-up the output is dropped, so that the program can still finish.
        with suppress(OSError):
            disk.write_all(self._screen, output)
        return bool(output)


def _read(fd: int) -> bytes:
    try:
        return os.read(fd, _PIECE)
    except OSError:
        return b""
