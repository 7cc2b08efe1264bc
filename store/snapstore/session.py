"""The open store and the current project, with the locks and the scans that every use case needs."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from threading import Event
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from msgspec import Struct

from snapstore import platforms
from snapstore.errors import InputError, os_errors
from snapstore.folder.ignore import git_head
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.folder.scan.request import Scan, ScanRequest
from snapstore.folder.write.lock import folder_lock
from snapstore.history import log
from snapstore.history.projects import ProjectRef
from snapstore.history.tree_notes import TreeNotes
from snapstore.objects.blobs import BlobReader
from snapstore.objects.layout import FORMAT_VERSION
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.transaction import Transaction, decode_record
from snapstore.work import Monitor, ProgressCallback, Work, default_jobs

if TYPE_CHECKING:
    from snapstore.history.family import Result
    from snapstore.history.run_history import RunHistory
    from snapstore.history.runs import RunRecord, RunRef
    from snapstore.objects.ingest import Ingest

StrPath: TypeAlias = str | os.PathLike[str]


class Session(NamedTuple):
    objects: ObjectStore
    jobs: int
    project: ProjectRef | None = None

    def require_project(self) -> ProjectRef:
        """For an operation that only a `Project` or a `Run` offers."""
        assert self.project is not None
        return self.project

    @contextmanager
    def working(
        self,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
        *,
        transfer: bool = False,
    ) -> Iterator[Work]:
        """Holds the store's lock, so that nothing the call has found is collected before it is done.

        `transfer` is for a call that talks to a remote or a guest.
        """
        self.upgrade_if_old()
        with (
            os_errors(),
            Work(self.jobs, progress, cancel) as work,
            self.objects.lock.transfer(work) if transfer else nullcontext(),
            self.holding_store(work),
        ):
            yield work

    def upgrade_if_old(self) -> None:
        """It does not map the database of an old store before it has the lock, or it would block another."""
        objects = self.objects
        objects.database.file.check_process()
        is_marked = objects.database.file.is_mapped or objects.layout.marker_format() == FORMAT_VERSION
        if not (is_marked and objects.database.store_format() == FORMAT_VERSION):
            from snapstore.history.upgrade import upgrade

            with os_errors(), Work(self.jobs) as work, objects.lock.held(work, exclusive=True):
                upgrade(objects, work)

    @contextmanager
    def locking_out_transfers(self, monitor: Monitor) -> Iterator[Work]:
        """The first step of a call that deletes objects. Other commands go on while it waits."""
        self.objects.database.file.check_process()
        with os_errors(), Work(self.jobs, *monitor) as work, self.objects.lock.transfer(work, exclusive=True):
            yield work

    @contextmanager
    def holding_store(self, work: Work, *, exclusive: bool = False) -> Iterator[None]:
        with self.objects.lock.held(work, exclusive=exclusive):
            self.objects.database.catch_up()
            work.check_cancelled()
            yield

    def load_notes(self, id: bytes | None) -> TreeNotes | None:
        return None if id is None else decode_record(BlobReader(self.objects).read(id), TreeNotes)

    def load_run(self, ref: "RunRef") -> "RunRecord":
        from snapstore.history import runs

        with self.objects.database.reading() as transaction:
            return runs.load_run(transaction, ref)

    def load_history(self, ref: "RunRef") -> "RunHistory":
        from snapstore.history.run_history import RunHistory

        with self.objects.database.reading() as transaction:
            return RunHistory.load(transaction, ref)

    def base_of(self, run: "RunHistory", result: "Result | None" = None) -> bytes:
        """The tree that a result, by default the latest, is compared with."""
        return run.base(self.objects.read_tree, result).stored(self.objects)

    def has_run(self, ref: "RunRef") -> bool:
        from snapstore.history import runs

        with self.objects.database.reading() as transaction:
            return runs.exists(transaction, ref)

    def read_lock(self, folder: bytes, work: Work) -> AbstractContextManager[int]:
        """Waits for a write to `folder` to end, and keeps the next from starting."""
        return folder_lock(self.objects, folder, work, exclusive=False)

    def ingest(self, work: Work) -> "Ingest":
        """An `Ingest` that takes its delta bases from the project's newest log entry."""
        from snapstore.objects.ingest import Ingest

        newest = None
        if self.project is not None:
            with self.objects.database.reading() as transaction:
                newest = next(log.newest_first(transaction, self.project), None)
        return Ingest(self.objects, work, None if newest is None else newest.tree)

    def scan_into(self, ingest: "Ingest", request: ScanRequest, work: Work) -> Scan:
        return scan(request, work, self.objects, ingest)

    def scan_without_storing(self, request: ScanRequest, work: Work) -> Scan:
        found = scan(request, work, self.objects)
        if found.cache is not None and found.cache.has_news():
            with self.objects.database.writing() as transaction:
                found.cache.save(transaction)
        return found

    @contextmanager
    def recording(self, request: ScanRequest, work: Work) -> Iterator["Recording"]:
        """Scans and stores. Nothing is kept unless the block uses `committing`."""
        with self.ingest(work) as ingest:
            yield Recording(self.scan_into(ingest, request, work), ingest, request.root)


class Recording(Struct):
    scan: Scan
    ingest: "Ingest"
    folder: bytes = b""

    def store_notes(self) -> bytes:
        return self.ingest.add_blob(notes_of(self.scan, self.folder).to_blob())

    @contextmanager
    def committing(self) -> Iterator[Transaction]:
        with self.ingest.committing() as transaction:
            if self.scan.cache is not None:
                self.scan.cache.save(transaction)
            yield transaction


def scan(
    request: ScanRequest, work: Work, objects: ObjectStore | None, ingest: "Ingest | None" = None
) -> Scan:
    """Loads the scanner, which a command that only reads stored trees never needs."""
    from snapstore.folder.scan import scanner

    return scanner.scan(request, work, objects, ingest)


def notes_of(found: Scan, folder: bytes) -> TreeNotes:
    head = git_head.head_of(folder)
    branch, commit = (head.branch, head.commit) if head else (None, None)
    return TreeNotes(found.rules.options, found.rules.folders, dict(found.private), branch, commit)


def checked_jobs(jobs: int | None) -> int:
    if jobs is not None and not 1 <= jobs <= 1024:
        raise InputError("usage", f"cannot work with {jobs} jobs", "give a number from 1 to 1024")
    return jobs or default_jobs()


def canonical(path: StrPath) -> bytes:
    encoded = os.fsencode(path)
    if not encoded or b"\0" in encoded:
        raise InputError("usage", f"{os.fspath(path)!r} is not a path", "the current folder is `.`")
    with os_errors("cannot resolve", encoded):
        return platforms.as_spelled_on_disk(os.path.realpath(encoded))


def rule_options(
    exclude: Iterable[str], include: Iterable[str], no_ignore: bool, tracked: bool = False
) -> RuleOptions:
    return RuleOptions(_patterns(exclude), _patterns(include), no_ignore, tracked)


def _patterns(patterns: Iterable[str]) -> tuple[bytes, ...]:
    encoded = map(os.fsencode, [patterns] if isinstance(patterns, str) else patterns)
    # A shell completes `./build`, which as a pattern would match nothing.
    return tuple(pattern[1:] if pattern.startswith(b"./") else pattern for pattern in encoded)
