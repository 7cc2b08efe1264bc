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


def owns_terminal(stdin: int, stdout: int) -> bool:
    """False in a pipeline, where a pager may be reading the keys, and in the background."""
    try:
        return min(stdin, stdout) >= 0 and os.isatty(stdout) and os.tcgetpgrp(stdin) == os.getpgrp()
    except OSError:
        return False


class PtyRelay:
    def __init__(self, keyboard: int, screen: int) -> None:
        self._keyboard = keyboard
        self._screen = screen
        self._settings = termios.tcgetattr(keyboard)
        self._master, self.slave = os.openpty()
        self._stop_reader, self._stop_writer = os.pipe()
        termios.tcsetattr(self.slave, termios.TCSANOW, self._settings)
        self.resize()
        os.set_blocking(self._master, False)
        tty.setraw(keyboard, termios.TCSADRAIN)
        self._thread = threading.Thread(target=self._relay, daemon=True)
        self._thread.start()

    def resize(self) -> None:
        with suppress(OSError):
            size = fcntl.ioctl(self._keyboard, termios.TIOCGWINSZ, bytes(8))
            fcntl.ioctl(self._master, termios.TIOCSWINSZ, size)

    def close(self) -> None:
        """Call it once the sandbox has ended. What that wrote last is still shown."""
        os.close(self._stop_writer)
        self._thread.join()
        while self._show():
            pass
        with suppress(termios.error):
            termios.tcsetattr(self._keyboard, termios.TCSADRAIN, self._settings)
        for fd in (self._master, self.slave, self._stop_reader):
            os.close(fd)

    def _relay(self) -> None:
        typed, has_keyboard = b"", True
        while True:
            # A program that does not read its input must not hold its output up.
            poller = select.poll()
            poller.register(self._stop_reader, select.POLLIN)
            poller.register(self._master, select.POLLIN | (select.POLLOUT if typed else 0))
            if has_keyboard and not typed:
                poller.register(self._keyboard, select.POLLIN)
            ready = dict(poller.poll())
            if self._stop_reader in ready:
                return
            if self._keyboard in ready:
                typed = _read(self._keyboard)
                has_keyboard = bool(typed)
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
