"""Any series of edits on both sides, copy-outs, applies and undos loses none of the user's bytes."""

import itertools
import shutil
from contextlib import ExitStack, suppress

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from snapstore import ConflictError, InputError
from support.files import EMPTY_FOLDER, Executable, Link, read, scratch, write

paths = st.sampled_from(["a", "b", "a/x", "a/y", "a/x/deep", "b/x", "text", "text", "text"])
actions = st.sampled_from(["line", "line", "line", "remove", "folder", "link", "chmod"])
BASE = {"a/x": "base\n", "b": "base\n", "text": "".join(f"base {n}\n" for n in range(12)), "anchor": ""}


def exact(root):
    return read(root), {path: path.lstat().st_mode for path in root.rglob("*")}


def user_lines(root):
    contents = (value.content if isinstance(value, Executable) else value for value in read(root).values())
    lines = (line for content in contents if isinstance(content, bytes) for line in content.splitlines())
    return {line for line in lines if line.startswith(b"user")}


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        top, store = self.stack.enter_context(scratch())
        self.host = write(top / "host", BASE)
        self.run = store.project(self.host).copy_in()
        self.run.copy_out()
        self.numbers = itertools.count()
        self.must_survive = set()
        self.before_applies = []
        """For each apply, the host before it; None once the user has edited since."""

    def teardown(self):
        self.stack.close()

    def edit(self, root, who, name, action, position):
        path = root / name
        with suppress(OSError):
            if action == "line" and not path.is_symlink():
                lines = path.read_text().splitlines(keepends=True) if path.is_file() else []
                lines.insert(position, f"{who} {next(self.numbers)}\n")
                write(root, {name: "".join(lines)})
            elif action == "remove":
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            elif action == "chmod" and path.is_file():
                path.chmod(0o640 if path.stat().st_mode & 0o100 else 0o700)
            elif action in ("folder", "link"):
                write(root, {name: EMPTY_FOLDER if action == "folder" else Link("nowhere/x")})

    @rule(name=paths, action=actions, position=st.integers(0, 12))
    def user_edits(self, name, action, position):
        self.edit(self.host, "user", name, action, position)
        self.must_survive = user_lines(self.host)
        self.before_applies = [None] * len(self.before_applies)

    @rule(
        edits=st.lists(st.tuples(paths, actions, st.integers(0, 12)), min_size=1, max_size=3),
        out=st.booleans(),
    )
    def run_edits(self, edits, out):
        for edit in edits:
            self.edit(self.run.workspace, "run", *edit)
        if out:
            self.run.copy_out()

    @rule()
    def copy_out(self):
        self.run.copy_out()

    @rule(
        only=st.lists(paths, max_size=1),
        merge=st.booleans(),
        on_conflict=st.sampled_from(["fail", "skip", "markers"]),
    )
    def apply(self, only, merge, on_conflict):
        before, base = exact(self.host), self.run.base
        try:
            outcome = self.run.apply(only, merge=merge, on_conflict=on_conflict)
        except (ConflictError, InputError):
            assert (exact(self.host), self.run.base) == (before, base)
            return
        if (exact(self.host), self.run.base) != (before, base):
            self.before_applies.append(before)
        if not (only or outcome.conflicts or outcome.skipped):
            assert self.run.base == self.run.result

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

    @invariant()
    def no_line_of_the_users_is_lost(self):
        assert self.must_survive <= user_lines(self.host)
        assert not list(self.host.rglob(".snap-*"))


TestMachine = Machine.TestCase
TestMachine.settings = settings(stateful_step_count=25)
