"""Resolves refs to stored trees: ids, tags, `@N`, `@~N` and a run's trees, also with `:sub/path`."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from snapstore.errors import DamageError, InputError
from snapstore.folder.permissions import Notes
from snapstore.history import log, tags
from snapstore.history.log import LogRecord
from snapstore.history.naming import SHORTEST_ID_PREFIX, looks_like_id
from snapstore.history.projects import ProjectRef
from snapstore.objects import exact, trees
from snapstore.objects.exact import Exact
from snapstore.objects.ids import ID_SIZE
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.paths import printable
from snapstore.objects.transaction import Transaction
from snapstore.objects.trees import ReadTree, TreeEntry
from snapstore.remedies import Remedy, use, use_option

if TYPE_CHECKING:
    from snapstore.history.family import Result

_LIST_HINT = (use("log", "lists the snapshots"), use("tags", "lists the tags"), "write a folder as `./NAME`")


class Named(NamedTuple):
    """A whole tree, and the blob of its ignore rules where they are known."""

    tree: bytes
    rules: bytes | None
    result: "Result | None" = None
    """If it is a run's, whose stored ignored files are named through it too."""


class Resolved(NamedTuple):
    """Of an exact tree, `whole` and `entry` are the ordinary files, so that no writer meets the wrapper."""

    whole: TreeEntry
    rules: bytes | None
    sub_path: bytes
    entry: TreeEntry
    private: Notes = MappingProxyType({})
    """The private paths of a tar, which has permission bits but no notes."""
    wrapper: TreeEntry | None = None
    """The root of the whole exact tree."""
    exact: Exact | None = None
    """For a folder of an exact tree: `entry` with its metadata."""

    @property
    def whole_id(self) -> bytes:
        """The id that the log and the tags have."""
        return (self.wrapper or self.whole).id

    @property
    def id(self) -> bytes:
        """For a folder within an exact tree, it is that of a wrapper which `sources.root_of` stores."""
        return trees.build_tree(b"", self.exact.wrapper_entries())[0].id if self.exact else self.entry.id


def normalize_path(path: str | bytes | os.PathLike[str]) -> bytes:
    """The path in the form that trees use. The root is the empty path."""
    try:
        normal = posixpath.normpath(os.fsencode(path))
    except UnicodeEncodeError:
        raise InputError("bad_path", f"{path!a} is not valid Unicode", "give it as UTF-8") from None
    if normal.startswith((b"/", b"../")) or normal == b".." or b"\0" in normal:
        message = f"the path {printable(os.fspath(path))} is not inside the tree"
        raise InputError("unknown_path", message, "give a path below the project's folder")
    return b"" if normal == b"." else normal


def normalize_paths(paths: Iterable[str | bytes | os.PathLike[str]] | os.PathLike[str]) -> list[bytes]:
    """A lone path counts as a list of one."""
    return list(map(normalize_path, [paths] if isinstance(paths, str | os.PathLike) else paths))


def resolve(objects: ObjectStore, project: ProjectRef | None, ref: str, *, in_git: bool = False) -> Resolved:
    """With `in_git`, the path may lead into an exact tree's `.git`. No caller that writes passes it."""
    word, _, sub_text = ref.partition(":")
    return within(objects.read_tree, resolve_word(objects, project, word), word, sub_text, in_git=in_git)


def within(read: ReadTree, named: Named, word: str, sub_text: str, *, in_git: bool = False) -> Resolved:
    """A path in the tree that `word` named."""
    root = trees.root_entry(read, named.tree)
    wrapped = exact.unwrap(read, root)
    whole = wrapped.files if wrapped else root
    sub_path = normalize_path(sub_text)
    entry = trees.find(read, whole, sub_path)
    if entry is None and named.result and named.result.ignored:
        ignored = trees.root_entry(read, named.result.ignored)
        if entry := trees.find(read, ignored, sub_path):
            return Resolved(ignored, named.rules, sub_path, entry, named.result.private)
    if entry is None and wrapped and (entry := exact.find(read, wrapped, sub_path)):
        if in_git:
            return Resolved(whole, named.rules, sub_path, entry, wrapper=root)
        message = f"{printable(sub_path)} in {word} is Git's data, which can only be listed or read by itself"
        raise InputError("usage", message, use("checkout", "writes it with the rest", word, "DIR"))
    if entry is None:
        message = f"there is no {sub_text} in {word}"
        raise InputError("unknown_path", message, use("ls", "lists its paths", word, recursive=True))
    if wrapped is None:
        return Resolved(whole, named.rules, sub_path, entry)
    part = exact.part(read, wrapped, sub_path)
    return Resolved(whole, named.rules, sub_path, entry, wrapper=root, exact=part)


