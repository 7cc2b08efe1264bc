"""Whatever an agent and the user do with Git, no commit of the one and no line of the other is lost.

Every line is written once, and names its author and its slot: `user 7 a1`. So a tree is a set of lines,
and real Git says which of them a commit has. The slots are so far apart that each is a hunk of its own.
"""

import itertools
import subprocess
from collections import defaultdict
from contextlib import ExitStack, suppress
from copy import copy
from dataclasses import dataclass, field

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from snapstore import ConflictError, InputError, Run
from support import needs
from support.files import scratch, write
from support.processes import commit_all, git
from support.sampling import EXHAUSTIVE

pytestmark = pytest.mark.slow

AUTHORS = ("base", "user", "agent", "other")
BASE = {
    name: "".join(
        f"base 0 {name}{slot}\n" + "".join(f"gap {name}{slot} {n}\n" for n in range(4)) for slot in range(4)
    )
    for name in "abc"
}
DISTURBING = [
    "stash",
    "stash -u",
    "stash pop",
    "switch main",
    "switch fix",
    "switch topic",
    "switch -C upstream origin/main",
    "switch --detach HEAD~",
    "reset --hard",
    "reset --hard HEAD~",
    "reset --soft HEAD~",
    "reset HEAD~",
    "restore .",
    "restore .",
    "restore a",
    "clean -fd",
    "merge --no-edit fix",
    "merge --no-edit topic",
    "merge --no-edit origin/main",
    "merge --abort",
]
HARMLESS = ["switch -c fix", "switch --detach", "tag light", "tag -f -a -m note annotated"]
COMMITS = ["commit all", "commit all", "commit tracked", "commit a", "amend"]

files = st.sampled_from(["a", "a", "a", "b", "b", "c", "d/new", "notes"])
slots = st.integers(0, 3)
additions = st.tuples(st.just("add"), files, slots)
edits = st.tuples(st.sampled_from(["add", "add", "add", "drop"]), files, slots)
file_edits = st.tuples(st.sampled_from(["move", "delete"]), files, slots)
moves = st.sampled_from(
    [edits] * 5
    + [file_edits, st.sampled_from(HARMLESS)]
    + [st.sampled_from(COMMITS), st.sampled_from(DISTURBING)] * 3
).flatmap(lambda kind: kind)
turns = st.lists(moves, min_size=2, max_size=5)
users_moves = st.sampled_from(
    [edits] * 5
    + [file_edits]
    + [st.sampled_from(["commit all", "commit a", "pull", "pull", "fetch", "switch"])] * 3
).flatmap(lambda kind: kind)
users_turns = st.lists(users_moves, max_size=3)
picks = st.integers(0, 5)


def try_git(folder, *words):
    """Git often refuses a command that was drawn at random. None stands for that."""
    done = subprocess.run([needs.program("git"), *words], cwd=folder, capture_output=True, text=True)
    return done.stdout if done.returncode == 0 else None


def files_in(folder):
    paths = (path for top in folder.iterdir() if top.name != ".git" for path in (top, *top.rglob("*")))
    return {str(path.relative_to(folder)): path.read_text() for path in paths if path.is_file()}


def lines_in(folder):
    return {
        line for text in files_in(folder).values() for line in text.splitlines() if line.startswith(AUTHORS)
    }


def lines_at(folder, *revisions):
    """Each with the file that has it."""
    found = try_git(folder, "grep", "-E", "-e", f"^({'|'.join(AUTHORS)}) ", *revisions, "--") or ""
    return {row.split(":")[-1]: row.split(":")[-2] for row in found.splitlines()}


def by(author, lines):
    return {line for line in lines if line.startswith(author)}


def slot_of(line):
    return line.split()[2]


def refs_in(folder):
    rows = try_git(folder, "show-ref", "--head", "--dereference").splitlines()
    refs = {name.removesuffix("^{}"): id for id, name in map(str.split, rows)}
    if refs.pop("refs/stash", None):
        stashes = try_git(folder, "stash", "list", "--format=%H").split()
        refs |= {f"stash@{{{number}}}": id for number, id in enumerate(stashes)}
    return refs


