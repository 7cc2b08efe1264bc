"""The rules that hide a path from a run: `--exclude`, `.snapignore` and `.cursorignore`, but not Git's."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cached_property

from msgspec.structs import replace

from snapstore.folder import dependencies
from snapstore.folder.ignore.patterns import literal_pattern, own_lines
from snapstore.folder.ignore.rules import FolderRules, RuleBook, RuleOptions, Rules, Scope
from snapstore.objects import paths


class HiddenRules:
    """Any one of its sets of rules can hide a path. So a `!` in one does not undo another."""

    def __init__(self, *sets: Rules) -> None:
        self.sets: list[Rules] = []
        for rules in sets:
            options = replace(rules.options, withheld=(), tracked=False)
            own = Rules(options, {} if options.no_ignore else rules.without_git().folders)
            if (own.folders or options.exclude) and own not in self.sets:
                self.sets.append(own)

    @cached_property
    def _books(self) -> list[RuleBook]:
        return [RuleBook(rules) for rules in self.sets]

    def hides(self, path: bytes, is_folder: bool = False) -> bool:
        return any(book.ignoring_pattern(path, is_folder) for book in self._books)

    def lines(self) -> Iterator[tuple[bytes, bytes]]:
        """Each pattern, with the folder that it holds in. Exceptions keep their `!`."""
        for rules in self.sets:
            yield from ((b"", line) for line in rules.options.exclude)
            for folder, own in rules.folders.items():
                lines = own_lines(own.snapignore or b"")
                yield from ((folder, line) for line in lines if line.strip() and not line.startswith(b"#"))

    def sparing_tools(self, lent: Collection[bytes] = ()) -> "HiddenRules":
        """Without the lines that only name a tool's output, or a folder that is `lent` on purpose.

        A folder without Git needs `node_modules` and `dist` in its `.snapignore`. That must not take the
        `dist` out of every package.
        """
        names = {paths.split(path)[1] for path in lent}

        def is_spared(folder: bytes, line: bytes) -> bool:
            stem = re.sub(rb"^/?(\*\*/)?|/\*{0,2}$", b"", line.rstrip(b" "))
            is_plain_name = b"/" not in stem and not stem.startswith(b"!")
            is_known = is_plain_name and (stem in names or dependencies.is_usual_name(stem))
            return is_known or paths.join(folder, stem) in lent

        def kept(folder: bytes, own: FolderRules) -> FolderRules:
            lines = own_lines(own.snapignore or b"")
            return FolderRules(snapignore=b"\n".join(x for x in lines if not is_spared(folder, x)))

        return HiddenRules(
            *(
                Rules(
                    replace(options, exclude=tuple(x for x in options.exclude if not is_spared(b"", x))),
                    {folder: kept(folder, own) for folder, own in folders.items()},
                )
                for options, folders in ((rules.options, rules.folders) for rules in self.sets)
            )
        )

    def found_in(self, project: bytes, lent: Collection[bytes], wanted: Collection[bytes]) -> list[bytes]:
        """The hidden paths inside the `lent` ones, none below another. No rule hides a `wanted` path."""
        shown = {*wanted, *lent, *(folder for path in lent for folder in paths.parents(path))}
        exceptions = tuple(b"!" + literal_pattern(path) for path in sorted(shown))
        found: set[bytes] = set()
        for rules in self.sparing_tools(lent).sets:
            may_reach = _reach(HiddenRules(rules).lines())
            options = replace(rules.options, exclude=rules.options.exclude + exceptions)
            book = RuleBook(Rules(options, rules.folders))
            pending = [(top, book.scope_of(top)) for top in lent if may_reach(top)]
            while pending:
                folder, scope = pending.pop()
                entries = _entries(os.path.join(project, folder))
                suspects = scope.candidates(folder + b"/", entries)
                for name, is_folder in entries.items():
                    if is_folder or name in suspects:
                        path = folder + b"/" + name
                        is_hidden = name in suspects and scope.ignores(path, name, is_folder)
                        if is_hidden and not (is_folder and scope.leads_to_included(path, name)):
                            found.add(path)
                        elif is_folder and (is_hidden or may_reach(path)):
                            pending.append(
                                (path, scope.enter(path, rules.at(path), may_be_ignored=is_hidden))
                            )
        return sorted(path for path in found if found.isdisjoint(paths.parents(path)))


def lines_below(line: bytes, folder: bytes) -> list[bytes]:
    """The lines that say in `folder` what `line` says about the paths inside it."""
    mark = b"!" if line.startswith(b"!") else b""
    pattern = line.removeprefix(mark)
    if b"/" not in pattern.rstrip(b" /"):
        return [line]
    rests = {pattern.lstrip(b"/")}
    for name in folder.split(b"/"):
        anywhere = {rest for rest in rests if rest.startswith(b"**/")}
        steps = (rest.partition(b"/") for rest in (rests - anywhere) | {rest[3:] for rest in anywhere})
        rests = anywhere | {rest for glob, _, rest in steps if rest.strip() and fnmatchcase(name, glob)}
    return [mark + b"/" + rest for rest in sorted(rests)]


def _reach(lines: Iterable[tuple[bytes, bytes]]) -> Callable[[bytes], bool]:
    """Tells whether those patterns may match anything below a folder, which spares most of a walk."""
    anywhere_in, anchored = set(), []
    for folder, line in lines:
        if not line.startswith(b"!"):
            if b"**" in line or b"/" not in line.rstrip(b" /"):
                anywhere_in.add(folder)
            anchored.append(paths.join(literal_pattern(folder).strip(b"/"), line.lstrip(b"/")))
    if b"" in anywhere_in:
        return lambda folder: True
    ways_in = Scope.above_root(RuleOptions(include=tuple(anchored)))
    return lambda path: (
        paths.is_within(path, anywhere_in) or ways_in.leads_to_included(path, paths.split(path)[1])
    )


def _entries(folder: bytes) -> dict[bytes, bool]:
    """Each name, and whether it is a folder. What we cannot list, a command cannot list either."""
    try:
        with os.scandir(folder) as entries:
            return {entry.name: entry.is_dir(follow_symlinks=False) for entry in entries}
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return {}