def is_ref(objects: ObjectStore, project: ProjectRef | None, ref: str) -> bool:
    """Whether `ref` names a stored tree. A bare run name or entry number does not, since a path wins."""
    try:
        resolve_word(objects, project, ref.partition(":")[0], bare_names=False)
    except InputError as error:
        return error.kind == "ambiguous_ref"
    return True


def is_full_id(word: str) -> bool:
    return len(word) == 2 * ID_SIZE and looks_like_id(word)


def resolve_word(
    objects: ObjectStore, project: ProjectRef | None, word: str, *, bare_names: bool = True
) -> Named:
    if project is not None and project.is_namespace:
        with objects.database.reading() as transaction:
            return _in_namespace(transaction, project, word)
    if looks_like_id(word):
        return Named(_tree_by_digits(objects, project, word.lower()), None)
    if project is None:
        message = f"'{word}' is neither a tree id nor a folder"
        raise InputError("unknown_ref", message, "tags and `@` belong to a project: use `store.project(...)`")
    with objects.database.reading() as transaction:
        if (bare_names or word.startswith("@")) and (entry := numbered_entry(transaction, project, word)):
            return Named(entry.tree, entry.rules)
        if tag := tags.find_tag(transaction, project, word):
            return Named(tag.tree, tag.rules)
        is_run = bare_names and _is_run(transaction, project, word)
    if is_run or "@" in word[1:]:
        return _tree_of_run(objects, project, f"{word}@result" if is_run else word)
    ways: tuple[Remedy | str, ...] = _LIST_HINT[:2] if project.is_confined else _LIST_HINT
    if re.fullmatch("[0-9a-fA-F]+", word):
        ways = (f"an id needs at least {SHORTEST_ID_PREFIX} digits", *ways)
    message = f"there is no snapshot, tag, run or file named '{word}' in {project.name}"
    raise InputError("unknown_ref", message, *ways)


def _in_namespace(transaction: Transaction, namespace: ProjectRef, word: str) -> Named:
    """It asks only the namespace's own records, so that its answer says nothing about other trees."""
    tag = tags.find_tag(transaction, namespace, word)
    if tag and not is_full_id(word):
        return Named(tag.tree, tag.rules)
    if entry := numbered_entry(transaction, namespace, word):
        return Named(entry.tree, entry.rules)

    def own_trees() -> Iterator[Named]:
        yield from (Named(each.tree, each.rules) for each in log.newest_first(transaction, namespace))
        yield from (Named(each.tree, each.rules) for each in tags.all_tags(transaction, namespace))

    found: dict[bytes, Named] = {}
    for named in own_trees() if looks_like_id(word) else ():
        if named.tree.hex().startswith(word.lower()):
            if is_full_id(word):
                return named
            found.setdefault(named.tree, named)
    if len(found) > 1:
        raise InputError(
            "ambiguous_ref", f"more than one tree has an id that begins with {word}", "give more digits"
        )
    if found or tag:
        return Named(tag.tree, tag.rules) if tag else found.popitem()[1]
    message = f"the namespace {namespace.name} has no tree or tag '{printable(word)}'"
    raise InputError("unknown_ref", message, *_LIST_HINT[:2])


@contextmanager
def unless_deleted(objects: ObjectStore, project: ProjectRef | None, tree: Resolved) -> Iterator[None]:
    """What is missing of a tree that its namespace no longer keeps was collected, and is no damage."""
    try:
        yield
    except DamageError:
        if project is None or not project.is_namespace:
            raise
        try:
            resolve_word(objects, project, tree.whole_id.hex())
        except InputError:
            message = f"the tree {tree.whole_id.hex()[:12]} was forgotten or deleted from {project.name}"
            raise InputError("unknown_ref", message, use("tag", "keeps a tree", "NAME", "REF")) from None
        raise


def numbered_entry(transaction: Transaction, project: ProjectRef, word: str) -> LogRecord | None:
    """For `@`, `@~N`, `@N` and a bare number. None for any other word, and for a tag's or a run's name."""
    if back := re.fullmatch(r"@(~([0-9]{0,18}))?", word):
        return _earlier_snapshot(transaction, project, int(back[2] or 1) if back[1] else 0)
    if not re.fullmatch("@?[0-9]{1,18}", word) or looks_like_id(word):
        return None
    if tags.find_tag(transaction, project, word) or _is_run(transaction, project, word):
        return None
    number = int(word.lstrip("@"))
    if (entry := log.find(transaction, project, number)) is None and word.startswith("@"):
        raise unknown_entry(project, number)
    return entry


def unknown_entry(project: ProjectRef, number: int) -> InputError:
    message = f"the log of {project.name} has no entry {number}"
    return InputError("unknown_ref", message, use("log", "lists the entries"))


