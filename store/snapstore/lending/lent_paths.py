"""Chooses the ignored paths that a workspace gets: those of `--with`, and those of `--deps`."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from snapstore.compare.skipped import SkippedOnDisk, SkipReason
from snapstore.compare.tree_target import TreeTarget
from snapstore.errors import InputError
from snapstore.folder import dependencies
from snapstore.folder.ignore import mistakes
from snapstore.folder.ignore.patterns import lines_of
from snapstore.folder.ignore.rule_files import read_outside_file
from snapstore.folder.ignore.rules import GITIGNORE, RuleBook, RuleOptions, Rules, Scope
from snapstore.history import refs
from snapstore.lending import linked_paths
from snapstore.notices import Notice
from snapstore.objects import paths
from snapstore.objects.trees import Kind
from snapstore.remedies import use, use_option
from snapstore.results.diff import TreeView

INCLUDE_FILE = b".worktreeinclude"


class IgnoredPaths:
    """The project's ignored paths, as far as they could lie beside the tree `base` in a workspace."""

    def __init__(
        self,
        folder: bytes,
        store: bytes,
        base: TreeView,
        rules: Rules,
        scan: Callable[[], list[SkippedOnDisk]],
    ) -> None:
        """`scan` gives what a scan of the project skips. It is called only if that is needed."""
        self._folder = folder
        self._store = store
        self._listings = TreeTarget(base.read_tree, base.root)
        self._rules = rules
        self._scan = scan

    @cached_property
    def skipped(self) -> list[SkippedOnDisk]:
        return self._scan()

    @cached_property
    def tops(self) -> dict[bytes, bool]:
        """Each ignored path, and whether it is a folder. One that ignores itself stands for its entries."""
        ignored = {item.path: item.is_folder for item in self.skipped if item.reason is SkipReason.IGNORED}
        with_own_rules = (paths.split(path)[0] for path in ignored if paths.split(path)[1] == GITIGNORE)
        whole = {folder for folder in with_own_rules if folder and not self.is_in_base(folder)}
        ignored |= dict.fromkeys(whole, True)
        return {path: ignored[path] for path in ignored if whole.isdisjoint(paths.parents(path))}

    def dependencies(self) -> list[bytes]:
        excluded = RuleBook(Rules(RuleOptions(exclude=self._rules.options.exclude)))
        found = (
            path
            for top, is_folder in self.tops.items()
            for path in dependencies.found_at(self._folder, top, is_folder=is_folder)
        )
        return [path for path in found if self._fits(path) and not excluded.ignoring_pattern(path, True)]

    def listed_by_project(self, notices: list[Notice]) -> list[bytes]:
        text = read_outside_file(self._folder, INCLUDE_FILE)
        notices += mistakes.file_notices(INCLUDE_FILE, text)
        lines = [line for line in lines_of(text) if line.strip() and not line.startswith(b"#")]
        private = RuleBook(self._rules.without_git())
        return self._without(private, self._matching(lines))

    def named(self, words: list[str], typed: Collection[str]) -> list[bytes]:
        """Each of the `typed` words must match something. One that begins with `!` takes paths out."""
        found: list[bytes] = []
        for word in words:
            if word.startswith("!") and not os.path.lexists(os.path.join(self._folder, os.fsencode(word))):
                unwanted = RuleBook(Rules(RuleOptions(exclude=(os.fsencode(word[1:]),))))
                found = self._without(unwanted, found)
            else:
                found += self._named(word, must_match=word in typed)
        return found

    def _named(self, word: str, *, must_match: bool) -> list[bytes]:
        """A path that exists is taken literally, and any other word as a pattern."""
        path = None if word.startswith("/") else refs.normalize_path(word)
        if path and os.path.lexists(os.path.join(self._folder, path)):
            is_ignored = not self._without(RuleBook(self._rules), [path]) or path in self.tops
            if is_ignored and self._fits(path):
                return [path]
            if not must_match:
                return []
            shown = os.fsdecode(path)
            message = f"--with takes a path that the run's rules ignore, which {shown} is not"
            hint = use_option("keeps it from coming back", exclude=[f"/{shown}"])
            if shown == ".git":
                hint = use_option("gives the run a repository", git=True)
            raise InputError("usage", message, hint)
        found = [] if path == b"" else self._matching([os.fsencode(word).removeprefix(b"./")])
        if place := linked_paths.place_named(word):
            links = (top for top, is_folder in self.tops.items() if not is_folder)
            found += (
                top for top in links if linked_paths.target_of(self._folder, top) == place and self._fits(top)
            )
        if must_match and not found:
            message = f"--with {word} matches nothing"
            raise InputError("unknown_path", message, use("ignored", "lists what it takes"))
        return found

    def _matching(self, patterns: list[bytes]) -> list[bytes]:
        """It enters an ignored folder only where a pattern names a path inside."""
        if not patterns:
            return []
        book = RuleBook(Rules(RuleOptions(exclude=tuple(patterns))))
        ways_in = Scope.above_root(RuleOptions(include=tuple(patterns)))
        found, pending = [], list(self.tops.items())
        for path, is_folder in pending:
            if book.ignoring_pattern(path, is_folder):
                found.append(path)
            elif is_folder and ways_in.leads_to_included(path, paths.split(path)[1]):
                pending += self._entries(path)
        return list(filter(self._fits, found))

    def _entries(self, folder: bytes) -> Iterator[tuple[bytes, bool]]:
        with suppress(OSError), os.scandir(os.path.join(self._folder, folder)) as entries:
            for entry in entries:
                yield paths.join(folder, entry.name), entry.is_dir(follow_symlinks=False)

    def link_target(self, path: bytes, lent: Collection[bytes]) -> bytes | None:
        """Where a link leads from `path`, unless the workspace will have that place too."""
        target = linked_paths.target_of(self._folder, path)
        if target is None or not linked_paths.is_inside(target, self._folder):
            return target
        below = target[len(self._folder) :].lstrip(b"/")
        is_there = self.is_in_base(below) or paths.is_within(below, set(lent))
        return None if is_there and os.path.islink(os.path.join(self._folder, path)) else target

    def _is_folder(self, path: bytes) -> bool:
        whole_path = os.path.join(self._folder, path)
        return os.path.isdir(whole_path) and not os.path.islink(whole_path)

    def _without(self, book: RuleBook, found: list[bytes]) -> list[bytes]:
        return [path for path in found if not book.ignoring_pattern(path, self._is_folder(path))]

    def is_in_base(self, path: bytes) -> bool:
        return not path or self._listings.state(path) is not None

    def _fits(self, path: bytes) -> bool:
        whole_path = os.path.join(self._folder, path)
        above = map(self._listings.state, paths.parents(path))
        return (
            all(map(paths.is_valid_name, path.split(b"/")))
            and not self.is_in_base(path)
            and all(entry is None or entry.kind is Kind.DIRECTORY for entry in above)
            and os.path.commonpath([whole_path, self._store]) != whole_path
        )


def outermost(lent: Iterable[bytes]) -> tuple[bytes, ...]:
    distinct = set(lent)
    return tuple(sorted(path for path in distinct if distinct.isdisjoint(paths.parents(path))))
