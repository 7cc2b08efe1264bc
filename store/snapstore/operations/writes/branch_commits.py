"""Plans the commit that a branch gets in one repository. All new objects stay in a scratch repository."""

from collections.abc import Callable, Collection, Iterator

from msgspec import Struct

from snapstore.folder.ignore.rules import RuleBook
from snapstore.git import three_way
from snapstore.git.scratch import SUBMODULE_MODE, Entries, GitEntry, revisions
from snapstore.git.three_way import CONFLICT
from snapstore.history.git_work import BranchMove
from snapstore.objects import paths
from snapstore.operations.writes.hazards import Hazard
from snapstore.operations.writes.run_in_git import RunInGit


class BranchCommit(Struct):
    """Its paths start at the top of the work tree, except those of the hazards."""

    view: RunInGit
    head: bytes
    """The run's last commit, without the working form of any filtered file."""
    accept: Collection[str]
    entries: Entries = {}
    """What the run left uncommitted."""
    hazards: list[Hazard] = []
    committed_edits: list[bytes] = []
    """The files in which the run has committed uncommitted edits of the user's."""
    in_other_repositories: set[bytes] = set()
    """The submodules with changed files of which the project has no repository."""

    def add_files(self, changed: Collection[bytes], rules: RuleBook) -> Entries:
        """The run's files in stored form, at each path where they may differ from `head`."""
        view, source = self.view, self.view.source
        committed = view.scratch.changes(view.work.start, self.head)
        states = view.states(view.result, {*changed, *committed})
        in_head = view.scratch.entries(
            self.head, {*states, *(above for p in states for above in paths.parents(p))}
        )
        submodules = {path for path, entry in in_head.items() if entry and entry.mode == SUBMODULE_MODE}
        for path, state in list(states.items()):
            inside = source.in_project(path) or b""
            if submodule := next((above for above in paths.parents(path) if above in submodules), None):
                self.in_other_repositories.add(submodule)
            # A file that a workspace lacks on purpose has not been deleted.
            is_withheld = state is None and not view.given.state(inside) and path not in changed
            is_withheld = is_withheld and bool(source.is_sparse or rules.ignoring_pattern(inside, False))
            if submodule or path in submodules or is_withheld:
                del states[path]
        # After `git rm --cached` and a new ignore rule, the file is still there, but `git add` leaves it out.
        removed = [path for path, (_, new) in committed.items() if new is None and states.get(path)]
        for path in view.ignored_by_result(removed):
            del states[path]
        return view.stored(view.result, states, self.head)

    def leave_out_users_edits(self, files: Entries, moved_to: Callable[[bytes], bytes | None]) -> None:
        """Sets `entries`. A path that `files` lacks stays as `head` has it."""
        view, scratch = self.view, self.view.scratch
        committed = scratch.changes(view.work.start, self.head)
        wanted = {path for path in (*files, *committed) if view.source.in_project(path) is not None}
        at_start, in_head = (scratch.entries(commit, wanted) for commit in (view.work.start, self.head))
        files = in_head | files
        # Outside the workspace and in submodules, the run saw what was committed.
        seen = {
            p for p in wanted if not any(e and e.mode == SUBMODULE_MODE for e in (at_start[p], in_head[p]))
        }
        users = view.users_versions(seen)
        edited = {path: path for path in seen if users[path] != at_start[path]}
        gone: Entries = {path: users[path] for path in edited if files[path] is None and users[path]}
        # `moved_to` knows only the run's files. A stash or another branch can have moves of its own.
        renamed = scratch.renames(gone, {p: files[p] for p in seen if files[p] and not at_start[p]})
        for path in gone:
            arrival = found if (found := moved_to(path)) in seen else renamed.get(path)
            if arrival and arrival not in edited:
                edited[arrival] = path
        three_way.texts_of(
            scratch, (side[path] for side in (at_start, users, in_head, files) for path in edited)
        )
        for path, origin in sorted(edited.items()):
            sides = at_start[origin], users[origin], in_head[path]
            is_committed = (
                path in committed and sides[1] is not None and three_way.shares_edit(scratch, *sides)
            )
            self.committed_edits += [path] * (
                is_committed or (path in committed and sides[1] is sides[2] is None)
            )
            own = self._own_version(*sides, files[path], is_moved=path != origin)
            if own != CONFLICT:
                files[path] = own
            elif not (is_committed and users[origin] != CONFLICT):
                self._note_mixed(path)
        self.entries |= {path: entry for path, entry in files.items() if entry != in_head[path]}
        for path in self._with_markers(at_start):
            self._add_hazard(Hazard("conflict_markers", path, "the run left conflict markers in it"))

    def name_edits_in_history(self) -> None:
        """An edit of the user's that the run committed, and then took out, is still in the history."""
        view, scratch = self.view, self.view.scratch
        known = {*view.source.tips, view.work.start} - {b""}
        own = scratch.git("rev-list", "--stdin", input=revisions(filter(None, [self.head]), known))
        versions = {
            (path, entry)
            for _, path, entry in scratch.written_by(own)
            if entry and entry.mode != SUBMODULE_MODE and view.source.in_project(path) is not None
        }
        wanted = {path for path, _ in versions}
        at_start, in_head = (scratch.entries(commit, wanted) for commit in (view.work.start, self.head))
        versions = {(path, entry) for path, entry in versions if entry != in_head[path]}
        users = view.users_versions({path for path, _ in versions})
        sides = [(p, (at_start[p], users[p], entry)) for p, entry in versions if users[p] != at_start[p]]
        three_way.texts_of(scratch, (side for _, three in sides for side in three))
        found = {path for path, three in sides if three_way.shares_edit(scratch, *three)}
        self.committed_edits += found - {*self.committed_edits}

    def _own_version(
        self,
        start: GitEntry | None,
        users: GitEntry | None,
        head: GitEntry | None,
        left: GitEntry | None,
        *,
        is_moved: bool,
    ) -> GitEntry | None:
        """What the run `left` of a file, without those edits from `start` to `users` that `head` lacks."""
        scratch, work = self.view.scratch, self.view.work
        if left is None and users is None and head is not None:
            # The user has deleted it, and the run has not committed that.
            return head
        if left in (head, None) or users is None:
            return left
        head = start if is_moved and head is None else head
        if (work.has_left or work.stashes) and not three_way.shares_edit(scratch, start, users, left):
            return left
        return three_way.merged(scratch, three_way.merged(scratch, start, head, users), left, head)

    def _with_markers(self, at_start: Entries) -> Iterator[bytes]:
        def has_markers(entry: GitEntry | None) -> bool:
            text = b"".join([b"\n", *(three_way.texts_of(self.view.scratch, [entry]) or ())])
            return b"\n<<<<<<< " in text and b"\n>>>>>>> " in text

        three_way.texts_of(self.view.scratch, self.entries.values())
        return (
            p for p, entry in self.entries.items() if has_markers(entry) and not has_markers(at_start.get(p))
        )

    def point_to(self, submodule: bytes, commit: bytes | None, began_at: bytes) -> None:
        """`began_at` is where the user had that submodule. None removes it."""
        scratch = self.view.scratch
        recorded, at_start = (
            scratch.entries(each, [submodule])[submodule] for each in (self.head, self.view.work.start)
        )
        if recorded is not None and recorded.mode == SUBMODULE_MODE and recorded.id != commit:
            self.entries[submodule] = GitEntry(SUBMODULE_MODE, commit) if commit else None
            if commit and recorded == at_start and recorded.id != began_at:
                self._note_mixed(submodule)

    def commit(self, earlier: BranchMove | None, message: str) -> bytes:
        """`earlier` is the last delivery that the branch has. The new commit goes on from it where it can."""
        scratch, parents = self.view.scratch, [self.head]
        if earlier and earlier.own != earlier.below and not scratch.is_ancestor(earlier.own, self.head):
            if earlier.below == self.head:
                parents = [earlier.own]
            elif scratch.is_ancestor(earlier.below, self.head):
                parents = [earlier.own, self.head]
        if parents == [self.head] and not self.entries:
            return self.head
        tree = scratch.tree(self.head, self.entries)
        is_same = parents == [earlier and earlier.own] and scratch.tree(parents[0], {}) == tree
        return parents[0] if is_same else scratch.commit(tree, parents, message)

    def _note_mixed(self, path: bytes) -> None:
        detail = f"the run's changes cannot be separated from {self.view.uncommitted}"
        self._add_hazard(Hazard("includes_uncommitted", path, detail))

    def _add_hazard(self, hazard: Hazard) -> None:
        if hazard.reason not in self.accept:
            self.hazards.append(hazard._replace(path=self.view.source.in_project(hazard.path) or hazard.path))


def stashed_files(view: RunInGit, stash: bytes) -> tuple[bytes, Entries]:
    """The commit that a stash was made on, and its files. A third parent holds the untracked ones."""
    scratch, known = view.scratch, view.source.tips
    base, _, *untracked = [*scratch.git("rev-parse", stash + b"^@").split(), b"", b""][:3]
    added: Entries = {path: new for path, (_, new) in scratch.changes(b"", untracked[0]).items()}
    whole, _ = view.forms.cleaned_history(scratch.commit(scratch.tree(stash, added), [base], "stash"), known)
    below, _ = view.forms.cleaned_history(base, known)
    return base, {path: new for path, (_, new) in scratch.changes(below, whole).items()}