def entry_of(objects: ObjectStore, project: ProjectRef, word: str | None) -> LogRecord:
    """The log entry that `word` names, or the latest entry for None.

    If several entries have the named tree, it is the latest of them that changed something.
    """
    word = word and word.removesuffix(":")
    if word is not None and ":" in word:
        ways = ("name the entry alone", use_option("chooses paths", paths=...))
        raise InputError("usage", f"{word} names a path in a tree, not a log entry", *ways)
    with objects.database.reading() as transaction:
        if word is None and (latest := next(log.newest_first(transaction, project), None)):
            return latest
        if entry := numbered_entry(transaction, project, "@" if word is None else word):
            return entry
    tree = resolve_word(objects, project, word or "").tree
    with objects.database.reading() as transaction:
        matches = [entry for entry in log.newest_first(transaction, project) if entry.tree == tree]
        changing = (entry for entry in matches if log.tree_before(transaction, project, entry) != tree)
        if matches:
            return next(changing, matches[0])
    message = f"no entry in the log of {project.name} has the tree {word}"
    raise InputError("unknown_ref", message, use("diff", "compares any two trees", "A", "B"))


def rules_of(objects: ObjectStore, project: ProjectRef | None, resolved: Resolved) -> bytes | None:
    """The rules that came with the ref, or else those with which the project last recorded that tree."""
    if resolved.rules is not None or project is None:
        return resolved.rules
    with objects.database.reading() as transaction:
        same = (entry for entry in log.newest_first(transaction, project) if entry.tree == resolved.whole_id)
        return next((entry.rules for entry in same if entry.rules), None)


def _tree_by_digits(objects: ObjectStore, project: ProjectRef | None, digits: str) -> bytes:
    if project is not None and project.is_confined:
        own = (tree for tree in _trees_of(objects, project) if tree.hex().startswith(digits))
        if not (found := list(islice(own, 1) if is_full_id(digits) else set(own))):
            raise InputError("unknown_ref", f"this project has no tree {digits[:80]}", *_LIST_HINT[:2])
    elif not (found := objects.trees_beginning(digits) if len(digits) <= 2 * ID_SIZE else []):
        raise InputError("unknown_ref", f"no stored tree has the id {digits[:80]}", *_LIST_HINT)
    if len(found) > 1:
        hint = "give more digits; the log has whole ids, as does its JSON"
        raise InputError("ambiguous_ref", f"more than one tree has an id that begins with {digits}", hint)
    return found[0]


def _trees_of(objects: ObjectStore, project: ProjectRef) -> Iterator[bytes]:
    """All that the project has recorded, the cheapest first."""
    from snapstore.history.run_history import RunHistory

    with objects.database.reading() as transaction:
        tagged = [tag.tree for tag in tags.all_tags(transaction, project)]
        entries = list(log.newest_first(transaction, project))
    yield from tagged
    yield from (tree for entry in entries for tree in (entry.tree, entry.before) if tree)
    with objects.database.reading() as transaction:
        every = RunHistory.every(transaction, project)
    yield from (result.tree for run in every for result in run.results)
    yield from (run.base(objects.read_tree).stored(objects) for run in every)


def _earlier_snapshot(transaction: Transaction, project: ProjectRef, steps: int) -> LogRecord:
    """Imports count only where there is no snapshot, since they are no states of the project's folder."""
    count = 0
    for kind in ("snapshot", "import"):
        for entry in () if count else log.newest_first(transaction, project):
            if entry.kind == kind:
                if count == steps:
                    return entry
                count += 1
    if count == 0:
        message = f"{project.name} has no snapshot yet"
        raise InputError("unknown_ref", message, use("snapshot", "records one"))
    message = f"@~{steps} does not exist: the oldest snapshot of {project.name} is @~{count - 1}"
    raise InputError("unknown_ref", message, use("log", "lists the snapshots"))


def _is_run(transaction: Transaction, project: ProjectRef, word: str) -> bool:
    from snapstore.history import runs

    return runs.find_run(transaction, project, word) is not None


def _tree_of_run(objects: ObjectStore, project: ProjectRef, word: str) -> Named:
    from snapstore.history import runs
    from snapstore.history.run_history import RunHistory

    name, _, which = word.partition("@")
    with objects.database.reading() as transaction:
        record = runs.find_run(transaction, project, name)
        run = RunHistory(transaction, project, record) if record else None
        if run is not None and (index := runs.split_result_ref(word)[1]) is not None:
            result = run.at_index(transaction, index)
            return Named(result.tree, result.rules, result)
    if run is None or which not in ("start", "base", "result"):
        message = f"'{word}' does not name a tree of any run in {project.name}"
        hint = "a run has @start, @base, @result and @1, @2, ..."
        raise InputError("unknown_ref", message, hint, use("runs", "lists runs", all=True))
    if which == "base":
        return Named(run.base(objects.read_tree).stored(objects), run.latest.rules)
    if (chosen := run.start if which == "start" else run.result) is None:
        message = f"run {name} has no result yet"
        raise InputError("unknown_ref", message, use("copy_out", "records one", run=name))
    return Named(chosen.tree, chosen.rules, chosen)
