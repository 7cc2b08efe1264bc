"""A run's result as one of the user's repositories sees it: in stored form, beside the user's commit."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress

from snapstore.compare.edits import State
from snapstore.compare.renames import move_finder
from snapstore.compare.tree_target import TreeTarget
from snapstore.folder.ignore import git_index, repositories
from snapstore.folder.ignore.rules import GITIGNORE
from snapstore.git import scratch, three_way
from snapstore.git.command import GitError
from snapstore.git.scratch import Entries, GitEntry
from snapstore.git.source import Repository, read_repository
from snapstore.git.stored_forms import StoredForms, attribute_files
from snapstore.history.family import Result
from snapstore.history.git_work import GitWork
from snapstore.history.run_history import RunHistory
from snapstore.history.writes import Write
from snapstore.objects import paths
from snapstore.objects.blobs import BlobReader
from snapstore.objects.trees import REGULAR_KINDS
from snapstore.session import Session


def users_repository(project: bytes, folder: bytes) -> Repository | None:
    """The one at that folder of the project, or for the project itself, the one that it is part of."""
    top = os.path.join(project, folder) if folder else git_index.own_work_tree(project)
    return read_repository(project, folder, top) if top and repositories.is_work_tree(top) else None


def by_repository(changed: Iterable[bytes], folders: Collection[bytes]) -> dict[bytes, set[bytes]]:
    """Sorts paths of the project by the innermost of `folders` that holds each."""
    groups: dict[bytes, set[bytes]] = {}
    for path in changed:
        groups.setdefault(next((f for f in paths.parents(path) if f in folders), b""), set()).add(path)
    return groups


class RunInGit:
    """Its paths start at the top of that repository's work tree."""

    def __init__(
        self,
        session: Session,
        run: RunHistory,
        result: Result,
        source: Repository,
        work: GitWork,
        stack: ExitStack,
    ) -> None:
        self._objects = objects = session.objects
        self.source, self.work, self.blobs = source, work, BlobReader(objects)
        self.scratch = stack.enter_context(scratch.borrowing(source.common_dir, source))
        self.forms = StoredForms(source, self.scratch, self.blobs)
        self._family, self._anchor = run.family, run.family.anchor(result)
        self.given = TreeTarget(objects.read_tree, objects.root(self._anchor.base or b""))
        """The project, when the run last took it in."""
        self.result = TreeTarget(objects.read_tree, objects.root(result.tree))
        self.uncommitted = "your uncommitted changes"
        """What messages call the difference between `given` and the user's commit."""
        if run.record.kind == "task":
            self.uncommitted = "your or earlier tasks' uncommitted changes"

    def states(self, tree: TreeTarget, wanted: Iterable[bytes]) -> dict[bytes, State | None]:
        inside = ((path, self.source.in_project(path)) for path in wanted)
        return {path: tree.state(own) for path, own in inside if own is not None}

    def attributes(self, tree: TreeTarget, of: Collection[bytes]) -> dict[bytes, bytes]:
        return self._contents(tree, attribute_files(of))

    def _contents(self, tree: TreeTarget, wanted: Iterable[bytes]) -> dict[bytes, bytes]:
        found = self.states(tree, wanted).items()
        return {
            path: self.blobs.read(state.id) for path, state in found if state and state.kind in REGULAR_KINDS
        }

    def ignored_by_result(self, wanted: Collection[bytes]) -> list[bytes]:
        """Those that the run's own `.gitignore` files match."""
        if not wanted:
            return []
        names = {paths.join(folder, GITIGNORE) for path in wanted for folder in (b"", *paths.parents(path))}
        with scratch.temporary_folder() as work_tree:
            scratch.write_files(work_tree, self._contents(self.result, names))
            # Git would take a colon at the start for a pattern's prefix.
            listed = b"".join(b"./%s\0" % path for path in wanted)
            command = ("check-ignore", "--no-index", "-z", "--stdin")
            found = self.scratch.git(*command, input=listed, work_tree=work_tree, may_find_nothing=True)
        return [path.removeprefix(b"./") for path in found.split(b"\0")[:-1]]

    def stored(self, tree: TreeTarget, states: Mapping[bytes, State | None], commit: bytes) -> Entries:
        return self.forms.of_files(states, commit, self.attributes(tree, states))

    def at_follow_ups(self, path: bytes) -> Iterator[tuple[GitEntry | None, GitEntry | None]]:
        """The file in HEAD and in the workspace, for each follow-up that began on a commit of the run's."""
        for result in (each for each in self._family.lineage(self._anchor) if each.origin == "rebase"):
            work = next((each for each in result.git if each.folder == self.work.folder), None)
            if work is None or work.head == work.start:
                continue
            # An older pack can need a commit that the user has since replaced and pruned.
            with suppress(GitError):
                if not self.scratch.look_up([work.head]):
                    self.scratch.add_stored_pack(self.blobs, work.pack)
                tree = TreeTarget(self._objects.read_tree, self._objects.root(result.tree))
                given = self.stored(tree, self.states(tree, [path]), work.head)
                yield self.scratch.entries(work.head, [path])[path], given[path]

    def users_versions(self, wanted: Collection[bytes]) -> Entries:
        """The files as the user had them, with uncommitted edits, but without the run's own applied work."""
        start = self.work.start
        committed = self.scratch.entries(start, wanted)
        versions = self.stored(self.given, self.states(self.given, wanted), start)
        # Whoever commits a file after an apply commits the earlier applies with it.
        settled: set[bytes] = set()
        for write in self._family.applies_before(self._anchor):
            edited = {
                self.source.in_project(path): path
                for path in wanted
                if versions[path] != committed[path] and path not in settled
            }
            edits = {edited[edit.path]: edit for edit in write.received if edit.path in edited}
            before = self.stored(self.given, {path: edit.old for path, edit in edits.items()}, start)
            after = self.stored(self.given, {path: edit.new for path, edit in edits.items()}, start)
            for path in edits:
                is_committed = (
                    three_way.merged(self.scratch, before[path], committed[path], after[path])
                    == committed[path]
                )
                # A commit that also changed the lines beside the applied ones does not merge with them.
                is_committed = is_committed or three_way.change_other_lines(
                    self.scratch, (before[path], after[path]), (committed[path], versions[path])
                )
                if is_committed:
                    settled.add(path)
                else:
                    versions[path] = three_way.merged(self.scratch, after[path], versions[path], before[path])
            versions |= self._untracked_before_move(
                write, {p for p in wanted if not (committed[p] or versions[p])}
            )
        return versions

    def _untracked_before_move(self, write: Write, absent: Collection[bytes]) -> Entries:
        """The files that this apply moved, and that the user has committed under neither name."""
        inside = {self.source.in_project(path): path for path in absent}
        moved_to = move_finder(write.received, self.blobs)
        origins = {
            inside[edit.path]: edit.old
            for edit in write.received
            if edit.path in inside and edit.new is None and (moved_to(edit.path) or b"") in inside
        }
        return self.stored(self.given, origins, self.work.start)
