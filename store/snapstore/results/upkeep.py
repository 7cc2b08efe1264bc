"""What `du`, `forget`, `gc` and `verify` return. Sizes of stored content are estimates."""

from msgspec import Struct


class RunUsage(Struct, frozen=True):
    """`changed_bytes` is the size of the files that the run added or edited, before compression."""

    run: str
    changed_bytes: int
    workspace_bytes: int


class ProjectUsage(Struct, frozen=True):
    """`bytes` is all that the project refers to, including what it shares with others."""

    project: str
    entries: int
    bytes: int
    runs: tuple[RunUsage, ...]
    idle_workspaces: int
    idle_workspace_bytes: int


class Usage(Struct, frozen=True):
    total_bytes: int
    pack_bytes: int
    database_bytes: int
    workspace_bytes: int
    reclaimable_bytes: int
    projects: tuple[ProjectUsage, ...]
    layer_bytes: int = 0
    """The part of `workspace_bytes` that is in the layers which workspaces share."""


class Collected(Struct, frozen=True):
    """What `gc` deleted or, in a dry run, would. `freed_bytes` is measured, except in a dry run."""

    freed_bytes: int
    trees: int
    blobs: int
    deleted_packs: int
    rewritten_packs: int
    workspaces: int
    compacted: bool
    failures: tuple[str, ...] = ()
    """About containers and cloud sandboxes that could not be deleted."""


class Forgotten(Struct, frozen=True):
    """`released_bytes` is what the project no longer refers to; `gc` frees it unless another project does."""

    entries: tuple[int, ...]
    runs: tuple[str, ...]
    released_bytes: int


class Affected(Struct, frozen=True):
    """`what` is such as `entry 12`, `tag v1` or `run brisk-otter`. The path `.` stands for all of it."""

    project: str
    what: str
    id: str | None
    paths: tuple[str, ...]


class Verified(Struct, frozen=True):
    """With `repaired`, the problems are gone. What is in `affected` is not back until it is stored again."""

    trees: int
    blobs: int
    problems: tuple[str, ...]
    affected: tuple[Affected, ...]
    repaired: bool
    may_lack_history: bool = False
    """Both copies of some record were damaged, which no repair can make good."""

    @property
    def ok(self) -> bool:
        return not (self.affected or self.may_lack_history) and (self.repaired or not self.problems)


class Advice(Struct, frozen=True):
    """Estimates. If `reclaimable_bytes` is 0, it is history itself that has grown large."""

    store_bytes: int
    reclaimable_bytes: int
