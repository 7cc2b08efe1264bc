"""The shapes of requests and answers. They decode requests, and make the OpenAPI file."""

from datetime import datetime
from typing import Annotated, Generic, Literal, TypeAlias, TypeVar

from msgspec import Meta, Struct, field

T = TypeVar("T")

Ref: TypeAlias = Annotated[
    str,
    Meta(
        description="A tree of this project: an id, a tag, @, @N, @~N or RUN@base, with or without :sub/path"
    ),
]
Paths: TypeAlias = Annotated[list[str], Meta(description="Relative to the root; none means all")]
OnConflict: TypeAlias = Literal["fail", "skip", "markers"]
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


class TarQuery(Request):
    ref: Ref = "@"
    since: Annotated[Ref, Meta(title="Send only what differs from this tree")] = ""


class BaseQuery(Request):
    since: Annotated[Ref, Meta(title="Send only what differs from this tree")] = ""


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
    tracked: Annotated[bool, Meta(description="Take what Git tracks, even if it is ignored")] = False


class NewProject(Request):
    folder: Annotated[str, Meta(description="An absolute path, below a root that the server allows")]


class NewTag(Request):
    ref: Ref = "@"
    force: Annotated[bool, Meta(description="Move the tag if it exists")] = False


class Collect(Request):
    dry_run: bool = False
    accept: list[Literal["lost_history"]] = []


class Forget(Request):
    entries: list[Count] = []
    runs: list[str] = []
    keep_last: Count | None = None
    older_than: Annotated[str, Meta(description="Such as 12h or 30d")] | None = None
    max_size: Count | None = None
    labels: dict[str, str] = {}
    dry_run: bool = False


class Revert(Request):
    ref: Ref
    paths: Paths = []
    merge: bool = True
    on_conflict: OnConflict = "fail"
    expect: Annotated[str, Meta(description="Refuse any result but this one, from a dry run")] | None = None
    dry_run: bool = False


class NewRun(Request):
    name: str | None = None
    source: Ref | None = field(name="from", default=None)
    labels: dict[str, str] = {}
    exclude: list[str] = []
    include: list[str] = []


class Write(Request):
    merge: bool = False
    on_conflict: OnConflict = "fail"
    dry_run: bool = False


class Undo(Write):
    expect: Annotated[str, Meta(description="Refuse unless the run's base is this tree")] | None = None


class UndoLast(Write):
    expect: Annotated[Count, Meta(description="Refuse unless this entry is the last write")] | None = None


class Apply(Request):
    merge: bool = False
    on_conflict: Literal["fail", "skip", "markers", "ours", "theirs"] = "fail"
    dry_run: bool = False
    hunks: Annotated[list[str], Meta(description="The ids of the only hunks or changes to apply")] | None = (
        None
    )
    paths: Paths = []
    expect: Annotated[str, Meta(description="Refuse any result but this one")] | None = None
    allow_protected: bool = False
    allow_links: bool = False


class Restore(Request):
    ref: Ref
    paths: Paths = []
    dry_run: bool = False


class ErrorDetail(Struct):
    kind: str
    message: str
    hint: str


class Error(Struct):
    error: ErrorDetail


class PageMeta(Struct):
    next_cursor: int | None


class Page(Struct, Generic[T]):
    data: list[T]
    meta: PageMeta


class AtPath(Struct, kw_only=True):
    path: str
    path_b64: Annotated[bytes, Meta(description="Only if the path is not UTF-8")] = b""


class Remark(AtPath):
    reason: str
    detail: str = ""
    moved_to: (
        Annotated[AtPath, Meta(description="In a conflict: where the run has moved the file")] | None
    ) = None


class Side(Struct):
    kind: Literal["file", "executable", "symlink", "directory", "unreadable"]
    size: int
    id: str | None


class Entry(AtPath):
    kind: Literal["file", "executable", "symlink", "directory", "unreadable"]
    size: int
    id: str | None


class Written(AtPath):
    status: Literal["added", "modified", "deleted", "renamed"]


class Line(Struct):
    status: str
    text: str


class Hunk(Struct):
    old_start: int
    old_lines: int
    new_start: int
    new_lines: int
    lines: list[Line]
    id: str | None = None


class Change(Written):
    old: Side | None
    new: Side | None
    added: int | None
    removed: int | None
    binary: bool
    hunks: list[Hunk] = []
    id: Annotated[str, Meta(description="With hunks: what names the whole change in an apply")] = ""


class DiffMeta(PageMeta):
    old: str = field(name="from")
    new: str = field(name="to")
    skipped: list[Remark]


class DiffPage(Struct):
    data: list[Change]
    meta: DiffMeta


class Project(Struct):
    project: str
    folder: str


class Snapshot(Struct):
    id: str
    entry: int
    project: str
    files: int
    bytes: int
    read_files: int
    stored_bytes: int
    skipped: list[Remark]
    warnings: list[str] = []


class LogEntry(Struct):
    entry: int
    id: str
    kind: str
    time: datetime
    message: str
    labels: dict[str, str]
    run: str | None
    tags: list[str]
    prompt: Annotated[str, Meta(description="Only in a checkpoint")] = ""


class ShownMeta(DiffMeta):
    entry: LogEntry


class ShownPage(Struct):
    data: list[Change]
    meta: ShownMeta


class Tag(Struct):
    name: str
    id: str


class Forgotten(Struct):
    entries: list[int]
    runs: list[str]
    released_bytes: int


class Collected(Struct):
    freed_bytes: int
    trees: int
    blobs: int
    workspaces: int
    failures: list[str]


class Run(Struct):
    run: str
    state: Literal["open", "running", "staged", "applied", "discarded"]
    base: str
    result: str | None
    workspace: str | None
    provider: str
    command: list[str]
    labels: dict[str, str]
    created: datetime
    pending: int
    exit_code: int | None
    parent: str | None


class StartedRun(Struct):
    run: str
    base: str
    files: int
    bytes: int
    secrets: list[Remark]
    skipped: list[Remark]


class Staged(Struct):
    run: str
    result: str
    pending: int
    skipped: list[Remark]
    complete: Annotated[bool, Meta(description="False if the result may lack some of the run's work")]


class Applied(Struct):
    run: str | None
    result: str | None
    applied: list[Written]
    merged: list[Written]
    conflicts: list[Remark]
    skipped: list[Remark]
    warnings: list[str] = []
    resolved: list[Remark] = []


class Reverted(Applied, kw_only=True):
    entries: list[LogEntry]
    ignored: list[AtPath]
    restore_point: int | None


class Restored(Struct):
    id: str
    previous: str
    changes: list[Change]
    conflicts: list[Remark]
    skipped: list[Remark]
    warnings: list[str] = []
    ignored: list[AtPath] = []


class Conflicted(Error):
    conflicts: list[Remark] = []


class Network(Struct):
    mode: str | None
    allow: list[str]


class Timestamps(Struct):
    created: datetime | None
    started: datetime | None


class Sandbox(Struct):
    provider: str
    id: str
    state: str
    labels: dict[str, str]
    network: Network
    timestamps: Timestamps
    image: str | None
    project: str | None
    run: str | None


class ProviderError(Struct):
    provider: str
    message: str


class InventoryMeta(Struct):
    provider_errors: list[ProviderError]


class InventoryPageMeta(InventoryMeta):
    next_cursor: int | None


class Sandboxes(Struct):
    data: list[Sandbox]
    meta: InventoryPageMeta


class OneSandbox(Struct):
    data: Sandbox
    meta: InventoryMeta
