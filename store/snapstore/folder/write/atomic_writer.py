"""Carries out a journal's steps in the user's folder, so that each file is replaced at once.

Every new file is written under a temporary name and flushed before the first one moves. Each path is
checked just before its move, and what the move displaced is checked again. So a temporary name ending
in `.new` holds only our content, and one ending in `.old` may hold the user's.
"""

import errno
import os
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from snapstore import pause, platforms
from snapstore.compare.edits import Edit, State, is_folder
from snapstore.errors import MachineError, from_os_error
from snapstore.folder import kernels, temporary_names
from snapstore.folder.roots import closing_fd
from snapstore.folder.scan.file_reader import VANISHED, FileReader
from snapstore.folder.write import bulk_writer, extended_attributes
from snapstore.folder.write.folder_target import FolderTarget, observe
from snapstore.objects import paths
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ids import short_digest
from snapstore.objects.trees import BLOB_KINDS, REGULAR_KINDS, Kind
from snapstore.work import Work

_MOST_SINGLE_FLUSHES = 100
_IN_THE_WAY = frozenset({errno.EEXIST, errno.ENOTEMPTY, *VANISHED})


class ChangedMeanwhile(Exception):
    """Someone changed `path` between the plan and the move. Their change is in place."""

    def __init__(self, path: bytes) -> None:
        self.path = path