def leads_to(folder, newer, older):
    return newer == older or try_git(folder, "merge-base", "--is-ancestor", older, newer) is not None


def reasons_of(error):
    return {conflict.reason for conflict in error.conflicts}


@dataclass
class Attempt:
    run: Run
    family: int
    is_live: bool
    """It started from the project's files, and not from a revision."""
    has_sandbox: bool = True
    is_plain: bool = True
    """No Git command has changed its files or its history, and the user has stayed on one branch."""
    refs: dict = field(default_factory=dict)
    """HEAD, and those that the agent has made or moved."""
    stashed: dict = field(default_factory=dict)
    stash_bases: dict = field(default_factory=dict)
    """The lines of each stash and the commit that it was made on, by its id."""
    left: set = field(default_factory=set)
    uncommitted: set = field(default_factory=set)
    """The lines that either its files or its HEAD have, but not both."""
    added: set = field(default_factory=set)
    removed: set = field(default_factory=set)
    slots: set = field(default_factory=set)
    """These three are about its edits, and not about what Git did to its files."""
    users_commit: set = field(default_factory=set)
    """The lines of the one that it has last taken in."""
    delivered: str | None = None


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        self.top, self.store = self.stack.enter_context(scratch())
        self.host, self.other = commit_all(write(self.top / "host", BASE)), self.top / "other"
        git("config", "maintenance.auto", "false", cwd=self.host)
        git("clone", "--quiet", "--bare", "host", "remote", cwd=self.top)
        git("remote", "add", "--fetch", "origin", "../remote", cwd=self.host)
        git("branch", "topic", cwd=self.host)
        self.project = self.store.project(self.host)
        self.numbers = itertools.count(1)
        self.attempts, self.writes = [], []
        self.is_apart = False
        """Each author keeps to slots of their own, so that few calls may be refused."""
        self.editors = defaultdict(set)
        """For each slot, who has edited it."""
        self.committed = set(lines_in(self.host))
        """The lines that any commit of the user's or of the remote has had."""
        self.ever_removed, self.dropped_by_user, self.ever_applied = set(), set(), set()

    def teardown(self):
        with self.stack:
            git("fsck", "--strict", cwd=self.host)

    def edit(self, root, author, editor, action, name, slot):
        """Returns the lines that came and went, and the slots that were touched."""
        if self.is_apart:
            name = name if name in BASE else f"{name}-{author}"
            slot = {"user": 2, "other": 3}.get(author, slot % 2)
            action = action if name not in BASE or action == "drop" else "add"
        path, before, number = root / name, lines_in(root), next(self.numbers)
        if not path.exists() and (root / f"{name}-moved").exists():
            path = root / f"{name}-moved"
        lines = path.read_text().splitlines() if path.exists() else []
        slot = f"{name}{slot}" if name in BASE else name
        place = lines.index(f"gap {slot} 0") if f"gap {slot} 0" in lines else len(lines)
        touched = {slot}
        if action in ("move", "delete"):
            touched = {f"{name}{n}" for n in range(4)} if name in BASE else touched
            if path.exists():
                path.rename(root / f"{name}-moved") if action == "move" else path.unlink()
        elif action == "add":
            lines.insert(place, f"{author} {number} {slot}")
        elif place and lines[place - 1].startswith(AUTHORS):
            del lines[place - 1]
        if action == "add" or (action == "drop" and path.exists()):
            write(path.parent, {path.name: "".join(f"{line}\n" for line in lines)})
        for each in touched:
            self.editors[each].add(editor)
        if name in BASE and not any(line.startswith("gap") for line in lines):
            # The file has been deleted, so its slots are one.
            for n in range(4):
                self.editors[f"{name}{n}"].add(editor)
        after = lines_in(root)
        self.ever_removed |= before - after
        return after - before, before - after, {slot} if action in ("add", "drop") else set()

    def commit(self, folder, move):
        if move in ("commit all", "amend"):
            try_git(folder, "add", "--all")
        options = {"amend": ["--amend"], "commit tracked": ["--all"], "commit a": ["a"]}.get(move, [])
        try_git(folder, "commit", "--message", f"commit {next(self.numbers)}", *options)

    def agent(self, attempt, turn):
        folder = attempt.run.workspace
        before = refs_in(folder)
        for move in turn:
            if isinstance(move, tuple):
                added, removed, touched = self.edit(folder, "agent", attempt.run.name, *move)
                attempt.added, attempt.removed = attempt.added | added, attempt.removed | removed
                attempt.slots = attempt.slots | touched
            elif move in COMMITS:
                if move == "amend" and leads_to(self.host, "HEAD", refs_in(folder)["HEAD"]):
                    attempt.is_plain = False
                self.commit(folder, move)
            else:
                try_git(folder, *move.split())
                attempt.is_plain &= move in HARMLESS
        self.observe(attempt, before)

    def observe(self, attempt, before):
        folder = attempt.run.workspace
        own = {"HEAD", *attempt.refs}
        attempt.refs = {
            name: id for name, id in refs_in(folder).items() if name in own or before.get(name) != id
        }
        for name, id in attempt.refs.items():
            if name.startswith("stash@") and id not in attempt.stashed:
                lines = {*lines_at(folder, id), *lines_at(folder, f"{id}^3")}
                attempt.stashed = attempt.stashed | {id: lines}
                attempt.stash_bases = attempt.stash_bases | {
                    id: try_git(folder, "rev-parse", f"{id}^").strip()
                }
        attempt.left = lines_in(folder)
        attempt.uncommitted = attempt.left ^ lines_at(folder, "HEAD").keys()

    def end_turn(self, attempt, keep):
        if keep:
            assert attempt.run.copy_out(allow_empty=True).complete
        else:
            assert attempt.run.stop(allow_empty=True).complete
        attempt.has_sandbox = keep

    def user(self, turn):
        for move in turn:
            if isinstance(move, tuple):
                self.dropped_by_user |= self.edit(self.host, "user", "user", *move)[1]
            elif move == "switch":
                is_on_main = try_git(self.host, "branch", "--show-current") == "main\n"
                try_git(self.host, "switch", "topic" if is_on_main else "main")
                for attempt in self.attempts:
                    attempt.is_plain = False
            elif move in ("pull", "fetch"):
                self.push_of_another()
                git("fetch", "--quiet", cwd=self.host)
                if move == "pull" and try_git(self.host, "merge", "--no-edit", "origin/main") is None:
                    try_git(self.host, "merge", "--abort")
            else:
                self.commit(self.host, move)
                self.committed |= lines_at(self.host, "HEAD").keys()

    def push_of_another(self):
        if not self.other.exists():
            identity = "-c", "user.name=Other", "-c", "user.email=other@example.com"
            git("clone", "--quiet", *identity, "remote", "other", cwd=self.top)
        number = next(self.numbers)
        self.committed |= self.edit(self.other, "other", "other", "add", "cbc"[number % 3], number % 4)[0]
        self.commit(self.other, "commit tracked")
        git("push", "--quiet", cwd=self.other)

    def pick(self, number):
        return self.attempts[number % len(self.attempts)]

    def must_succeed(self, attempt):
        """Refusing everything would lose nothing either."""
        name = attempt.run.name
        overlaps = any(name in editors and len(editors) > 1 for editors in self.editors.values())
        return attempt.is_plain and not overlaps

    def host_state(self, but=None):
        refs = {name: id for name, id in refs_in(self.host).items() if name != f"refs/heads/{but}"}
        return (
            files_in(self.host),
            refs,
            [(self.host / ".git" / name).read_bytes() for name in ("HEAD", "index")],
        )

    def check_work_is_back(self, attempt):
        folder = attempt.run.workspace
        refs = refs_in(folder)
        for name, id in attempt.refs.items():
            if not leads_to(folder, refs.get(name, "none"), id):
                assert any(leads_to(self.host, tip, id) for tip in ("main", "topic", "origin/main")), (
                    f"{name} has lost a commit"
                )
        assert attempt.added & attempt.left - self.ever_applied <= lines_in(folder)
        return refs

    @initialize(
        before=st.lists(additions, min_size=1, max_size=3),
        more=users_turns,
        turn=turns,
        keep=st.booleans(),
        apart=st.booleans(),
    )
    def first_run(self, before, more, turn, keep, apart=False):
        self.is_apart = apart
        self.user([*more, *before])
        self.start(None, turn, keep)

    @precondition(lambda self: len(self.attempts) < 2)
    @rule(source=st.sampled_from([None, "main"]), turn=turns, keep=st.booleans())
    def start(self, source, turn, keep):
        attempt = Attempt(self.project.copy_in(git=True, source=source), next(self.numbers), not source)
        attempt.users_commit = set(lines_at(attempt.run.workspace, "HEAD"))
        if source:
            assert lines_in(attempt.run.workspace) == lines_at(self.host, source).keys()
            assert try_git(attempt.run.workspace, "status", "--porcelain") == ""
        self.attempts.append(attempt)
        self.agent(attempt, turn)
        self.end_turn(attempt, keep)

    @precondition(lambda self: len(self.attempts) < 3)
    @rule(number=picks, turn=turns, keep=st.booleans())
    def fork(self, number, turn, keep):
        parent = self.pick(number)
        attempt = copy(parent)
        attempt.run, attempt.delivered = self.project.copy_in(fork=parent.run.name, git=True), None
        for editors in self.editors.values():
            if parent.run.name in editors:
                editors.add(attempt.run.name)
        refs = self.check_work_is_back(attempt)
        assert parent.refs.keys() <= refs.keys()
        assert refs["HEAD"] == parent.refs["HEAD"] and lines_in(attempt.run.workspace) == parent.left
        self.attempts.append(attempt)
        self.agent(attempt, turn)
        self.end_turn(attempt, keep)

    @rule(number=picks, before=users_turns, turn=turns, keep=st.booleans())
    def follow_up(self, number, before, turn, keep):
        self.user(before)
        attempt = self.pick(number)
        try:
            attempt.run = self.project.copy_in(continue_run=attempt.run.name)
        except ConflictError:
            assert not self.must_succeed(attempt), "a follow-up was refused for no reason"
            return
        folder, refs = attempt.run.workspace, self.check_work_is_back(attempt)
        lines, in_head, users = (
            lines_in(folder),
            lines_at(folder, "HEAD").keys(),
            lines_at(self.host, "HEAD").keys(),
        )
        if "edits_left_out" in {notice.kind for notice in attempt.run.copied_in.notices}:
            assert not attempt.is_plain
            assert lines == attempt.left and refs["HEAD"] == attempt.refs["HEAD"]
        elif attempt.is_live:
            assert leads_to(folder, "HEAD", refs_in(self.host)["HEAD"])
            for shown in (lines, lines_at(folder, "--cached").keys()):
                assert (shown - in_head) & users <= attempt.uncommitted, "a committed line looks new"
                gone = (in_head - shown) & attempt.users_commit - users
                assert gone <= attempt.uncommitted, "a committed removal looks new"
            attempt.users_commit = set(users)
        self.observe(attempt, refs)
        self.agent(attempt, turn)
        self.end_turn(attempt, keep)

    @rule(number=picks, before=users_turns, merge=st.sampled_from([True, True, False]))
    def apply(self, number, before, merge):
        self.user(before)
        attempt, state, lines_before = self.pick(number), self.host_state(), lines_in(self.host)
        in_head = lines_at(self.host, "HEAD").keys()
        try:
            attempt.run.apply(merge=merge)
        except (ConflictError, InputError) as error:
            assert self.host_state() == state
            assert error.kind == "nothing_staged" or not (merge and self.must_succeed(attempt)), error
            return
        lines, now = lines_in(self.host), self.host_state()
        assert now[1:] == state[1:]
        # An edit in the slot that Git has emptied looks like a rewrite of the user's line.
        rewritten = set() if attempt.is_plain else attempt.slots
        gone = {line for line in lines_before - lines - attempt.removed if slot_of(line) not in rewritten}
        assert not by("user", gone - in_head - self.committed), "an uncommitted line of the user's is lost"
        assert gone - by("agent", gone) <= self.ever_removed, "a line is lost that nobody has removed"
        assert attempt.added & attempt.left - self.ever_removed - self.ever_applied <= lines
        self.ever_applied |= lines - lines_before
        for other in self.attempts:
            other.is_plain &= other is attempt or other.family != attempt.family
        if now != state:
            self.writes.append(attempt)

    @rule(number=picks, before=users_turns)
    def deliver(self, number, before):
        self.user(before)
        attempt = self.pick(number)
        branch, head = f"from-{attempt.run.name}", attempt.refs["HEAD"]
        try:
            lines = self.delivered_lines(attempt, branch, head)
        except ConflictError as error:
            lines = self.delivered_lines(attempt, branch, head, force=True, accept=reasons_of(error))
            if error.kind == "branch_exists":
                assert not (attempt.is_plain and leads_to(self.host, head, attempt.delivered)), error
            else:
                assert not self.must_succeed(attempt), error
        if lines is not None:
            attempt.delivered = head
            assert not attempt.removed - attempt.left - self.dropped_by_user & lines, "a removed line is back"
        assert attempt.added & attempt.left - self.committed <= (lines or set()), "a line is not delivered"

    def delivered_lines(self, attempt, branch, commit, **options):
        """None if there is nothing to deliver."""
        state = self.host_state(but=branch)
        try:
            outcome = attempt.run.apply(branch=branch, **options)
        except InputError as error:
            assert error.kind in ("nothing_staged", "unknown_ref"), error
            assert try_git(self.host, "for-each-ref", "--contains", commit), error
            return None
        finally:
            assert self.host_state(but=branch) == state
        self.writes.append(attempt)
        # Equal ids mean equal trees.
        assert outcome.complete and leads_to(self.host, branch, commit)
        lines = lines_at(self.host, branch)
        told = {
            path for notice in outcome.notices if notice.kind == "committed_yours" for path in notice.paths
        }
        if "includes_uncommitted" not in options.get("accept", ()):
            unasked = by("user", lines) - self.committed - self.dropped_by_user
            assert {lines[line] for line in unasked} <= told, "an uncommitted line of the user's is delivered"
            if attempt.is_plain and "ref" not in options and not told:
                gone = attempt.users_commit - lines.keys()
                assert gone <= attempt.removed, "an uncommitted removal of the user's is delivered"
        return set(lines)

    @precondition(lambda self: any(len(attempt.refs) > 1 for attempt in self.attempts))
    @rule(number=picks)
    def deliver_refs(self, number):
        attempts = [attempt for attempt in self.attempts if len(attempt.refs) > 1]
        attempt = attempts[number % len(attempts)]
        for name, id in attempt.refs.items():
            if name == "HEAD":
                continue
            branch, commit = f"ref-{next(self.numbers)}", attempt.stash_bases.get(id, id)
            try:
                lines = self.delivered_lines(attempt, branch, commit, ref=name)
            except ConflictError as error:
                assert error.kind == "conflict" and not self.must_succeed(attempt), error
                lines = self.delivered_lines(attempt, branch, commit, ref=name, accept=reasons_of(error))
            assert attempt.stashed.get(id, set()) & attempt.added - self.committed <= (lines or set())
            # The user's own repository must not be what keeps the commits.
            if lines is not None:
                self.writes.pop().run.undo()
                assert f"refs/heads/{branch}" not in refs_in(self.host)

    @precondition(lambda self: self.writes)
    @rule(before=users_turns)
    def undo(self, before):
        self.user(before)
        attempt, state, lines = self.writes.pop(), self.host_state(), lines_in(self.host)
        try:
            attempt.run.undo(merge=True)
        except (ConflictError, InputError):
            assert self.host_state() == state
            return
        assert by("user", lines - lines_in(self.host)) <= self.ever_applied
        for other in self.attempts:
            other.is_plain &= other.family != attempt.family

    @rule(number=picks, forget=st.booleans())
    def collect_garbage(self, number, forget):
        if forget and len(self.attempts) > 1:
            gone = self.attempts.pop(number % len(self.attempts))
            self.writes = [attempt for attempt in self.writes if attempt is not gone]
            gone.run.discard()
            with suppress(InputError):
                self.project.forget([gone.run.name])
        elif (attempt := self.pick(number)).has_sandbox:
            attempt.run.release()
            attempt.has_sandbox = False
        self.store.gc()
        git("gc", "--quiet", "--prune=now", cwd=self.host)


