"""What `du`, `forget`, `gc` and `verify` return. Sizes of stored content are estimates."""

from msgspec import Struct


class RunUsage(Struct, frozen=True):
    """The disk space that one run takes."""

    run: str
    changed_bytes: int
    """The size of the files that the run added or edited, before compression."""
    workspace_bytes: int
    home_bytes: int = 0
    """Its home folder, unless that is in its workspace now."""
    log_bytes: int = 0


class ProjectUsage(Struct, frozen=True):
    """The disk space that one project takes."""

    project: str
    entries: int
    bytes: int
    """All the content that the project refers to, including what it shares with other projects."""
    runs: tuple[RunUsage, ...]
    idle_workspaces: int
    idle_workspace_bytes: int


class NamespaceUsage(Struct, frozen=True):
    """The disk space that one namespace takes, including what it shares with other histories."""

    namespace: str
    entries: int
    bytes: int


class Usage(Struct, frozen=True):
    """The disk space that the store takes. `reclaimable_bytes` is what `gc` would free."""

    total_bytes: int
    pack_bytes: int
    database_bytes: int
    workspace_bytes: int
    reclaimable_bytes: int
    projects: tuple[ProjectUsage, ...]
    layer_bytes: int = 0
    """The part of `workspace_bytes` that is in layers, the checkouts that workspaces share."""
    home_bytes: int = 0
    """The home folders that runs keep for a follow-up."""
    namespaces: tuple[NamespaceUsage, ...] = ()
    log_bytes: int = 0
    """The output of detached runs."""


class Collected(Struct, frozen=True):
    """What `gc` deleted or, in a dry run, would delete. In a dry run, `freed_bytes` is an estimate."""

    freed_bytes: int
    trees: int
    blobs: int
    deleted_packs: int
    rewritten_packs: int
    workspaces: int
    compacted: bool
    failures: tuple[str, ...] = ()
    """A message for each thing that could not be deleted: a sandbox, or forgotten content on a full disk."""
    postponed_packs: int = 0
    """Those that the disk had no room to rewrite. The next `gc` tries again."""


class Forgotten(Struct, frozen=True):
    """The log entries and runs that `forget` dropped."""

    entries: tuple[int, ...]
    runs: tuple[str, ...]
    released_bytes: int
    """The content that the project no longer refers to. `gc` frees it unless another project uses it."""


class Affected(Struct, frozen=True):
    """A log entry, tag or run that has lost content."""

    project: str
    what: str
    """For example `entry 12`, `tag v1` or `run brisk-otter`."""
    id: str | None
    paths: tuple[str, ...]
    """Its damaged paths, or some of them if there are many. `.` means the whole tree."""


class Verified(Struct, frozen=True):
    """What `verify` checked and found."""

    trees: int
    blobs: int
    problems: tuple[str, ...]
    affected: tuple[Affected, ...]
    """What has lost content. A repair cannot bring that back; storing the same content again does."""
    repaired: bool
    """Whether `problems` have been repaired."""
    may_lack_history: bool = False
    """A repair could not restore some history record. It stays True until `gc` is told to accept that."""

    @property
    def ok(self) -> bool:
        """Whether nothing is lost and no problem remains."""
        return not (self.affected or self.may_lack_history) and (self.repaired or not self.problems)


class Advice(Struct, frozen=True):
    """A suggestion to clean up the store, with estimated sizes.

    `gc` would free `reclaimable_bytes`. If that is 0, the history itself is large, and `forget` must come
    first.
    """

    store_bytes: int
    reclaimable_bytes: int
