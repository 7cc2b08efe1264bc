"""The scanner: turns a folder into a tree.

It first lets the stat cache sweep the disk, and then visits only the folders that changed and those
above them. Reading lags behind the walk, so folders wait in a queue, children before their parents.

The cache also remembers which ignored names Git's index lists. The index is read only for a new ignored name,
or once it has changed, and then only the folders with another answer are visited.
"""

import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache, partial
from typing import TypeAlias

from snapstore import pause
from snapstore.compare.skipped import SkippedOnDisk, SkipReason
from snapstore.errors import InputError, from_os_error
from snapstore.folder.ignore import mistakes, repositories
from snapstore.folder.ignore.rules import GITIGNORE, NO_FOLDER_RULES, SNAPIGNORE, FolderRules, Rules
from snapstore.folder.ignore.selection import Scopes
from snapstore.folder.kernels import stats
from snapstore.folder.roots import open_root
from snapstore.folder.scan.cache_records import (
    FolderNotes,
    FolderRecord,
    SkippedName,
    Subfolder,
    decode_record,
)
from snapstore.folder.scan.entry_sorter import EntrySorter, Unvisited
from snapstore.folder.scan.file_reader import FileReader
from snapstore.folder.scan.files import FolderFiles
from snapstore.folder.scan.folder_state import FolderState
from snapstore.folder.scan.ignored_files import IgnoredInFolder
from snapstore.folder.scan.listing import Listing, list_folder
from snapstore.folder.scan.request import Scan, ScanRequest
from snapstore.folder.scan.stat_cache import StatCache
from snapstore.folder.scan.tracked_files import NOT_CONSULTED, TrackedPaths
from snapstore.objects import keys, paths
from snapstore.objects.ingest import Ingest
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import Kind, MemoryTrees, TreeEntry, build_tree, children
from snapstore.work import Work

# Reading this many files takes about as long as starting the worker processes.
_FILES_BEFORE_WORKERS = 2000


def scan(request: ScanRequest, work: Work, objects: ObjectStore | None, ingest: Ingest | None = None) -> Scan:
    """Stores content and trees through `ingest` if given. The caller holds the lock of `objects`."""
    if objects is not None:
        objects.layout.check_outside(request.root)
    if ingest is not None and request.tracked is not None and request.is_copy:
        ingest.follow(request.tracked.id)
    with (
        open_root(request.root) as root_fd,
        closing(FileReader(root_fd, ingest, work, accept_growth=request.accept_growth)) as reader,
    ):
        return Scanner(request, work, objects, ingest, reader).run()


Step: TypeAlias = Unvisited | FolderState
"""A folder to enter, or one to finish."""


