"""Lists what the rules leave out, each path with the line that decides."""

import os
import stat
from collections.abc import Iterable

from snapstore.compare.skipped import SkipReason
from snapstore.compare.tree_diff import PathFilter
from snapstore.compare.tree_target import TreeTarget
from snapstore.errors import InputError
from snapstore.folder.ignore.rules import RuleBook, RuleOptions
from snapstore.folder.scan.request import ScanRequest
from snapstore.history.refs import normalize_paths
from snapstore.objects.paths import printable
from snapstore.remedies import use
from snapstore.results.entries import Ignored
from snapstore.session import Session, StrPath
from snapstore.work import Work


def list_ignored(
    session: Session, folder: bytes, paths: Iterable[StrPath], options: RuleOptions, work: Work
) -> list[Ignored]:
    only = PathFilter(normalize_paths(paths))
    candidates = {path: _is_folder(folder, path) for path in only.paths if path}
    found = session.scan_without_storing(ScanRequest(folder, options, list_ignored=True), work)
    for item in found.skipped:
        if item.reason is SkipReason.IGNORED and only.selects(item.path):
            candidates[item.path] = item.is_folder
    book, recorded = RuleBook(found.rules), TreeTarget(found.read_tree, found.root)
    ignored = []
    for path, is_folder in sorted(candidates.items()):
        if (pattern := book.ignoring_pattern(path, is_folder)) and not recorded.state(path):
            source, text = os.fsdecode(pattern.source), os.fsdecode(pattern.text)
            ignored.append(Ignored(os.fsdecode(path), is_folder, source, pattern.line, text))
    return ignored


def _is_folder(folder: bytes, path: bytes) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(os.path.join(folder, path)).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        message = f"the path {printable(path)} matches nothing"
        raise InputError("unknown_path", message, use("ignored", "lists all that is left out")) from None