TestMachine = Machine.TestCase
TestMachine.settings = settings(max_examples=150 if EXHAUSTIVE else 20, stateful_step_count=8)


@pytest.fixture
def machine():
    """For the sequences that once failed."""
    made = Machine()
    yield made
    made.teardown()


def test_a_branch_lacks_a_line_that_the_agent_committed_and_then_removed(machine):
    machine.first_run([("add", "a", 3)], [], [("add", "a", 1), "commit a", ("drop", "a", 1)], keep=False)
    machine.deliver(0, [])
    assert not by("agent", lines_at(machine.host, f"from-{machine.pick(0).run.name}"))


def assert_apply_would_discard(machine, path):
    with pytest.raises(ConflictError) as caught:
        machine.pick(0).run.apply()
    assert [(item.reason, item.path) for item in caught.value.conflicts] == [("discards_uncommitted", path)]


@pytest.mark.parametrize("action", ["move", "delete"])
def test_a_restored_file_is_still_a_conflict_once_it_is_gone(machine, action):
    machine.first_run([("add", "a", 0)], [], ["restore .", (action, "a", 0)], keep=False)
    assert_apply_would_discard(machine, "a")


def test_a_file_moves_with_the_users_edits(machine):
    machine.first_run([("add", "a", 0)], [], [("move", "a", 0)], keep=False)
    machine.pick(0).run.apply()
    assert "user" in files_in(machine.host)["a-moved"]


