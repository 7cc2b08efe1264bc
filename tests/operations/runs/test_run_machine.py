"""No series of steps in the life of a run loses a line that the user or the agent wrote.

Every line is written once and is unique. The user's lines stay in the project. The agent's are delivered,
staged, still in the sandbox, or named as skipped. Only a removal or a discard by its owner frees a line.
"""

import itertools
import shutil
from contextlib import ExitStack, suppress

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from snapstore import ConflictError, InputError, TaskBoard, pause
from support.files import EMPTY_FOLDER, Executable, Link, read, scratch, write

pytestmark = pytest.mark.slow

paths = st.sampled_from(["a", "b", "a/x", "a/y", "a/x/deep", "b/x", "text", "text", "text"])
actions = st.sampled_from(["line", "line", "line", "line", "drop line", "remove", "folder", "link", "chmod"])
edit_lists = st.lists(st.tuples(paths, actions, st.integers(0, 12)), min_size=1, max_size=3)
BASE = {
    "a/x": "base x\n",
    "b": "base b\n",
    "text": "".join(f"base {n}\n" for n in range(12)),
    ".gitignore": "/build/\n",
}


def exact(root):
    return read(root), {path: path.lstat().st_mode for path in root.rglob("*")}


def written_lines(content):
    return {line for line in content.splitlines() if line.startswith((b"user", b"agent"))}


def lines_in(path):
    if not path.is_dir():
        return written_lines(path.read_bytes()) if path.is_file() else set()
    contents = (value.content if isinstance(value, Executable) else value for value in read(path).values())
    return written_lines(b"\n".join(content for content in contents if isinstance(content, bytes)))


