"""Ignore rules: the form in which a snapshot keeps them, and what they decide in each folder."""

from collections.abc import Collection
from typing import NamedTuple

from msgspec import Struct, msgpack

from snapstore.folder.ignore.patterns import Pattern, PatternList, lines_of, literal_pattern, own_lines
from snapstore.objects import paths
from snapstore.objects.ids import short_digest

GITIGNORE = b".gitignore"
SNAPIGNORE = b".snapignore"
CURSORIGNORE = b".cursorignore"

# Part of every scope's digest. Raising it makes scans revisit each cached folder, without rereading files.
_CACHE_VERSION = 5


class OuterFile(Struct, frozen=True, omit_defaults=True):
    """An ignore file from outside a folder. `prefix` is that folder's path as the patterns see it."""

    source: bytes
    prefix: bytes
    text: bytes
    is_snapignore: bool = False


class FolderRules(Struct, frozen=True, omit_defaults=True):
    """What one folder adds. Where `repository` is given, Git's rules start afresh from it, weakest first."""

    gitignore: bytes | None = None
    snapignore: bytes | None = None
    repository: tuple[OuterFile, ...] | None = None
    ignore_case: bool = False
    """That repository's `core.ignoreCase`. It holds for Git's rules, and not for `.snapignore`."""

    def with_files(self, gitignore: bytes | None, snapignore: bytes | None) -> "FolderRules":
        return FolderRules(gitignore, snapignore, self.repository, self.ignore_case)


NO_FOLDER_RULES = FolderRules()


class RuleOptions(Struct, frozen=True):
    exclude: tuple[bytes, ...] = ()
    include: tuple[bytes, ...] = ()
    no_ignore: bool = False
    tracked: bool = False
    """What Git tracks is recorded even if Git's rules ignore it."""
    withheld: tuple[bytes, ...] = ()
    """Paths of the project that were taken out of a run's tree. They count as ignored there."""

    def with_later(self, later: "RuleOptions") -> "RuleOptions":
        exclude = tuple(dict.fromkeys(self.exclude + later.exclude))
        still_included = tuple(pattern for pattern in self.include if pattern not in later.exclude)
        include = tuple(dict.fromkeys(still_included + later.include))
        switches = self.no_ignore or later.no_ignore, self.tracked or later.tracked
        return RuleOptions(exclude, include, *switches, tuple(dict.fromkeys(self.withheld + later.withheld)))


class Rules(Struct, frozen=True):
    options: RuleOptions = RuleOptions()
    folders: dict[bytes, FolderRules] = {}

    def encode(self) -> bytes:
        return msgpack.encode(Rules(self.options, dict(sorted(self.folders.items()))))

    def at(self, folder: bytes) -> FolderRules:
        return self.folders.get(folder, NO_FOLDER_RULES)

    def without_git(self) -> "Rules":
        """Only the flags and the `.snapignore` files."""
        texts = {folder: own.snapignore for folder, own in self.folders.items() if own.snapignore}
        return Rules(self.options, {folder: FolderRules(snapignore=text) for folder, text in texts.items()})

    def nested_work_trees(self) -> list[bytes]:
        """The submodules and other repositories below the root, outermost first."""
        return sorted(folder for folder, r in self.folders.items() if folder and r.repository is not None)


class _Layer(NamedTuple):
    """A path reaches these patterns as `prefix` plus the path without its first `skip` bytes."""

    patterns: PatternList
    skip: int
    prefix: bytes = b""


class _Flags:
    """`--exclude` and `--include`, compiled."""

    def __init__(self, options: RuleOptions) -> None:
        self.no_ignore = options.no_ignore
        self.layers = []
        if options.include:
            lines = [b"!" + pattern for pattern in options.include]
            self.layers.append(_Layer(PatternList(b"--include", lines), 0))
        if options.exclude:
            # On the command line there are no comments.
            lines = [b"\\" + line if line.startswith(b"#") else line for line in options.exclude]
            self.layers.append(_Layer(PatternList(b"--exclude", lines), 0))
        if options.withheld:
            self.layers.append(_Layer(PatternList(b"--exclude", map(literal_pattern, options.withheld)), 0))
        anchored = (pattern.strip(b"/") for pattern in options.include if not pattern.startswith(b"**/"))
        leading_there = [b"/" + folder + b"/" for path in anchored for folder in paths.parents(path)]
        self.ways_in = PatternList(b"--include", leading_there)


def is_gits(pattern: Pattern) -> bool:
    """Whether it comes from one of Git's files, whose rules do not hold for what Git tracks."""
    return paths.split(pattern.source)[1] not in (b"--exclude", b"--include", SNAPIGNORE)


