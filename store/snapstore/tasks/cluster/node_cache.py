"""A node's stores, one for each project of each driver. They are caches, and are kept within a size.

A workspace with work that could not be copied out is the only copy of that work. It is kept, and its store
with it, for as long as the task's run is open on the driver.

stores/NAME/store        the store, with its warm workspaces
stores/NAME/project/…    an empty folder that has the project's name
stores/NAME/orders/ID    locked while that order is carried out; if its workspace is kept, `Order.run_number`
stores/NAME/state        what `_State` holds; its time is that of the last use
stores/NAME.lock         shared by all who use that store
scratch/                 requests to stop, and temporary folders
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from snapstore import quantities
from snapstore.api.store import Store
from snapstore.errors import DamageError, InputError, SnapstoreError, with_prefix
from snapstore.folder.write.removal import remove_absolute
from snapstore.history import projects, runs
from snapstore.history.retention import Criteria
from snapstore.objects import disk
from snapstore.objects.locks import holding, is_locked, open_lock, try_lock
from snapstore.operations.runs import release
from snapstore.operations.upkeep import forget, space
from snapstore.sandbox.policy import loading
from snapstore.session import Session
from snapstore.tasks.cluster.messages import Order
from snapstore.work import Work

ORDER_LABEL = "order"

_DEFAULT_SIZE = "20G"
_DAY_SECONDS = 24 * 3600
_UNUSED_DAYS = 14
_SECONDS_TO_AWAIT_IDLENESS = 10
_RUNS_BETWEEN_TIDYING = 50
_GROWTH_BETWEEN_TIDYING = 64 << 20


class _State(msgspec.Struct):
    """As of the last tidying."""

    size: int = 0
    packs_size: int = 0
    run_count: int = 0


def root() -> str:
    chosen = os.environ.get("SNAPSTORE_NODE_DIR")
    usual = os.path.join(loading.xdg_folder("XDG_CACHE_HOME", ".cache"), "node")
    return os.path.realpath(os.path.expanduser(chosen) if chosen else usual)


def size_limit() -> int:
    try:
        return quantities.parse_size(os.environ.get("SNAPSTORE_NODE_SIZE") or _DEFAULT_SIZE)
    except InputError as error:
        raise with_prefix("SNAPSTORE_NODE_SIZE", error) from None


def _private_folder(name: str) -> str:
    os.makedirs(root(), exist_ok=True)
    os.makedirs(folder := os.path.join(root(), name), 0o700, exist_ok=True)
    return folder


def scratch_folder() -> str:
    return _private_folder("scratch")


def stop_request(order: str) -> str:
    return os.path.join(scratch_folder(), f"stop-{order}")


def request_stop(order: str) -> None:
    os.close(open_lock(stop_request(order)))


@contextmanager
def opened(order: Order) -> Iterator[Session]:
    """The session is for the project. A store that turns out to be damaged is replaced."""
    top = os.path.join(_private_folder("stores"), order.cache)
    _unmark_closed(order)
    while os.path.exists(damage_mark := os.path.join(top, "damaged")) and not _delete_if_unused(top):
        top += "+"
    with _using(top):
        project = os.path.join(top, "project", os.fsdecode(order.folder_name or b"project"))
        os.makedirs(project, exist_ok=True)
        os.makedirs(os.path.join(top, "orders"), exist_ok=True)
        try:
            with (
                _working_on(os.path.join(top, "orders", order.id)),
                Store.open(os.path.join(top, "store")) as store,
            ):
                session = store.project(project)._session
                _discard_orphans(session)
                yield session
                # The driver is waiting for a result that is ready.
                with suppress(SnapstoreError, OSError):
                    _tidy_if_due(session, top)
        except SnapstoreError as error:
            if is_damage(error):
                os.close(open_lock(damage_mark))
            raise


def is_damage(error: SnapstoreError) -> bool:
    return error.kind == "not_a_store" or (isinstance(error, DamageError) and error.kind != "bad_remote")


@contextmanager
def _working_on(order_path: str) -> Iterator[None]:
    with holding(open_lock(order_path), fcntl.LOCK_EX):
        try:
            yield
        finally:
            if not _is_marked(order_path):
                disk.remove(order_path)


def keep(session: Session, order: Order) -> None:
    disk.replace_file(_order_path(session, order.id), b"%d\n" % order.run_number)


def is_kept(session: Session, order: Order) -> bool:
    return _is_marked(_order_path(session, order.id))


def _is_marked(order_path: str | Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.getsize(order_path) > 0
    return False


def _unmark_closed(order: Order) -> None:
    """Also in the project's stores that are no longer opened, being damaged or of another version."""
    project = order.cache.partition("-")[0]
    for mark in Path(root(), "stores").glob(f"{project}*/orders/*"):
        with suppress(FileNotFoundError):
            if (number := mark.read_bytes()) and not order.open_runs.has(int(number)):
                mark.unlink()