def has_sandbox(machine):
    return machine.run.info().has_sandbox


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        self.top, self.store = self.stack.enter_context(scratch())
        self.host = write(self.top / "host", BASE)
        self.project = self.store.project(self.host)
        self.board = TaskBoard(self.project)
        self.numbers = itertools.count()
        self.owed = set()
        """The lines that must still be somewhere."""
        self.removed = set()
        """The lines that someone has removed on purpose, and which an apply may therefore remove too."""
        self.abandoned = set()
        """The user's own lines that the user has removed, and which nothing may bring back."""
        self.from_elsewhere = set()
        self.replaced = set()
        """Lines of results from elsewhere that a later copy-out has replaced."""
        self.old_handles = []
        self.start_run()

    def teardown(self):
        pause.hook = None
        self.stack.close()

    def start_run(self):
        self.run = self.project.copy_in(name="job")
        self.before_applies = []
        """For each apply of the run, the project before it; None once anything else has changed it."""

    def edit(self, root, who, name, action, position):
        path, before = root / name, lines_in(root)
        with suppress(OSError):
            if action in ("line", "drop line") and not path.is_symlink():
                lines = path.read_text().splitlines(keepends=True) if path.is_file() else []
                if action == "line":
                    lines.insert(position, f"{who} {next(self.numbers)}\n")
                elif own := [line for line in lines if line.startswith(who)]:
                    lines.remove(own[-1])
                write(root, {name: "".join(lines)})
            elif action == "remove":
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            elif action == "chmod" and path.is_file():
                path.chmod(0o640 if path.stat().st_mode & 0o100 else 0o700)
            elif action in ("folder", "link"):
                write(root, {name: EMPTY_FOLDER if action == "folder" else Link("nowhere/x")})
        added, removed = lines_in(root) - before, before - lines_in(root)
        self.owed = self.owed - removed | added
        self.removed |= removed
        return added, removed

    def project_has_changed(self):
        self.before_applies = [None] * len(self.before_applies)

    def staged_lines(self, run):
        if run.result is None:
            return set()
        files = (c.path for c in run.diff() if c.new is not None and c.new.kind != "directory")
        return written_lines(b"\n".join(b"".join(self.project.cat(f"{run.result}:{path}")) for path in files))

    def lines_of(self, tree):
        files = (entry.path for entry in self.project.ls(tree, recursive=True) if entry.kind != "directory")
        return written_lines(b"\n".join(b"".join(self.project.cat(f"{tree}:{path}")) for path in files))

    def task_runs(self):
        names = (info.name for info in self.project.runs(all=True) if info.name.startswith("tasks"))
        return [self.project.run(name) for name in names]

    def note_copy_out(self, copied, lines_by_path):
        for item in copied.skipped:
            if item.reason == "ignored":
                self.owed -= lines_by_path.get(item.path, set())

    def replace_result_from_elsewhere(self):
        self.replaced |= self.from_elsewhere
        self.owed -= self.replaced - lines_in(self.host)

    def checked_apply(self, run, only, **options):
        """Returns the outcome if anything was applied."""
        before, base = exact(self.host), run.base
        lines_before = lines_in(self.host)
        try:
            outcome = run.apply(only, **options)
        except (ConflictError, InputError):
            assert (exact(self.host), run.base) == (before, base)
            return None
        assert lines_before - self.removed <= lines_in(self.host), "an apply has reverted delivered work"
        if outcome.conflicts:
            # Between conflict markers, the run's side shows the lines that it started with.
            self.abandoned -= lines_in(self.host)
        if not (only or outcome.conflicts or outcome.skipped):
            assert run.base == run.result
        return outcome if (exact(self.host), run.base) != (before, base) else None

    @rule(name=paths, action=actions, position=st.integers(0, 12))
    def user_edits(self, name, action, position):
        _, removed = self.edit(self.host, "user", name, action, position)
        self.abandoned |= {line for line in removed if line.startswith(b"user")}
        self.project_has_changed()

    @precondition(has_sandbox)
    @rule(edits=edit_lists, out=st.booleans())
    def agent_edits(self, edits, out):
        for edit in edits:
            self.edit(self.run.workspace, "agent", *edit)
        if out:
            self.copy_out(second_handle=False)

    @precondition(has_sandbox)
    @rule(name=paths)
    def agent_edits_a_file_and_moves_it_into_an_ignored_folder(self, name):
        workspace = self.run.workspace
        self.edit(workspace, "agent", name, "line", 0)
        if (workspace / name).is_file():
            moved = lines_in(workspace / name)
            self.removed |= moved
            self.owed -= {line for line in moved if line.startswith(b"user")}
            (workspace / "build").mkdir(exist_ok=True)
            (workspace / name).rename(workspace / "build" / str(next(self.numbers)))

    @precondition(has_sandbox)
    @rule(second_handle=st.booleans())
    def copy_out(self, second_handle):
        run = self.project.run(self.run.name) if second_handle else self.run
        self.note_copy_out(run.copy_out(force=True), {"build": lines_in(run.workspace / "build")})
        self.replace_result_from_elsewhere()

    @precondition(has_sandbox)
    @rule()
    def a_second_handle_overtakes_a_copy_out(self):
        def overtake(point):
            if point == "out.scanned":
                pause.hook = None
                self.edit(self.run.workspace, "agent", f"new-{next(self.numbers)}", "line", 0)
                self.copy_out(second_handle=True)
                self.apply([], merge=True, on_conflict="skip")

        pause.hook = overtake
        self.copy_out(second_handle=False)

    @precondition(has_sandbox)
    @rule(edits=edit_lists)
    def a_result_comes_from_elsewhere(self, edits):
        folder = self.top / f"elsewhere-{next(self.numbers)}"
        self.project.checkout(self.run.base, folder)
        self.owed -= self.from_elsewhere - lines_in(self.host)
        for edit in edits:
            self.from_elsewhere |= self.edit(folder, "agent", *edit)[0]
        self.run.copy_out(folder)

    @rule(
        only=st.lists(paths, max_size=1),
        merge=st.booleans(),
        on_conflict=st.sampled_from(["fail", "skip", "markers"]),
    )
    def apply(self, only, merge, on_conflict):
        before, applies = exact(self.host), len(self.project.log())
        self.checked_apply(self.run, only, merge=merge, on_conflict=on_conflict)
        if len(self.project.log()) > applies:
            self.before_applies.append(before)

    @precondition(lambda self: self.before_applies)
    @rule(merge=st.booleans())
    def undo(self, merge):
        before = exact(self.host)
        try:
            self.run.undo(merge=merge)
        except ConflictError:
            assert self.before_applies[-1] is None and exact(self.host) == before
            return
        assert self.before_applies.pop() in (None, exact(self.host))
        self.after_undo()

    def after_undo(self):
        self.owed -= self.replaced - lines_in(self.host)
        # An undo may bring back what the apply removed, and the user may have removed another copy of it.
        self.abandoned -= lines_in(self.host)

    @precondition(has_sandbox)
    @rule(force=st.booleans())
    def stop(self, force):
        ignored, result = {"build": lines_in(self.run.workspace / "build")}, self.run.result
        try:
            copied = self.run.stop()
        except ConflictError as error:
            assert (error.kind, self.run.result, has_sandbox(self)) == ("two_results", result, True)
            return
        self.note_copy_out(copied, ignored)
        if copied.result != result:
            self.replaced |= self.from_elsewhere & lines_in(self.host)
        if force and has_sandbox(self):
            self.run.stop(force=True)

    @precondition(lambda self: self.run.state != "discarded")
    @rule(edits=edit_lists, release=st.booleans())
    def the_user_edits_and_continues_the_run(self, edits, release):
        if release and has_sandbox(self):
            self.stop(force=False)
        for edit in edits:
            self.user_edits(*edit)
        before, result = exact(self.host), self.run.result
        ignored = lines_in(self.run.workspace / "build") if has_sandbox(self) else set()
        try:
            self.project.copy_in(continue_run=self.run.name)
        except (ConflictError, InputError):
            is_continued = False
        else:
            is_continued = True
        assert exact(self.host) == before
        if self.run.result != result:
            self.replaced |= self.from_elsewhere & lines_in(self.host)
        if is_continued:
            self.owed -= ignored
            self.from_elsewhere = set()
            self.project_has_changed()
            self.copy_out(second_handle=False)
            assert not self.project.diff(self.run.base)
            self.check_none_of_the_users_work_is_staged()

    def check_none_of_the_users_work_is_staged(self):
        base, result = (self.lines_of(tree) for tree in (self.run.base, self.run.result))
        assert not {line for line in result - base if line.startswith(b"user")}
        assert base - result <= self.removed

    @precondition(lambda self: self.run.result is not None and self.run.state != "discarded")
    @rule(edits=edit_lists)
    def the_user_edits_and_goes_on_with_a_fork(self, edits):
        if has_sandbox(self):
            self.stop(force=True)
        if has_sandbox(self):
            return
        for edit in edits:
            self.user_edits(*edit)
        parent, staged = self.run, [(change.status, change.path, change.new) for change in self.run.diff()]
        self.run = self.project.copy_in(name=f"fork-{next(self.numbers)}", fork=parent.name)
        self.before_applies, self.from_elsewhere = [], set()
        parent.discard()
        self.copy_out(second_handle=False)
        assert [(change.status, change.path, change.new) for change in self.run.diff()] == staged

    @rule()
    def discard_and_start_again(self):
        self.run.discard()
        self.owed &= lines_in(self.host).union(*map(self.staged_lines, self.task_runs()))
        self.old_handles.append(self.run)
        self.from_elsewhere = set()
        self.start_run()

    @precondition(lambda self: self.old_handles)
    @rule(call=st.sampled_from(["discard", "release", "stop", "apply", "copy_out"]))
    def an_old_handle_is_used(self, call):
        before = self.run.info()
        with suppress(InputError):
            getattr(self.old_handles[-1], call)()
        assert self.run.info() == before

    @rule()
    def gc(self):
        self.store.gc()
        assert self.store.verify().ok

    @rule()
    def a_task_runs_on_a_new_scan(self):
        number = next(self.numbers)
        command = ["sh", "-c", f"echo agent {number} a >>notes; echo agent {number} b >>more-notes"]
        self.board.add([{"task_id": f"t{number}", "goal": "g", "command": command}])
        try:
            report = self.board.run(merge=True)
        except ConflictError:
            self.board.clear()
            return
        assert report.find(f"t{number}").status == "completed"
        self.owed |= {f"agent {number} {part}".encode() for part in "ab"}

    @precondition(lambda self: self.task_runs())
    @rule(only=st.sampled_from([[], ["notes"]]), undo=st.booleans())
    def the_work_of_tasks_is_applied_or_undone(self, only, undo):
        run = self.task_runs()[0]
        if undo:
            with suppress(ConflictError, InputError):
                run.undo(merge=True)
        else:
            self.checked_apply(run, only, merge=True)
        self.project_has_changed()

    @precondition(lambda self: self.task_runs())
    @rule(name=paths, undo=st.booleans(), action=actions)
    def the_user_edits_around_a_rebase(self, name, undo, action):
        """Too long a sequence to come up by chance."""
        self.the_work_of_tasks_is_applied_or_undone(["notes"], undo=False)
        self.user_edits(name, "line", 12)
        self.a_task_runs_on_a_new_scan()
        self.the_work_of_tasks_is_applied_or_undone([], undo)
        for each in ("drop line", action):
            self.user_edits(name, each, 0)
            self.the_work_of_tasks_is_applied_or_undone([], undo=False)

    @invariant()
    def no_line_is_lost(self):
        delivered = lines_in(self.host)
        assert {line for line in self.owed if line.startswith(b"user")} <= delivered
        assert not self.abandoned & delivered, "an edit that the user took back has returned"
        in_sandbox = lines_in(self.run.workspace) if has_sandbox(self) else set()
        staged = set().union(*map(self.staged_lines, [self.run, *self.task_runs()]))
        assert self.owed <= delivered | staged | in_sandbox
        assert not list(self.host.rglob(".snap-*"))


TestMachine = Machine.TestCase
TestMachine.settings = settings(stateful_step_count=30, max_examples=settings().max_examples * 6 // 10)