def _first_match(layers: list[_Layer], path: bytes, name: bytes, is_folder: bool) -> Pattern | None:
    for patterns, skip, prefix in layers:
        if found := patterns.match(prefix + path[skip:], name, is_folder):
            return found
    return None


class Scope(Struct):
    """The rules in force in one folder. Equal digests mean equal decisions there."""

    flags: _Flags
    digest: bytes
    git: list[_Layer] = []
    snap: list[_Layer] = []
    strongest_first: list[_Layer] = []
    inherited: Pattern | None = None
    """Set below an ignored folder, and below one that `--include` named; ignore files have no say there."""
    ignore_case: bool = False

    @classmethod
    def above_root(cls, options: RuleOptions) -> "Scope":
        deciding = options.exclude, options.include, options.no_ignore, options.withheld
        return cls(_Flags(options), short_digest(msgpack.encode((_CACHE_VERSION, deciding))))

    def enter(self, folder: bytes, rules: FolderRules, *, may_be_ignored: bool = True) -> "Scope":
        """The scope of `folder`, which lies directly in this one."""
        inherited = self.inherited
        # A root that was named is always entered. Not asking saves a warm scan from parsing any rules.
        if folder and (may_be_ignored or self.flags.layers):
            found = self.match(folder, paths.split(folder)[1], True)
            inherited = found if found and (found.ignores or found.source == b"--include") else None
        if self.flags.no_ignore:
            rules = NO_FOLDER_RULES
        if rules == NO_FOLDER_RULES and inherited is self.inherited:
            return self
        skip = len(folder) + 1 if folder else 0
        git, snap, ignore_case = self.git, self.snap, self.ignore_case
        if rules.repository is not None:
            git, ignore_case = [], rules.ignore_case
            for file in rules.repository:
                if file.is_snapignore:
                    snap = [_Layer(PatternList(file.source, own_lines(file.text)), skip, file.prefix), *snap]
                else:
                    patterns = PatternList(file.source, lines_of(file.text), ignore_case)
                    git.insert(0, _Layer(patterns, skip, file.prefix))
        if rules.gitignore:
            source = paths.join(folder, GITIGNORE)
            git = [_Layer(PatternList(source, lines_of(rules.gitignore), ignore_case), skip), *git]
        if rules.snapignore:
            source = paths.join(folder, SNAPIGNORE)
            snap = [_Layer(PatternList(source, own_lines(rules.snapignore)), skip), *snap]
        digest = short_digest(msgpack.encode((self.digest, folder, rules, inherited)))
        return Scope(self.flags, digest, git, snap, snap + git, inherited, ignore_case)

    def match(self, path: bytes, name: bytes, is_folder: bool) -> Pattern | None:
        """The pattern that decides about `path`, which lies directly in this scope's folder."""
        if self.flags.layers and (found := _first_match(self.flags.layers, path, name, is_folder)):
            return found
        if self.inherited is None:
            return _first_match(self.strongest_first, path, name, is_folder)
        # In a folder that only Git's rules ignore, `.snapignore` still decides about what Git tracks.
        own = _first_match(self.snap, path, name, is_folder) if is_gits(self.inherited) else None
        return own if own and own.ignores else self.inherited

    def candidates(self, folder: bytes, entry_names: Collection[bytes]) -> set[bytes]:
        """The names that may be ignored; no others are. `folder` is empty or ends in `/`."""
        if self.inherited is not None or not entry_names:
            return set(entry_names)
        found: set[bytes] = set()
        for patterns, skip, prefix in self.flags.layers + self.strongest_first:
            found |= patterns.candidates(prefix + folder[skip:], entry_names)
        return found

    def ignores(self, path: bytes, name: bytes, is_folder: bool) -> bool:
        found = self.match(path, name, is_folder)
        return found is not None and found.ignores

    def leads_to_included(self, folder: bytes, name: bytes) -> bool:
        """Whether an `--include` names a path inside `folder`, which must then be entered even if ignored."""
        return self.flags.ways_in.match(folder, name, True) is not None


class RuleBook:
    """Answers for any path what a whole set of rules says, without a walk."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._scopes = {b"": Scope.above_root(rules.options).enter(b"", rules.at(b""))}

    def scope_of(self, folder: bytes) -> Scope:
        if (scope := self._scopes.get(folder)) is None:
            scope = self._scopes[b""]
            for each in reversed([folder, *paths.parents(folder)]):
                if each not in self._scopes:
                    self._scopes[each] = scope.enter(each, self._rules.at(each))
                scope = self._scopes[each]
        return scope

    def ignoring_pattern(self, path: bytes, is_folder: bool) -> Pattern | None:
        folder, name = paths.split(path)
        found = self.scope_of(folder).match(path, name, is_folder)
        return found if found and found.ignores else None