class AtomicWriter:
    def __init__(self, root: bytes, root_fd: int, token: str, blobs: BlobReader, work: Work) -> None:
        """`token` is the journal's, and marks the temporary files as this write's."""
        self._root = root
        self._root_fd = root_fd
        self._blobs = blobs
        self._work = work
        self._reader = FileReader(root_fd, None, Work())
        self._prefix = temporary_names.PREFIX + f"{token}-".encode()
        self.changed_paths: set[bytes] = set()
        """The paths that were changed, or being changed at a failure. A rollback touches no others."""

    def carry_out(self, steps: list[Edit], target: FolderTarget) -> None:
        """`steps` were planned against `target`. After any failure, `clear_temporaries` must follow."""
        prepared_in = {
            step.path: target.nearest_folder(step.path) for step in steps if _has_content(step.new)
        }
        flush_each = len(steps) <= _MOST_SINGLE_FLUSHES
        self._work.begin("writing", len(prepared_in))
        for step in steps:
            bulk_writer.check_writable_name(step.path, paths.split(step.path)[1])
            if step.path in prepared_in:
                with self._in_folder(prepared_in[step.path], step.path) as folder:
                    self._write_temporary(folder, step, flush=flush_each)
                    pause.point("write.staged")
                self._work.advance(files=1)
        if not flush_each:
            platforms.flush_file_system(self._root_fd)
        pause.point("write.all_staged")

        # Removals go first, children before parents: where case is folded, `Foo` must make way for `foo`.
        for step in reversed(steps):
            if step.old is not None and not (_has_content(step.old) and _has_content(step.new)):
                with self._moving(step) as folder:
                    self._remove(folder, step)
        for step in steps:
            if step.new is not None:
                with self._moving(step) as folder:
                    self._put_in_place(folder, step, prepared_in.get(step.path))
        self._flush_folders(steps, flush_each)
        pause.point("write.all_moved")

    def clear_temporaries(self, steps: list[Edit]) -> None:
        """Removes what the journal's `steps` left behind, but puts back anything that is the user's."""
        by_old_name = {self._temporary(step, b".old"): step for step in steps}
        folders = {folder for step in steps for folder in paths.parents(step.path)}
        for path in folders | {b""}:
            with ExitStack() as stack:
                try:
                    folder = stack.enter_context(kernels.folder_below(self._root_fd, path))
                except OSError as error:
                    if error.errno in VANISHED:
                        continue
                    raise
                for name in map(os.fsencode, os.listdir(folder)):
                    if name in by_old_name:
                        step = by_old_name[name]
                        self._dispose(folder, path, step, keep=not self._is_ours(path, name, step))
                    elif name.startswith(self._prefix) and name.endswith(b".new"):
                        os.unlink(name, dir_fd=folder)

    def _temporary(self, step: Edit, suffix: bytes) -> bytes:
        return self._prefix + short_digest(step.path)[:8].hex().encode() + suffix

    def _write_temporary(self, folder: int, step: Edit, *, flush: bool) -> None:
        new, name = step.new, self._temporary(step, b".new")
        assert new is not None
        if new.kind is Kind.SYMLINK:
            os.symlink(self._blobs.read(new.id), name, dir_fd=folder)
            return
        default = 0o777 if new.kind is Kind.EXECUTABLE else 0o666
        mode = default if new.permissions is None else 0o600
        with closing_fd(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)) as fd:
            bulk_writer.write_blob(self._blobs, new.id, fd, self._work)
            if _has_content(step.old):
                # Only root may give a file away; for anyone else it is theirs already, or becomes so.
                with suppress(OSError):
                    replaced = os.lstat(paths.split(step.path)[1], dir_fd=folder)
                    os.fchown(fd, replaced.st_uid, replaced.st_gid)
            if step.old is not None and step.old.kind in REGULAR_KINDS:
                with suppress(FileNotFoundError):
                    extended_attributes.copy(folder, paths.split(step.path)[1], fd)
            if new.permissions is not None and os.fstat(fd).st_mode & 0o7777 != new.permissions:
                os.fchmod(fd, new.permissions)
            if flush:
                platforms.flush(fd)

    def _remove(self, folder: int, step: Edit) -> None:
        name = paths.split(step.path)[1]
        if is_folder(step.old):
            try:
                os.rmdir(name, dir_fd=folder)
            except OSError as error:
                # A file that the user has just put there keeps the folder.
                if step.new is not None or error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT):
                    raise
                self.changed_paths.discard(step.path)
            return
        self._check_unchanged(step)
        os.rename(name, self._temporary(step, b".old"), src_dir_fd=folder, dst_dir_fd=folder)
        self._check_displaced(folder, step)

    def _put_in_place(self, folder: int, step: Edit, prepared_in: bytes | None) -> None:
        name, prepared = paths.split(step.path)[1], self._temporary(step, b".new")
        assert step.new is not None
        if prepared_in is None:
            with self._creating(folder, step.path):
                os.mkdir(name, 0o777 if step.new.permissions is None else 0o700, dir_fd=folder)
                if step.new.permissions is not None:
                    with kernels.folder_below(self._root_fd, step.path) as made:
                        os.fchmod(made, step.new.permissions)
        elif not _has_content(step.old):
            with (
                kernels.folder_below(self._root_fd, prepared_in) as source,
                self._creating(folder, step.path),
            ):
                platforms.rename_new(source, prepared, folder, name)
        else:
            swapped = self._temporary(step, b".old")
            os.rename(prepared, swapped, src_dir_fd=folder, dst_dir_fd=folder)
            self._check_unchanged(step)
            if platforms.exchange(folder, swapped, name):
                self._check_displaced(folder, step)
            else:
                # The race that remains without an exchange: a save since the check just above is lost.
                os.rename(swapped, name, src_dir_fd=folder, dst_dir_fd=folder)

    def _check_unchanged(self, step: Edit) -> None:
        if observe(self._reader, step.path) != step.old:
            raise ChangedMeanwhile(step.path)
        pause.point("write.checked")

    def _check_displaced(self, folder: int, step: Edit) -> None:
        # The race that remains: a process that holds the old file open and writes to it after this check.
        pause.point("write.displaced")
        folder_path = paths.split(step.path)[0]
        displaced = observe(self._reader, paths.join(folder_path, self._temporary(step, b".old")))
        self._dispose(folder, folder_path, step, keep=displaced != step.old)
        if displaced != step.old:
            raise ChangedMeanwhile(step.path)

    def _is_ours(self, folder_path: bytes, name: bytes, step: Edit) -> bool:
        """Whether that file has content that the store holds for this step."""
        found = observe(self._reader, paths.join(folder_path, name))
        known = [state.id for state in (step.old, step.new) if state and _has_content(state)]
        return found is not None and found.id in known

    def _dispose(self, folder: int, folder_path: bytes, step: Edit, *, keep: bool) -> None:
        """Deletes a displaced file or, with `keep`, puts it back."""
        name, displaced = paths.split(step.path)[1], self._temporary(step, b".old")
        if not keep:
            os.unlink(displaced, dir_fd=folder)
        elif not self._is_ours(folder_path, name, step):
            try:
                platforms.rename_new(folder, displaced, folder, name)
            except FileExistsError:
                # The user has saved twice. The later save keeps the name, and the earlier stays beside it.
                saved = name[:200] + b".saved-" + os.urandom(4).hex().encode()
                platforms.rename_new(folder, displaced, folder, saved)
        elif platforms.exchange(folder, displaced, name):
            self._dispose(folder, folder_path, step, keep=not self._is_ours(folder_path, displaced, step))
        else:
            os.rename(displaced, name, src_dir_fd=folder, dst_dir_fd=folder)

    def _flush_folders(self, steps: list[Edit], flush_each: bool) -> None:
        if not flush_each:
            platforms.flush_file_system(self._root_fd)
            return
        gone = {step.path for step in steps if not is_folder(step.new)}
        for path in {paths.split(step.path)[0] for step in steps} - gone:
            with self._in_folder(path, path) as folder:
                platforms.flush(folder)

    @contextmanager
    def _moving(self, step: Edit) -> Iterator[int]:
        # Noted beforehand, since Ctrl-C may come between a system call and the next line.
        is_first_move = step.path not in self.changed_paths
        self.changed_paths.add(step.path)
        try:
            with self._in_folder(paths.split(step.path)[0], step.path) as folder:
                yield folder
        except ChangedMeanwhile:
            if is_first_move:
                self.changed_paths.discard(step.path)
            raise
        pause.point("write.moved")

    @contextmanager
    def _in_folder(self, folder_path: bytes, path: bytes) -> Iterator[int]:
        try:
            with kernels.folder_below(self._root_fd, folder_path) as folder:
                yield folder
        except OSError as error:
            if error.errno in _IN_THE_WAY:
                raise ChangedMeanwhile(path) from error
            raise self._cannot_write(error, folder_path, path) from error

    @contextmanager
    def _creating(self, folder: int, path: bytes) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if bulk_writer.is_refused_name(error, folder, paths.split(path)[1]):
                raise bulk_writer.cannot_hold(self._root, path, bulk_writer.REFUSED_NAME) from error
            raise

    def _cannot_write(self, error: OSError, folder_path: bytes, path: bytes) -> MachineError:
        failure = from_os_error(error, "cannot write", os.path.join(self._root, path))
        folder = os.fsdecode(os.path.join(self._root, folder_path)).rstrip("/")
        if error.errno != errno.EACCES or os.access(folder, os.W_OK):
            return failure
        cause = f"the folder {folder} is not writable ({error.strerror})"
        hint = f"`chmod u+w {shlex.quote(folder)}` allows it, if it is yours"
        return MachineError(failure.kind, f"cannot write {paths.printable(path)}: {cause}", hint)


def _has_content(state: State | None) -> bool:
    return state is not None and state.kind in BLOB_KINDS