class Scanner:
    def __init__(
        self,
        request: ScanRequest,
        work: Work,
        objects: ObjectStore | None,
        ingest: Ingest | None,
        reader: FileReader,
    ) -> None:
        self._request = request
        self._work = work
        self._objects = objects
        self._ingest = ingest
        self._root_fd = reader.root_fd
        self._reader = reader
        self._cache = StatCache(objects.database, request.root, request.reread_since_ns) if objects else None
        self._memory = MemoryTrees(request.read_tree or (objects.read_tree if objects else None))
        self._sorter = EntrySorter(request)
        self._waiting: deque[FolderState] = deque()
        self._reused: set[bytes] = set()
        self._folder_rules: dict[bytes, FolderRules] = {}
        self._skipped: list[SkippedOnDisk] = []
        self._private: dict[bytes, int] = {}
        self._takes_tracked = request.options.tracked and not request.options.no_ignore
        self._index_of = cache(partial(TrackedPaths, request.root, look_above=not request.is_copy))
        self._same_indexes: set[bytes] = set()
        """The work trees for which the cache's answers hold."""
        self._unread_indexes: set[bytes] = set()
        self._unwanted: set[bytes] = set()
        """The ignored folders that were entered only for the cache's sake."""
        self._overlay = None
        if request.layer is not None:
            from snapstore.folder.scan.overlay_listing import OverlayLister

            self._overlay = OverlayLister(reader.root_fd, request.layer, request)

    def run(self) -> Scan:
        started_ns = time.time_ns()
        request, is_keeping_cache = self._request, self._must_keep_cache_for_tracked()
        self._takes_tracked |= is_keeping_cache
        if self._cache is not None and not request.rehash:
            self._work.begin("checking")
            self._ask_watcher(self._cache)
            self._cache.sweep(
                self._root_fd, self._work, with_ignored=request.list_ignored or is_keeping_cache
            )
        self._work.begin("reading")
        selection = Scopes.above_root(request.options, request.earlier_rules, request.is_copy)
        root = (None if is_keeping_cache else self._unchanged_root(selection)) or self._walk_all(selection)
        pause.point("scan.walked")
        if self._cache is not None:
            for notes in self._cache.finish(self._reused):
                self._note(notes)
        if self._unwanted:
            self._forget_what_is_in(self._unwanted)
        read_tree = self._ingest.read_tree if self._ingest else self._memory.read
        rules = Rules(request.options, self._folder_rules)
        skipped, read_files = sorted(self._skipped), self._reader.read_files
        ignored = IgnoredInFolder(request.root)
        return Scan(
            root, read_tree, rules, skipped, read_files, self._cache, self._private, ignored, started_ns
        )

    def _ask_watcher(self, stat_cache: StatCache) -> None:
        root, socket_path = self._request.root, ""
        with suppress(OSError):
            socket_path = self._objects.layout.watcher_socket(root) if self._objects else ""
        if os.path.exists(socket_path):
            from snapstore.folder.watch.client import WatcherClient

            stat_cache.ask(WatcherClient(socket_path, root), is_trusted=self._request.trusts_watcher)

    def _must_keep_cache_for_tracked(self) -> bool:
        """Whether to scan the ignored files that Git tracks although they are not wanted in the tree.

        Otherwise a plain run would make the cache forget them, and the next snapshot read them all again.
        """
        request = self._request
        if request.options.tracked or request.options.no_ignore or request.tracked or self._cache is None:
            return False
        cached, _ = self._cache.visit(b"")
        return cached is not None and cached.details.index_stamp not in (None, NOT_CONSULTED)

    def _index_stamp(self, work_tree: bytes) -> bytes:
        return self._index_of(work_tree).stamp() if self._takes_tracked else NOT_CONSULTED

    def _is_in_index(self, work_tree: bytes, path: bytes, is_folder: bool) -> bool:
        try:
            return self._takes_tracked and bool(self._index_of(work_tree).at(path, is_folder))
        except (InputError, OSError):
            # A command that has wrecked its private repository must still get its work copied out.
            if self._request.options.tracked and not self._request.is_copy:
                raise
            self._unread_indexes.add(work_tree)
            return False

    def _begin_work_tree(self, state: FolderState, *, vouched: bool) -> None:
        """The stamp is taken before the index is read, so a change in between shows at the next scan."""
        state.index_stamp = stamp = self._index_stamp(state.path)

        def is_outdated(notes: FolderNotes) -> bool:
            return any(
                item.in_index
                != self._is_in_index(state.path, paths.join(notes.path, item.name), item.is_folder)
                for item in notes.skipped
                if item.in_index is not None
            )

        if vouched and _has_stamp(state.cached, stamp):
            self._same_indexes.add(state.path)
        elif self._cache is not None:
            self._cache.recheck_ignored(state.path, is_outdated)

    def _unchanged_root(self, above: Scopes) -> TreeEntry | None:
        """The last scan's tree, if neither the disk nor the rules from outside the root have changed."""
        request = self._request
        if self._cache is None or self._objects is None or not self._cache.is_unchanged(b""):
            return None
        cached, vouched = self._cache.visit(b"")
        if cached is None or not vouched or not _has_stamp(cached, self._index_stamp(b"")):
            return None
        details = cached.details
        # The sweep has seen to the root's own ignore files, but not to those outside it.
        rules = details.rules
        if not (request.options.no_ignore or request.is_copy):
            rules = repositories.rules_above(request.root, request.project).with_files(
                rules.gitignore, rules.snapignore
            )
        if above.enter(b"", rules, is_ignored=False).digest != details.digest:
            return None
        if details.tree is None or not self._objects.has_tree(details.tree):
            return None
        if request.tracked is None and _is_forced(details.subfolders, details.skipped):
            return None
        if request.tracked is not None and request.tracked.id != details.tree:
            return None
        self._reused.add(b"")
        return self._objects.root(details.tree)

    def _walk_all(self, above: Scopes) -> TreeEntry:
        steps = self._enter(Unvisited(None, b"", above, self._request.tracked, False))
        root = steps[0]
        if self._may_share():
            self.walk(steps, lambda: self._reader.requested >= _FILES_BEFORE_WORKERS)
            if steps:
                self._share(steps)
        self.walk(steps, lambda: False)
        assert isinstance(root, FolderState) and root.outcome is not None
        entry = root.outcome.chosen(tracked=self._request.options.tracked)
        assert entry is not None
        return entry

    def walk(self, steps: list[Step], should_stop: Callable[[], bool]) -> None:
        """Takes `steps` from the end. If it stops early, they hold what is left, and all files are read."""
        while steps and not (isinstance(steps[-1], Unvisited) and should_stop()):
            step = steps.pop()
            if isinstance(step, FolderState):
                step.last_request = self._reader.requested
                self._waiting.append(step)
                self._finish_ready()
            else:
                steps += self._enter(step)
        self._reader.finish()
        self._finish_ready()

    def _may_share(self) -> bool:
        """Worker processes know neither the cache nor earlier trees, so they suit only a first scan."""
        request = self._request
        return (
            self._work.jobs > 1
            and (request.options.tracked or not self._takes_tracked)
            and (request.tracked, request.earlier_rules, request.layer) == (None, None, None)
            and (self._cache is None or not self._cache.is_vouched)
            and (self._ingest is None or self._ingest.takes_frames)
        )

    def _share(self, steps: list[Step]) -> None:
        from snapstore.folder.scan import parallel

        request, ingest = self._request._replace(read_tree=None), self._ingest
        setup = parallel.ScanSetup(
            request, self._root_fd, self._sorter.never_open, ingest is not None, self._work.jobs
        )
        self._reader.read_files += parallel.finish_walk(self, steps, setup, ingest, self._work)

    def _enter(self, folder: Unvisited) -> list[Step]:
        """Returns what is left to do for the folder, last step first."""
        cached, vouched = self._cache.visit(folder.path) if self._cache else (None, False)
        if self._request.rehash:
            cached = None
        listing = self._list(folder, cached)
        if listing is None:
            return []
        rules = self._read_rules(folder, listing)
        selection = folder.selection.enter(folder.path, rules, is_ignored=folder.ignored)
        tracked = children(self._memory.read, folder.tracked)
        state = FolderState(
            path=folder.path,
            own_stat=stats.if_trusted(listing.own_stat, listing.moment),
            digest=selection.digest,
            rules=rules,
            watched=listing.ignore_file_stats(),
            tracked={entry.name: entry for entry in tracked},
            cached=cached,
            keep_if_empty=folder.parent is None or not (listing.entries or folder.ignored),
            is_tracked=folder.tracked is not None,
            is_ignored=folder.ignored,
            inherited=listing.inherited,
        )
        if self._request.left_out and (names := self._request.left_out.get(folder.path)):
            listing = listing.without(names)
        if folder.parent is not None:
            folder.parent.subfolders.append(state)
            # No stat here shows a change to a nested repository's `info/exclude`, or to the global one.
            if b".git" in listing.entries:
                state.distrust()
        if selection.work_tree == folder.path:
            self._begin_work_tree(state, vouched=vouched)
        same_rules = cached if cached is not None and cached.details.digest == selection.digest else None
        answers = {}
        if same_rules is not None and vouched and selection.work_tree in self._same_indexes:
            answers = {(item.name, item.is_folder): item.in_index for item in same_rules.details.skipped}
        subfolders = self._sorter.sort(state, listing, selection, same_rules, answers, self._is_in_index)
        self._identify_files(state)
        if same_rules is not None and vouched:
            subfolders = self._reuse_unchanged(state, subfolders, same_rules)
        return [state, *reversed(subfolders)]

    def _list(self, folder: Unvisited, cached: FolderRecord | None) -> Listing | None:
        try:
            if self._overlay is not None:
                return self._overlay.list(folder.path)
            read_rules = not self._request.options.no_ignore
            return list_folder(self._root_fd, folder.path, cached, read_rules=read_rules)
        except OSError as error:
            if folder.parent is None:
                raise from_os_error(error, "cannot read the folder", self._request.root) from error
            folder.parent.skip_failed(paths.split(folder.path)[1], True, error.errno)
            return None

    def _read_rules(self, folder: Unvisited, listing: Listing) -> FolderRules:
        request = self._request
        if request.options.no_ignore:
            return NO_FOLDER_RULES
        texts = listing.ignore_files.get(GITIGNORE), listing.ignore_files.get(SNAPIGNORE)
        if request.is_copy:
            return folder.selection.completed_for_copy(folder.path, FolderRules(*texts))
        # A folder that fails this check gets no record, so neither the cache nor a watcher can hide it.
        if packed := listing.entries.get(SNAPIGNORE):
            is_link = stats.kind_of(stats.STAT.unpack(packed)[0]) is Kind.SYMLINK
            mistakes.check_snapignore(folder.path, texts[1], is_link=is_link)
        outer = NO_FOLDER_RULES
        if folder.parent is None:
            outer = repositories.rules_above(request.root, request.project)
        elif b".git" in listing.entries:
            outer = repositories.repository_rules(os.path.join(request.root, folder.path))
        return outer.with_files(*texts)

    def _identify_files(self, state: FolderState) -> None:
        """Takes each file's id from the layer or the cache, or has the file read."""
        files = state.files
        if state.cached is not None:
            self._take_cached_ids(files, state.cached)
        if inherited := state.inherited:
            files.ids |= {name: inherited[name].id for name in files.stats if name in inherited}
        self._reader.request(files, files.without_ids())

    def _take_cached_ids(self, files: FolderFiles, cached: FolderRecord) -> None:
        known = cached.files()
        if (since := self._request.reread_since_ns) is not None:
            for name, (packed, _) in list(known.items()):
                if stats.may_be_after(stats.ctimes(packed)[0], since):
                    del known[name]
        files.take_cached_ids(known)
        self._work.advance(files=len(files.ids))
        if self._ingest is None or self._objects is None:
            return
        changed = map(known.get, files.without_ids())
        outdated = [id for packed, id in filter(None, changed) if packed != stats.UNTRUSTED]
        self._ingest.expect_changes_to(outdated)
        # A hit does not prove that the content is stored, but a stored tree does.
        if files.ids and (cached.details.tree is None or not self._objects.has_tree(cached.details.tree)):
            files.forget_ids(self._objects.missing(keys.BLOB, files.ids.values()))

    def _reuse_unchanged(
        self, state: FolderState, subfolders: list[Unvisited], cached: FolderRecord
    ) -> list[Unvisited]:
        """Takes over what the cache says of the unchanged subfolders, and returns the others."""
        assert self._cache is not None and self._objects is not None
        known = {item.name: item for item in cached.details.subfolders}
        wanted = (item.chosen(tracked=self._request.options.tracked) for item in known.values())
        ids = {entry.name: entry.id for entry in wanted if entry}
        missing = self._objects.missing(keys.TREE, ids.values())
        to_enter = []
        for folder in subfolders:
            item = known.get(paths.split(folder.path)[1])
            if (
                item is not None
                and ids.get(item.name) not in missing
                and self._cache.is_unchanged(folder.path)
                and (not item.forced if folder.tracked is None else item.entry == folder.tracked)
            ):
                state.subfolders.append(item)
                self._reused.add(folder.path)
            else:
                to_enter.append(folder)
        return to_enter

    def _finish_ready(self) -> None:
        while self._waiting and self._waiting[0].last_request <= self._reader.finished:
            self.finish(self._waiting.popleft())

    def finish(self, state: FolderState) -> None:
        state.skip_failed_files()
        if state.path in self._unread_indexes:
            state.index_stamp = stats.UNTRUSTED
        subfolders = sorted(state.finished_subfolders(), key=lambda item: item.name)
        entries = state.entries(subfolders, carry_over=self._request.is_copy)
        name = paths.split(state.path)[1]
        forced = _is_forced(subfolders, state.skipped)
        entry = plain = None
        plain_entries, wants_tracked = state.plain_entries(entries, subfolders), self._request.options.tracked
        if entries or state.keep_if_empty or state.is_tracked:
            forced = forced or not (entries or state.keep_if_empty)
            entry = self._tree(name, entries, is_wanted=wants_tracked or plain_entries is None)
        if plain_entries is not None and (plain_entries or state.keep_if_empty):
            plain = self._tree(name, plain_entries, is_wanted=not wants_tracked)
        self.keep(state.record(subfolders, entry.id if entry else None), state.cached)
        state.outcome = Subfolder(name, entry, forced, plain_entries is not None, plain)
        state.release()

    def _tree(self, name: bytes, entries: list[TreeEntry], *, is_wanted: bool) -> TreeEntry:
        entry, encoded = build_tree(name, entries)
        if is_wanted:
            self.add_tree(entry.id, encoded)
        return entry

    def add_tree(self, id: bytes, encoded: bytes) -> None:
        (self._ingest or self._memory).add_tree(id, encoded)

    def keep(self, record: FolderRecord, earlier: FolderRecord | None) -> None:
        self._note(record.notes())
        if self._cache is not None:
            self._cache.confirm(record, earlier)

    def keep_encoded(self, value: bytes) -> None:
        """As `keep`, for a folder that had no record. Most need no decoding."""
        if value[0] and (record := decode_record(value, with_names=False)):
            self._note(record.notes())
        if self._cache is not None:
            self._cache.confirm_encoded(value)

    def _note(self, found: FolderNotes) -> None:
        folder = found.path
        if found.rules != NO_FOLDER_RULES:
            self._folder_rules[folder] = found.rules
        self._private.update(found.private)
        for item in found.skipped:
            if item.recorded_anyway or (item.in_index and self._request.options.tracked):
                continue
            if item.in_index and item.is_folder:
                self._unwanted.add(paths.join(folder, item.name))
            if item.reason is not SkipReason.IGNORED or self._request.list_ignored:
                path = paths.join(folder, item.name)
                self._skipped.append(SkippedOnDisk(path, item.reason, item.detail, item.is_folder))

    def _forget_what_is_in(self, folders: set[bytes]) -> None:
        self._skipped = [item for item in self._skipped if folders.isdisjoint(paths.parents(item.path))]
        for by_path in (self._folder_rules, self._private):
            for path in [path for path in by_path if paths.is_within(path, folders)]:
                del by_path[path]


def _has_stamp(record: FolderRecord | None, index_stamp: bytes) -> bool:
    return record is not None and record.details.index_stamp == index_stamp != stats.UNTRUSTED


def _is_forced(subfolders: list[Subfolder], skipped: list[SkippedName]) -> bool:
    return any(item.forced for item in subfolders) or any(item.recorded_anyway for item in skipped)
