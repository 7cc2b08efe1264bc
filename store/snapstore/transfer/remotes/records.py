"""The records of a remote's catalog, and the history that they add up to. docs/format.md explains them."""

from collections.abc import Container, Iterable
from typing import Annotated, TypeAlias

from msgspec import Meta, Struct
from msgspec.structs import replace

from snapstore.objects.ids import short_digest
from snapstore.transfer.description import Description
from snapstore.transfer.foreign_packs import InvalidDataError
from snapstore.transfer.sealed import Id, Nanoseconds

NAME = "[0-9a-f]{32}"

Name: TypeAlias = Annotated[str, Meta(pattern=rf"\A{NAME}\Z")]
Count: TypeAlias = Annotated[int, Meta(ge=0, le=1 << 62)]


class Pack(Struct, array_like=True, frozen=True, gc=False):
    name: Name
    size: Count
    ending_size: Count = 0
    """Of its table and trailer. 0 if that is not known."""


class Holding(Struct, array_like=True, frozen=True):
    """Where some trees are: in these packs, newest first, and for what `parent` has too, wherever that is."""

    trees: list[Id]
    packs: list[Pack]
    parent: Id | None = None


class Entry(Struct, frozen=True, omit_defaults=True):
    number: Count
    tree: Id
    message: str = ""
    labels: dict[str, str] = {}
    recorded_ns: Nanoseconds | None = None
    base: Id | None = None
    notes: bytes = b""
    """Their digest."""
    time_ns: Nanoseconds | None = None


class Tag(Struct, array_like=True, frozen=True):
    tree: Id
    notes: bytes = b""


class Change(Struct, frozen=True, omit_defaults=True):
    token: bytes = b""
    time_ns: Nanoseconds | None = None
    holdings: list[Holding] = []
    notes: list[bytes] = []
    entries: list[Entry] = []
    tags: dict[str, Tag | None] = {}
    forgotten: list[int] = []
    condemned: list[Name] = []


class Head(Struct, frozen=True, omit_defaults=True):
    commits: Count = 0
    epoch: Count = 0
    last_entry: Count = 0
    segments: list[tuple[Name, Count]] = []
    """Each with its level."""
    changes: list[Change] = []


def notes_key(notes: bytes) -> bytes:
    return notes and short_digest(notes)


def hidden_tag_name(name: str) -> str:
    """All that format 1 kept of a name with a capital or an unusual character."""
    return f"={short_digest(name.encode()).hex()}"


class History:
    def __init__(self, head: Head, changes: list[Change], time_ns: int) -> None:
        """`time_ns` is when the head was written."""
        self.head = head
        self.holdings: dict[bytes, Holding] = {}
        self.packs: dict[str, Pack] = {}
        """Oldest first."""
        self.notes: dict[bytes, bytes] = {}
        self.entries: dict[int, Entry] = {}
        """Oldest first."""
        self.tags: dict[str, Tag] = {}
        self.condemned: set[str] = set()
        self.tokens = [change.token for change in changes if change.token]
        times = [time_ns := change.time_ns or time_ns for change in reversed(changes)]
        for change, committed_ns in zip(changes, reversed(times), strict=True):
            self._apply(change, committed_ns)
        # `gc` takes a pack back if a push names it between two attempts at the commit.
        self.condemned -= self.packs.keys()
        self._trees = dict.fromkeys(
            each.tree for group in (self.entries, self.tags) for each in group.values()
        )

    def _apply(self, change: Change, time_ns: int) -> None:
        for holding in change.holdings:
            self.packs.update((pack.name, pack) for pack in reversed(holding.packs))
            for tree in holding.trees:
                self.holdings.setdefault(tree, holding)
        self.notes.update((notes_key(notes), notes) for notes in change.notes)
        for entry in change.entries:
            self.entries[entry.number] = replace(entry, time_ns=entry.time_ns or time_ns)
        for number in change.forgotten:
            self.entries.pop(number, None)
        for name, tag in change.tags.items():
            if tag is None:
                self.tags.pop(name, None)
            else:
                self.tags[name] = tag
        self.condemned.update(change.condemned)

    def stored_name(self, tag: str) -> str | None:
        return next((name for name in (tag, hidden_tag_name(tag)) if name in self.tags), None)

    def tagged(self, name: str) -> bytes | None:
        stored = self.stored_name(name)
        return None if stored is None else self.tags[stored].tree

    def trees(self) -> dict[bytes, None]:
        """Those that an entry or a tag keeps, oldest first."""
        return self._trees

    def holdings_of(self, trees: Iterable[bytes], stop_at: Container[bytes] = ()) -> dict[bytes, Holding]:
        """The holdings of these trees, of their parents, and so on."""
        found: dict[bytes, Holding] = {}
        tree: bytes | None
        for tree in trees:
            while not (tree is None or tree in found or tree in stop_at):
                if tree not in self.holdings:
                    raise InvalidDataError(f"its catalog does not say where the tree {tree.hex()[:12]} is")
                found[tree] = self.holdings[tree]
                tree = found[tree].parent
        return found

    def packs_of(self, tree: bytes) -> list[Pack]:
        holdings = self.holdings_of([tree]).values()
        return list({pack.name: pack for holding in holdings for pack in holding.packs}.values())

    def description(self, entry: Entry) -> Description:
        return Description(
            entry.message, entry.labels, entry.recorded_ns, entry.base, self._notes(entry.notes)
        )

    def descriptions(self, tree: bytes) -> list[Description]:
        """All that is known of the tree, newest first."""
        found = [self.description(each) for each in reversed(self.entries.values()) if each.tree == tree]
        return found + [
            Description(notes=self._notes(tag.notes)) for tag in self.tags.values() if tag.tree == tree
        ]

    def _notes(self, key: bytes) -> bytes:
        if key and key not in self.notes:
            raise InvalidDataError("its catalog lacks the notes of a tree")
        return self.notes.get(key, b"")
