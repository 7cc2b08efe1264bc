"""The shapes of requests, and of the answers that are not just a result of the library."""

from typing import Annotated, Generic, Literal, TypeAlias, TypeVar

from msgspec import Meta, Struct, field

import snapstore
from snapstore import (
    Checkpoint,
    Conflict,
    CopyIn,
    CopyOut,
    HazardReason,
    LogEntry,
    ProviderFailure,
    SandboxInfo,
    TurnEvent,
)
from snapstore_cli.output.documents import Change, Compared, Error

T = TypeVar("T")

Ref: TypeAlias = Annotated[
    str,
    Meta(description="One of its own trees: an id, a tag, @, @N, @~N or RUN@base, with or without :sub/path"),
]
Paths: TypeAlias = Annotated[list[str], Meta(description="Relative to the root; none means all")]
OnConflict: TypeAlias = Literal["fail", "skip", "markers"]
Explain: TypeAlias = Annotated[
    bool, Meta(description="With dry_run: describe each conflict, and return `seen`")
]
Seen: TypeAlias = Annotated[str, Meta(description="Refuse if either side has changed since that dry run")]
Count: TypeAlias = Annotated[int, Meta(ge=0, le=10**15)]
Labels: TypeAlias = Annotated[
    list[Annotated[str, Meta(pattern="^[^=]+=")]], Meta(description="Only what has each KEY=VALUE")
]


class Request(Struct, forbid_unknown_fields=True, kw_only=True):
    pass


class Paging(Request):
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 1000
    cursor: Annotated[Count, Meta(description="The last page's next_cursor")] = 0


class TreeQuery(Paging):
    ref: Ref = "@"
    recursive: Annotated[bool, Meta(description="All files, links and empty folders below it")] = False


class RunsQuery(Paging):
    all: Annotated[bool, Meta(description="Finished runs too")] = False
    label: Labels = []


class LogQuery(Paging):
    label: Labels = []
    path: Annotated[list[str], Meta(description="Only the entries that changed one of these")] = []


class ShowQuery(Paging):
    ref: Annotated[Ref, Meta(title="By default the latest entry")] = ""
    path: Paths = []
    renames: bool = False
    hunks: bool = False


class FileQuery(Request):
    ref: Ref = "@"
    path: str = ""
    path_b64: Annotated[bytes, Meta(description="In place of a path that is not UTF-8")] = b""


class Comparison(Request, kw_only=True):
    old: Ref = field(name="from", default="@")
    new: Annotated[Ref, Meta(title="By default the project's folder")] = field(name="to", default="")
    path: Paths = []
    renames: bool = False


