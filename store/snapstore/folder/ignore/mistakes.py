"""Finds ignore files that cannot mean what their authors meant, and so let private files be recorded.

A `.snapignore` that cannot be read stops a scan, and a doubtful line in one stops a run. Git's files only get
a warning: they are read as Git reads them, and may belong to someone else's repository.
"""

import codecs
import re
from collections.abc import Iterable, Iterator

from snapstore.errors import InputError
from snapstore.folder.ignore import globs
from snapstore.folder.ignore.patterns import lines_of, own_lines
from snapstore.folder.ignore.rules import GITIGNORE, SNAPIGNORE, Rules
from snapstore.notices import Notice, notice
from snapstore.objects import paths
from snapstore.remedies import use_option

_SAVE_AGAIN = "save it as UTF-8 with LF or CRLF line ends"
_MOST_NOTICES = 5
_LONGEST_LINE_SHOWN = 80
# Such lines are valid, but match only names that hardly anyone has.
_LINE_MISTAKES = (
    (r"[\udc80-\udcff]", "is not UTF-8"),
    (r"[\xa0\u200b\u202f\ufeff]", "holds a no-break space or an invisible character"),
    (r"^[ \t]|\t *$", "is indented or ends in a tab, which counts as part of the name"),
    (r"(^!?|/)\.\.?(/| *$)|//", "has a ./, a ../ or a //, which no path does"),
    (r"^!?(~|\$HOME|\$\{HOME\})/", "begins with your home folder, and not with the file's own"),
    (r"(?<!\\)\{[^{}]*,[^{}]*\}", "lists names in braces, where each needs a line of its own"),
    (r"\w\\[\w.]", "has a backslash where folders need a /"),
    (r"[ \t]#", "has a comment after the pattern, which counts as part of the name"),
    (r"^[\"'\u2018\u201c].*[\"'\u2019\u201d] *$", "is in quotes, which count as part of the name"),
)


def check_snapignore(folder: bytes, text: bytes | None, *, is_link: bool) -> None:
    """Raises if the rules of the `.snapignore` in `folder` would be lost."""
    if is_link:
        cause, fix = "it is a symbolic link, which is not followed", "replace the link with the file itself"
    elif found := _why_unreadable(text or b""):
        cause, fix = found, _SAVE_AGAIN
    else:
        return
    message = f"cannot read the rules in {paths.printable(paths.join(folder, SNAPIGNORE))}: {cause}"
    raise InputError("bad_file", message, fix, use_option("skips all ignore files", no_ignore=True))


def rule_notices(rules: Rules) -> tuple[Notice, ...]:
    """Made from the rules that a scan returns, so they are the same whether or not it used its cache."""
    found: list[Notice] = []
    for folder, own in sorted(rules.folders.items()):
        for file in own.repository or ():
            found += encoding_notices(file.source, file.text)
        if own.gitignore:
            found += encoding_notices(paths.join(folder, GITIGNORE), own.gitignore)
        if own.snapignore:
            found += _own_notices(paths.join(folder, SNAPIGNORE), own.snapignore)
    return tuple(dict.fromkeys(found))[:_MOST_NOTICES]


def refuse_doubtful(project: bytes, rules: Rules, name: bytes) -> None:
    """For a run. `rules` hold the text of the project's files called `name`."""
    fix = "correct it; if a name really has that character, write `?` for it"
    for folder, own in sorted(rules.folders.items()):
        for found in _own_notices(paths.join(folder, name), own.snapignore or b"", project):
            ways = [fix] if found.kind == "doubtful_rule" else []
            raise InputError("bad_file", found.message, *ways, "the run could otherwise read what it lists")


def _own_notices(path: bytes, text: bytes, project: bytes = b"") -> Iterable[Notice]:
    return encoding_notices(path, text) or _line_notices(path, own_lines(text), project)


def encoding_notices(path: bytes, text: bytes) -> list[Notice]:
    cause = _why_unreadable(text)
    message = f"the rules in {paths.printable(path)} do not work, since {cause}; {_SAVE_AGAIN}"
    return [notice("unreadable_rules", message, path)] if cause else []


def file_notices(path: bytes, text: bytes) -> list[Notice]:
    """Also looks at each line. That suits the user's own short files, but would be noise for Git's."""
    return encoding_notices(path, text) or list(_line_notices(path, lines_of(text)))[:_MOST_NOTICES]


def _why_unreadable(text: bytes) -> str | None:
    # PowerShell's `>>` appends UTF-16 to a file of any encoding, so there need be no BOM.
    if b"\0" in text or text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "it holds UTF-16 text or NUL bytes"
    # The usual rules for macOS's folder icons, `Icon\r\r` and `Icon[\r]`, have a CR on purpose.
    if b"\r" in text and re.search(rb"\r[^\r\n\]]", text):
        return "its lines end in CR alone"
    return None


def _line_notices(path: bytes, lines: list[bytes], project: bytes = b"") -> Iterator[Notice]:
    for number, encoded in enumerate(lines, 1):
        line = encoded.decode(errors="surrogateescape")
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        mistake = next((said for sign, said in _LINE_MISTAKES if re.search(sign, line[:4096])), None)
        if not mistake and globs.translate(encoded.removeprefix(b"!").strip(b"/") or b"*") is None:
            mistake = "has a [ that is not closed, or ends in a backslash"
        # In a project at /app, `/app/x` may well mean its folder `app`.
        if project.count(b"/") > 1 and encoded.startswith(project + b"/"):
            mistake = "is an absolute path, whereas a first / stands for the file's own folder"
        if mistake:
            message = f"line {number} of {paths.printable(path)} may match nothing, since it {mistake}"
            yield notice("doubtful_rule", f"{message}: {line[:_LONGEST_LINE_SHOWN]}", path)
