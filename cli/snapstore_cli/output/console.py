"""The terminal: results go to stdout; progress, notices and prompts to stderr.

Notices, warnings and hints are escaped here. Lines for `print` and `tell` may have colours, and are not.
"""

import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from snapstore import Notice, NoticeKind, Progress
from snapstore_cli.output import documents, streams
from snapstore_cli.output.text import clipped, encoded_lines, safe

if TYPE_CHECKING:
    from snapstore_cli.output.pager import RunPager
    from snapstore_cli.output.progress import ProgressDisplay

_STYLES = {
    "bold": "1",
    "dim": "2",
    "red": "31",
    "green": "32",
    "yellow": "33",
    "cyan": "36",
    "on red": "7;31",
    "on green": "7;32",
}


class Palette:
    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled

    def __call__(self, style: str, text: str) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self.enabled and text else text


class Console:
    def __init__(
        self,
        *,
        as_json: bool = False,
        color: str = "auto",
        quiet: bool = False,
        pager: bool = True,
        run_pager: "RunPager | None" = None,
    ) -> None:
        self._run_pager = run_pager
        self.report: str | None = None
        """The file that gets the command's JSON document."""
        self.notices: list[Notice] = []
        """The warnings given so far, which go into that document too."""
        self._display: ProgressDisplay | None = None
        self.as_json, self.quiet = as_json, quiet
        self.is_terminal = sys.stdout.isatty()
        self._pager = pager and self.is_terminal
        automatic = color == "auto" and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        self.paint = Palette(color == "always" or (automatic and self.is_terminal))
        self.paint_notice = Palette(color == "always" or (automatic and sys.stderr.isatty()))

    def write(self, pieces: Iterable[bytes], *, page: bool = True) -> bool:
        """False if the reader has left, or stdout was closed from the start."""
        self.clear_progress()
        with streams.reader_may_leave():
            if page and self._pager:
                from snapstore_cli.output import pager

                pager.page(pieces, self._run_pager)
            else:
                sys.stdout.buffer.writelines(pieces)
            sys.stdout.buffer.flush()
            return sys.__stdout__ is not None
        return False

    def print(self, lines: Iterable[str], *, page: bool = True) -> None:
        self.write(encoded_lines(lines), page=page)

    def print_json(self, document: object) -> bool:
        encoded = documents.encode(documents.with_notices(document, self.notices))
        if self.is_terminal:
            encoded = _harmless_json(msgspec.json.format(encoded, indent=2))
        return self.write([encoded, b"\n"], page=False)

    def result(
        self, document: object, lines: Iterable[str] = (), *, notice: str = "", page: bool = True
    ) -> None:
        """The document under `--json`, and otherwise the words for people."""
        if self.as_json:
            self.print_json(document)
            return
        if notice:
            self.notice(notice)
        if lines:
            self.print(lines, page=page)

    def save_report(self, document: object) -> None:
        if self.report is not None:
            with streams.writing(self.report) as file:
                file.write(documents.encode(documents.with_notices(document, self.notices)) + b"\n")

    def notice(self, *lines: str) -> None:
        """Something that `--quiet` may hide."""
        if not self.quiet:
            self.tell(*map(safe, lines))

    def warn(
        self,
        message: str,
        *more: str,
        hint: str = "",
        kind: NoticeKind | None = None,
        paths: Iterable[str] = (),
    ) -> None:
        """Give a `kind`, unless the warning only words an error, or another field of the JSON document."""
        message = safe(message)
        if kind:
            self.notices.append(Notice(kind, tuple(paths), message))
        self.tell(f"{self.paint_notice('yellow', 'warning:')} {clipped(message)}", *more)
        if hint:
            self.tell(self.hint(hint))

    def hint(self, message: str) -> str:
        return f"{self.paint_notice('cyan', 'hint:')} {clipped(safe(message))}"

    def advise(self, message: str) -> None:
        if not self.quiet:
            self.tell(self.hint(message))

    def show(self, render: Callable[[Palette], Iterable[str]]) -> None:
        """Something that the user asked to see at a prompt. It must not end up in piped output."""
        if self.is_terminal:
            self.print(render(self.paint))
        else:
            self.tell(*render(self.paint_notice))

    def tell(self, *lines: str) -> None:
        self.prompt("".join(line + "\n" for line in lines))

    def prompt(self, text: str) -> None:
        self.clear_progress()
        # The terminal may have hung up, and the work must still be finished.
        with suppress(OSError):
            sys.stderr.write(text)
            sys.stderr.flush()

    def progress(self) -> Callable[[Progress], None] | None:
        """For a call that is about to start. What it draws stays until the next output."""
        self.clear_progress()
        if self._display is None and not self.quiet and sys.stderr.isatty():
            from snapstore_cli.output.progress import ProgressDisplay

            self._display = ProgressDisplay(color=self.paint_notice.enabled)
        return self._display

    def clear_progress(self) -> None:
        if self._display is not None:
            self._display.close()


def _harmless_json(encoded: bytes) -> bytes:
    """JSON escapes the low controls itself; the other characters that mislead a terminal follow suit."""
    chars = encoded.decode()
    return "".join(
        c if c.isprintable() or c == "\n" or c > "\uffff" else f"\\u{ord(c):04x}" for c in chars
    ).encode()
