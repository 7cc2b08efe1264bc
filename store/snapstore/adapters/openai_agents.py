"""Snapshots for the sandboxes of the OpenAI Agents SDK. Every save is kept, as an exact snapshot."""

import asyncio
import io
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Literal, TypeVar

from snapstore import ConflictError, InputError, Namespace, SnapstoreError, Store
from snapstore.adapters import _head, missing_extra

try:
    from agents.sandbox.errors import SnapshotPersistError, SnapshotRestoreError
    from agents.sandbox.snapshot import SnapshotBase, SnapshotSpec
    from pydantic import PrivateAttr
except ImportError as error:
    raise missing_extra("openai-agents", error) from None

T = TypeVar("T")

_TAG = "head"


@dataclass
class _Seen:
    """The save that the live workspace comes from. It plays no part when snapshots are compared."""

    is_known: bool = field(default=False, compare=False)
    id: str | None = field(default=None, compare=False)


class _Archive(io.BufferedReader):
    """It keeps its store open."""

    store: Store

    def close(self) -> None:
        try:
            super().close()
        finally:
            self.store.close()


class SnapstoreSnapshot(SnapshotBase):
    """The saves of one sandbox: the log of the namespace `PREFIX/ID`, whose tag `head` is what resumes."""

    type: Literal["snapstore"] = "snapstore"
    prefix: str = "sandboxes"
    store: Path | None = None
    _seen: _Seen = PrivateAttr(default_factory=_Seen)

    @property
    def namespace(self) -> str:
        return f"{self.prefix}/{self.id}"

    async def persist(self, data: IO[bytes], *, dependencies: object = None) -> None:
        await self._in_thread(lambda: self._persist(data), SnapshotPersistError)

    async def restore(self, *, dependencies: object = None) -> io.IOBase:
        return await self._in_thread(self._restore, SnapshotRestoreError)

    async def restorable(self, *, dependencies: object = None) -> bool:
        return await self._in_thread(self._restorable, SnapshotRestoreError)

    async def _in_thread(self, call: Callable[[], T], failure: Callable[..., Exception]) -> T:
        try:
            return await asyncio.to_thread(call)
        except SnapstoreError as error:
            context = {"kind": error.kind, "reason": error.message}
            raise failure(
                snapshot_id=self.id, path=Path(self.namespace), context=context, cause=error
            ) from error

    def _space(self, store: Store) -> Namespace:
        """A session that resumes on its live workspace restores nothing, so the first look counts too."""
        space = store.namespace(self.namespace)
        if not self._seen.is_known:
            self._seen.is_known, self._seen.id = True, space.tags().get(_TAG)
        return space

    def _restorable(self) -> bool:
        with Store.open(self.store) as store:
            return _TAG in self._space(store).tags()

    def _restore(self) -> io.IOBase:
        with ExitStack() as on_failure:
            store = on_failure.enter_context(Store.open(self.store))
            tree = self._space(store).tree(_TAG)
            archive = _Archive(tree.open_tar())
            archive.store, self._seen.id = store, tree.id
            on_failure.pop_all()
        return archive

    def _persist(self, data: IO[bytes]) -> None:
        with Store.open(self.store) as store:
            space = self._space(store)
            tree = space.import_tar(data, exact=True)
            expected = self._seen.id if _head.find(space, _TAG) else None
            try:
                space.tag(_TAG, tree, expect=expected)
            except (ConflictError, InputError) as error:
                if error.kind not in ("tag_moved", "tag_exists"):
                    raise
                # Two workspaces, each with its own .git, cannot be merged blindly.
                message = f"another session has saved {space.name} meanwhile; this save is kept as {tree.id}"
                raise ConflictError("tag_moved", message, "give each session a snapshot of its own") from None
            self._seen.id = tree.id


class SnapstoreSnapshotSpec(SnapshotSpec):
    """Gives each sandbox a namespace below `prefix`, in the store at the path `store` or the default one."""

    type: Literal["snapstore"] = "snapstore"
    prefix: str = "sandboxes"
    store: Path | None = None

    def build(self, snapshot_id: str) -> SnapstoreSnapshot:
        return SnapstoreSnapshot(id=snapshot_id, prefix=self.prefix, store=self.store)