def _order_path(session: Session, order: str) -> str:
    return os.path.join(os.path.dirname(session.objects.layout.root), "orders", order)


@contextmanager
def _using(top: str) -> Iterator[None]:
    while True:
        with holding(open_lock(top + ".lock"), fcntl.LOCK_SH) as lock:
            # It may have been deleted with its store while this waited.
            if os.fstat(lock).st_nlink:
                yield
                return


def _delete_if_unused(top: str) -> bool:
    with disk.opened(top + ".lock", os.O_RDWR | os.O_CREAT) as lock:
        if not (try_lock(lock, fcntl.LOCK_EX) and os.fstat(lock).st_nlink):
            return False
        if any(map(_is_marked, Path(top).glob("orders/*"))):
            return False
        # Only the store knows its containers.
        with suppress(SnapstoreError), Store.open(os.path.join(top, "store"), create=False) as store:
            for project in store.projects():
                for run in project.runs():
                    project.run(run.name).discard()
            store.gc()
        remove_absolute(top)
        os.unlink(top + ".lock")
    return True


def _discard_orphans(session: Session) -> None:
    """The runs of processes that were killed, and the workspaces that are no longer kept."""
    project = session.require_project()
    with session.objects.database.reading() as transaction:
        holders = [run for run in runs.all_runs(transaction, project) if run.sandbox]
    for run in holders:
        if is_locked(path := _order_path(session, run.labels[ORDER_LABEL])) or _is_marked(path):
            continue
        with suppress(InputError):
            release.release(session, run.ref(project), delete=True, force=True)
            release.discard(session, run.ref(project))
            disk.remove(path)


def _days_since(moment: float) -> float:
    return (time.time() - moment) / _DAY_SECONDS


def _state_of(top: str) -> _State:
    with suppress(OSError, msgspec.DecodeError), open(os.path.join(top, "state"), "rb") as file:
        return msgspec.json.decode(file.read(), type=_State)
    return _State()


def _tidy_if_due(session: Session, top: str) -> None:
    objects, project = session.objects, session.require_project()
    with disk.opened(os.path.join(top, "state"), os.O_RDWR | os.O_CREAT) as file:
        os.utime(file)
        if not try_lock(file, fcntl.LOCK_EX):
            return
        last = _state_of(top)
        with objects.database.reading() as transaction:
            run_count = projects.load_project(transaction, project).run_count
        if last.size:
            has_grown = disk.usage(objects.layout.packs) > last.packs_size * 1.25 + _GROWTH_BETWEEN_TIDYING
            if not has_grown and run_count < last.run_count + _RUNS_BETWEEN_TIDYING:
                return
            _free_history(session)
        os.ftruncate(file, 0)
        os.write(
            file, msgspec.json.encode(_State(disk.usage(top), disk.usage(objects.layout.packs), run_count))
        )
    _evict_others(top)
    for entry in os.scandir(scratch_folder()):
        if _days_since(entry.stat().st_mtime) > _UNUSED_DAYS:
            remove_absolute(entry.path)


def _free_history(session: Session) -> None:
    """The warm workspaces keep their trees, which are what the next pull builds on."""
    with session.working() as work:
        forget.forget(session, [], (), Criteria(0, None, None, {}), False, work)
    space.collect_content_when_idle(session, Work(session.jobs), patience=_SECONDS_TO_AWAIT_IDLENESS)


def _evict_others(own: str) -> None:
    """Deletes the stores that were used longest ago, until the rest fit."""
    tops = [entry.path for entry in os.scandir(os.path.dirname(own)) if entry.is_dir()]
    total = sum(_state_of(top).size for top in tops)
    for used_at, top in sorted((_last_use(top), top) for top in tops if top != own):
        if total > size_limit() or _days_since(used_at) > _UNUSED_DAYS:
            size = _state_of(top).size
            total -= size if _delete_if_unused(top) else 0


def _last_use(top: str) -> float:
    state = os.path.join(top, "state")
    return os.stat(state if os.path.exists(state) else top).st_mtime