@pytest.mark.parametrize("name", ["a", "notes"])
def test_a_restore_to_the_agents_commit_is_a_conflict(machine, name):
    machine.first_run([("add", name, 1)], [], ["commit all"], keep=False)
    machine.follow_up(0, [("add", name, 1)], ["restore .", ("add", "b", 0), "amend"], keep=False)
    assert_apply_would_discard(machine, name)


@pytest.mark.parametrize("name", ["a", "notes"])
def test_the_users_edits_stay_out_of_a_branch_after_an_applied_move(machine, name):
    machine.first_run([("add", name, 1)], [], [("move", name, 0), ("add", "b", 0)], keep=False)
    machine.pick(0).run.apply()
    machine.follow_up(0, [], [], keep=False)
    machine.pick(0).run.apply(branch="work")
    lines = lines_at(machine.host, "work")
    assert by("agent", lines) and not by("user", lines)


@pytest.mark.parametrize("adjoins", ["agent", "user"])
def test_applied_work_that_the_user_committed_is_not_taken_for_uncommitted(machine, adjoins):
    machine.first_run([], [], [("add", "a", 0)], keep=False)
    machine.apply(0, [], merge=True)
    if adjoins == "agent":
        machine.follow_up(0, [], [("add", "a", 0)], keep=False)
        machine.apply(0, [], merge=True)
    else:
        machine.user([("add", "a", 0)])
    machine.follow_up(0, ["commit all", ("add", "a", 2)], [("add", "a", 0)], keep=False)
    machine.pick(0).run.apply(branch="work")
    added = lines_at(machine.host, "work").keys() - lines_at(machine.host, "main").keys()
    assert [line.split()[0] for line in added] == ["agent"]


def test_the_users_edits_stay_out_of_a_stashed_move(machine):
    machine.first_run([("add", "a", 1)], [], [("move", "a", 0), ("add", "a", 3), "stash -u"], keep=False)
    machine.pick(0).run.apply(branch="work", ref="stash")
    lines = lines_at(machine.host, "work")
    assert [lines[line] for line in by("agent", lines)] == ["a-moved"] and not by("user", lines)