class DiffQuery(Comparison, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 1000
    cursor: Count = 0
    hunks: bool = False


class BaseQuery(Request):
    since: Annotated[Ref, Meta(title="Send only what differs from this tree")] = ""
    skip_deletions: Annotated[bool, Meta(title="Send the tar even if it cannot show a deletion")] = False


class TarQuery(BaseQuery):
    ref: Ref = "@"


class ResultQuery(Request):
    strip_components: Count = 0
    partial: Annotated[bool, Meta(description="The tar holds only what changed since the last upload")] = (
        False
    )
    deleted: Annotated[list[str], Meta(description="With partial: a path that has gone")] = []
    allow_empty: bool = False


class NewSnapshot(Request):
    message: str = ""
    tag: str | None = None
    labels: dict[str, str] = {}
    tracked: Annotated[bool, Meta(description="Take what Git tracks, even if it is ignored")] = True


class NewCheckpoint(Request):
    event: TurnEvent
    agent: str
    conversation: str
    turn: Annotated[str, Meta(description="The agent's id of the turn, if it has one")] = ""
    tool: str = ""
    message: Annotated[str, Meta(description="The prompt, the tool's command, or the cause of a gap")] = ""
    call: Annotated[str, Meta(description="Pairs a tool_start with its tool")] = ""
    files: Annotated[list[str], Meta(description="All that the tool writes; null means any")] | None = None
    task: Annotated[str, Meta(description="The subagent or background command that it is from or about")] = ""
    background: Annotated[list[str], Meta(description="The ids of the tasks that still run")] | None = None
    answers: Annotated[str, Meta(description="The typed prompt, if the last one was not")] | None = None
    timeout: (
        Annotated[
            float,
            Meta(ge=0, le=86_400, description="Seconds after which the agent goes on without the answer"),
        ]
        | None
    ) = None


class NewProject(Request):
    folder: Annotated[str, Meta(description="An absolute path, below a root that the server allows")]


class NewTag(Request):
    ref: Ref = "@"
    force: Annotated[bool, Meta(description="Move the tag if it exists")] = False
    expect: Annotated[str, Meta(description="Move the tag only from the tree with this whole id")] | None = (
        None
    )


class Collect(Request):
    dry_run: bool = False
    accept: list[Literal["lost_history"]] = []


class ForgetEntries(Request):
    entries: list[Count] = []
    keep_last: Count | None = None
    older_than: Annotated[str, Meta(description="Such as 12h or 30d")] | None = None
    max_size: Count | None = None
    labels: dict[str, str] = {}
    dry_run: bool = False


class Forget(ForgetEntries):
    runs: list[str] = []


class NewRun(Request):
    name: str | None = None
    source: Annotated[Ref, Meta(title="A tree, or else a Git revision")] | None = field(
        name="from", default=None
    )
    labels: dict[str, str] = {}
    exclude: list[str] = []
    include: list[str] = []


class Write(Request):
    accept: Annotated[
        list[HazardReason], Meta(description="Go ahead despite conflicts of these reasons")
    ] = []
    dry_run: bool = False


class Restore(Write, kw_only=True):
    ref: Ref
    paths: Paths = []


class TakeBack(Write):
    paths: Paths = []
    merge: bool = True
    on_conflict: OnConflict = "fail"
    expect: Annotated[str, Meta(description="Refuse any result but this one, from a dry run")] | None = None


class Revert(TakeBack, kw_only=True):
    ref: Ref
    explain: Explain = False
    seen: Seen | None = None


class Rewind(TakeBack):
    turns: Annotated[int, Meta(ge=1, le=10**15, description="Of those that have not been rewound")] = 1
    conversation: (
        Annotated[str, Meta(description="An id or its start; null means the last that wrote")] | None
    ) = None


class Reversal(Write):
    merge: bool = False
    on_conflict: OnConflict = "fail"
    explain: Explain = False
    seen: Seen | None = None


class Undo(Reversal):
    expect: Annotated[str, Meta(description="Refuse unless the run's base is this tree")] | None = None


class UndoLast(Reversal):
    expect: Annotated[Count, Meta(description="Refuse unless this entry is the last write")] | None = None


class Apply(Write):
    merge: bool = False
    on_conflict: Literal["fail", "skip", "markers", "ours", "theirs"] = "fail"
    hunks: Annotated[list[str], Meta(description="The ids of the only hunks or changes to apply")] | None = (
        None
    )
    paths: Paths = []
    expect: Annotated[str, Meta(description="Refuse any result but this one")] | None = None
    explain: Explain = False
    seen: Seen | None = None
    allow_protected: bool = False
    allow_links: bool = False
    branch: Annotated[str, Meta(description="Deliver to this Git branch, and not to the folder")] | None = (
        None
    )
    ref: Annotated[str, Meta(description="With branch: another of the run's refs")] | None = None
    message: Annotated[str, Meta(description="With branch: for what was left uncommitted")] | None = None
    force: Annotated[bool, Meta(description="With branch: replace one that has other commits")] = False


class Release(Request):
    force: Annotated[bool, Meta(description="Drop the work in its workspace instead of staging it")] = False


class PageMeta(Struct):
    next_cursor: int | None


class Page(Struct, Generic[T]):
    data: list[T]
    meta: PageMeta


class DiffMeta(Compared):
    next_cursor: int | None


class DiffPage(Struct):
    data: list[Change]
    meta: DiffMeta


class ShownMeta(DiffMeta):
    entry: LogEntry


class ShownPage(Struct):
    data: list[Change]
    meta: ShownMeta


class Project(Struct):
    project: str
    folder: str


class Tag(Struct):
    name: str
    id: str


# Content is stored once for all, so these two figures would tell a limited token what others have.
class Snapshot(snapstore.Snapshot, frozen=True):
    stored_bytes: int | None  # type: ignore[assignment]


class Forgotten(snapstore.Forgotten, frozen=True):
    released_bytes: int | None  # type: ignore[assignment]


class NotedEvent(Struct):
    checkpoint: Checkpoint | None
    warnings: list[str]


class StartedRun(CopyIn, frozen=True, kw_only=True):
    run: str


class Staged(CopyOut, frozen=True, kw_only=True):
    run: str
    pending: int


class Conflicted(Error, omit_defaults=True):
    conflicts: tuple[Conflict, ...] | None = None


class InventoryMeta(Struct):
    provider_errors: tuple[ProviderFailure, ...]


class InventoryPageMeta(InventoryMeta):
    next_cursor: int | None


class Sandboxes(Struct):
    data: list[SandboxInfo]
    meta: InventoryPageMeta


class OneSandbox(Struct):
    data: SandboxInfo
    meta: InventoryMeta
