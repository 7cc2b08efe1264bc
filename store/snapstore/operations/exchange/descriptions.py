"""What travels with a tree in a bundle or a push: its message, labels, time, base and notes."""

from collections.abc import Iterable
from types import MappingProxyType
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Struct, msgpack
from msgspec.structs import replace

from snapstore.folder import permissions
from snapstore.folder.ignore.rules import RuleOptions, Rules
from snapstore.folder.permissions import Notes
from snapstore.history import log, refs, runs
from snapstore.history.refs import Resolved
from snapstore.objects import paths
from snapstore.operations.snapshots import private_bits
from snapstore.session import Session, StrPath
from snapstore.transfer.description import Description
from snapstore.transfer.foreign_packs import InvalidDataError


class _SentNotes(Struct, frozen=True, omit_defaults=True):
    rules: Rules | None = None
    private: dict[bytes, Annotated[int, msgspec.Meta(ge=0, le=0o777)]] = {}


class Arrival(NamedTuple):
    """What a tree from outside brings to its log entry."""

    private: Notes = MappingProxyType({})
    rules: Rules | None = None
    described: Description = Description()


def _harmless(rules: Rules | None) -> Rules | None:
    """Rules from elsewhere may only leave files out. One that included `.env` would send it to a run."""
    if rules is None or (rules.options.no_ignore and not (rules.options.exclude or rules.options.withheld)):
        return None
    # A pattern with `!` includes, and is stronger than the receiver's own ignore files.
    exclude = tuple(pattern for pattern in rules.options.exclude if not pattern.startswith(b"!"))
    options = RuleOptions(exclude, tracked=rules.options.tracked, withheld=rules.options.withheld)
    folders = dict(sorted(rules.folders.items()))
    for folder, own in folders.items():
        if own.repository:
            # The rest of the path describes the sender's machine.
            outer = tuple(replace(file, source=paths.split(file.source)[1]) for file in own.repository)
            folders[folder] = replace(own, repository=outer)
    return Rules(options, folders)


def describe(session: Session, ref: StrPath, tree: Resolved) -> Description:
    """The caller holds the store's lock."""
    objects, project = session.objects, session.project
    private = {} if tree.exact else dict(sorted(private_bits.private_notes(session, tree).items()))
    rules = None if tree.sub_path else _harmless(session.load_notes(refs.rules_of(objects, project, tree)))
    notes = msgpack.encode(_SentNotes(rules, private)) if rules or private else b""
    if project is None:
        return Description(notes=notes)
    word = ref.partition(":")[0] if isinstance(ref, str) else ""
    with objects.database.reading() as transaction:
        entry = refs.numbered_entry(transaction, project, word) if word.startswith("@") else None
        same = (each for each in log.newest_first(transaction, project) if each.tree == tree.whole_id)
        entry = entry or next(same, None)
        if entry is None:
            return Description(notes=notes)
        base = entry.base or log.tree_before(transaction, project, entry)
        run = runs.find_run(transaction, project, entry.run or "") if entry.kind == "copy_out" else None
    if run is not None and run.owns(entry):
        base = refs.resolve_word(objects, project, f"{entry.run}@base").tree
    if tree.sub_path or base == entry.tree:
        base = None
    return Description(entry.message, entry.labels, entry.recorded_ns or entry.time_ns, base, notes)


def arrival(descriptions: list[Description]) -> Arrival:
    """The first is the newest. A path is as private as any of them says."""
    sent = list(map(_decoded, dict.fromkeys(each.notes for each in descriptions if each.notes)))
    rules = next((each.rules for each in sent if each.rules), None)
    private = permissions.strictest(each.private for each in sent)
    return Arrival(private, _harmless(rules), descriptions[0])


def _decoded(encoded: bytes) -> _SentNotes:
    try:
        notes = msgpack.decode(encoded, type=_SentNotes)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise InvalidDataError("the notes of the tree cannot be read") from None
    named: Iterable[bytes] = (*notes.rules.folders, *notes.rules.options.withheld) if notes.rules else ()
    for path in filter(None, (*named, *(path.removesuffix(b"/") for path in notes.private))):
        if {b"", b".", b".."}.intersection(path.split(b"/")) or b"\0" in path:
            raise InvalidDataError("the notes of the tree name a path outside it")
        paths.check_path_limits(path)
    return notes
