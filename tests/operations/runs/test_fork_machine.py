"""However a run and its forks are continued, applied and undone, the project gets exactly their work.

Every line is written once and is unique, so a tree is a set of lines. Each line that an agent has added or
removed is delivered, or still staged, or was discarded by the user. One in the ignored `plans` is never
delivered, but can be read from the run, with or without its sandbox.
"""

import itertools
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from snapstore import ConflictError, InputError, Run
from support.files import Link, read, scratch, write

pytestmark = pytest.mark.slow

SLOTS = 3
BASE = {
    # The slots are so far apart that each is a hunk of its own.
    "text": "".join(
        f"base {slot}\n" + "".join(f"gap {slot}.{n}\n" for n in range(8)) for slot in range(SLOTS)
    ),
    "small": "base small\n",
    ".gitignore": "/plans/\n",
}
FILES = ["text", "text", "text", "small", "d/new", ".vscode/settings.json"]
ACTIONS = ["add", "add", "add", "drop", "drop", "remove", "link", "protect"]
edits = st.tuples(st.sampled_from(FILES), st.sampled_from(ACTIONS), st.integers(0, SLOTS - 1))
edit_lists = st.lists(edits, min_size=1, max_size=2)
picks = st.integers(0, 5)


def lines_in(folder):
    values = (value for path, value in read(folder).items() if not path.startswith("plans/"))
    contents = (value.target.encode() if isinstance(value, Link) else value for value in values)
    lines = (line for content in contents if isinstance(content, bytes) for line in content.splitlines())
    return {line for line in lines if line.startswith((b"base", b"agent", b"user"))}


@dataclass
class Attempt:
    run: Run
    added: set = field(default_factory=set)
    removed: set = field(default_factory=set)
    """Both include what it inherited."""
    applies: int = 0
    was_continued: bool = False
    plans: dict = field(default_factory=dict)
    """The text that it, or an ancestor, wrote into each ignored file."""


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        self.top, self.store = self.stack.enter_context(scratch())
        self.host = write(self.top / "host", BASE)
        self.project = self.store.project(self.host)
        self.numbers = itertools.count()
        self.attempts, self.discarded = [], []
        self.users_lines, self.dropped_by_user, self.must_stay_away = set(), set(), set()
        self.came_unseen = set()
        """Lines that a relative delivered in a way that no base shows. Only an apply finds them."""

    def teardown(self):
        with self.stack:
            for attempt in self.attempts:
                attempt.run.stop()
                self.check_plans(attempt.run, attempt.plans)

    def edit(self, root, who, name, action, slot):
        """Returns the lines that came and went."""
        path, before, line = root / name, lines_in(root), f"{who} {next(self.numbers)}"
        lines = path.read_text().splitlines() if path.is_file() else []
        gaps = [number for number, text in enumerate(lines) if text == f"gap {slot}.0"]
        place = gaps[0] if gaps else len(lines)
        if action == "add":
            lines.insert(place, line)
        elif action == "drop" and place and not lines[place - 1].startswith("gap"):
            del lines[place - 1]
        if action in ("add", "drop") and (lines or path.exists()):
            write(root, {name: "".join(f"{text}\n" for text in lines)})
        elif action == "remove" and name != "text":
            path.unlink(missing_ok=True)
        elif action == "link":
            write(root, {f"link-{line}": Link(line)})
        elif action == "protect" and name == "small" and path.exists():
            (root / ".idea").mkdir(exist_ok=True)
            path.rename(root / ".idea" / line)
        return lines_in(root) - before, before - lines_in(root)

    def work(self, attempt, edits):
        for edit in edits:
            added, removed = self.edit(attempt.run.workspace, "agent", *edit)
            attempt.added = attempt.added - removed | added
            attempt.removed |= removed
        attempt.run.copy_out()

    def pick(self, number):
        return self.attempts[number % len(self.attempts)]

    def superseded(self):
        """The lines that the user has removed, by hand or by applying a run that removes them."""
        return self.dropped_by_user.union(*(a.removed for a in self.attempts + self.discarded if a.applies))

    def check_delivered(self, attempt):
        lines = lines_in(self.host)
        assert attempt.added - self.superseded() <= lines, "an added line is neither delivered nor staged"
        assert not attempt.removed & lines - self.came_unseen, "a removed line is back, or never went"

    def is_refused(self, attempt):
        with suppress(ConflictError):
            attempt.run.apply(merge=True, dry_run=True)
            return False
        return attempt.run.state == "staged"

    @initialize(edits=edit_lists)
    def start(self, edits):
        self.attempts.append(Attempt(self.project.copy_in()))
        self.work(self.attempts[0], [("text", "add", 0), *edits])

    @precondition(lambda self: len(self.attempts) < 4)
    @rule(number=picks, edits=edit_lists)
    def fork(self, number, edits):
        parent = self.pick(number)
        run = self.project.copy_in(fork=parent.run.name)
        self.attempts.append(Attempt(run, set(parent.added), set(parent.removed), 0, parent.was_continued))
        self.attempts[-1].plans = dict(parent.plans)
        self.work(self.attempts[-1], edits)

    @rule(number=picks, name=st.sampled_from(["plans/design.md", "plans/old/notes"]), stop=st.booleans())
    def agent_plans(self, number, name, stop):
        attempt, line = self.pick(number), f"agent {next(self.numbers)}\n"
        path = attempt.run.workspace / name
        # What another run left in a reused workspace is not this one's.
        write(attempt.run.workspace, {name: (path.read_text() if name in attempt.plans else "") + line})
        attempt.plans[name] = attempt.plans.get(name, "") + line
        if not stop:
            attempt.run.copy_out()
            return
        # A fork is stopped in its place, since the other rules need every attempt's workspace.
        fork = self.project.copy_in(fork=attempt.run.name)
        fork.stop()
        self.store.gc()
        assert not fork.info().has_sandbox
        self.check_plans(fork, attempt.plans)
        fork.discard()

    def check_plans(self, run, plans):
        for name, text in plans.items():
            assert b"".join(self.project.cat(f"{run.name}:{name}")) == text.encode(), (
                "an ignored line is lost"
            )

    @rule(number=picks, edits=edit_lists)
    def agent_edits(self, number, edits):
        self.work(self.pick(number), edits)

    @rule(number=picks, edits=edit_lists)
    def follow_up(self, number, edits):
        attempt = self.pick(number)
        try:
            self.project.copy_in(continue_run=attempt.run.name)
        except ConflictError:
            return
        lines = lines_in(attempt.run.workspace)
        assert attempt.added - self.superseded() <= lines and not attempt.removed & lines
        attempt.added &= lines
        attempt.was_continued = True
        self.work(attempt, edits)

    @rule(
        name=st.sampled_from(FILES), action=st.sampled_from(["add", "drop"]), slot=st.integers(0, SLOTS - 1)
    )
    def user_edits(self, name, action, slot):
        added, removed = self.edit(self.host, "user", name, action, slot)
        self.users_lines = self.users_lines - removed | added
        self.dropped_by_user |= removed
        self.must_stay_away |= removed

    @rule(
        number=picks,
        merge=st.booleans(),
        allow=st.booleans(),
        part=st.sampled_from(["all", "all", "all", "skip", "text", "first hunk", "last hunk"]),
        undo=st.sampled_from([False, False, False, True]),
    )
    def apply(self, number, merge, allow, part, undo):
        attempt, before, lines_before = self.pick(number), read(self.host), lines_in(self.host)
        options = {"merge": merge, "allow_links": allow, "allow_protected": allow}
        if part.endswith("hunk"):
            hunks = [hunk.id for change in attempt.run.diff() for hunk in change.hunks()]
            options["hunks"] = hunks[:1] if part == "first hunk" else hunks[-1:]
        entries = len(self.project.log())
        try:
            on_conflict = "skip" if part == "skip" else "fail"
            outcome = attempt.run.apply(["text"] * (part == "text"), on_conflict=on_conflict, **options)
        except (ConflictError, InputError):
            assert read(self.host) == before
            return
        is_written = len(self.project.log()) > entries
        attempt.applies += is_written
        lines, its_lines = lines_in(self.host), lines_in(attempt.run.workspace)
        assert lines - lines_before <= its_lines, "the apply has brought in a line that the run lacks"
        moved = (
            lines_in(attempt.run.workspace / ".idea") if (attempt.run.workspace / ".idea").exists() else set()
        )
        assert (lines_before - lines) & its_lines <= moved, "the apply has removed a line that the run has"
        assert attempt.was_continued or lines_before - lines <= attempt.removed | moved
        self.came_unseen |= lines - lines_before - (set() if "hunks" in options else attempt.added)
        if part in ("all", "skip") and not (outcome.conflicts or outcome.skipped):
            assert not attempt.removed & lines, "the apply has left a line that the run removed"
            self.check_delivered(attempt)
            assert attempt.run.state == "applied" or not is_written
        if undo and is_written:
            self.project.undo_last()
            attempt.applies -= 1
            assert read(self.host) == before
        else:
            self.users_lines -= attempt.removed

    @precondition(lambda self: any(attempt.applies for attempt in self.attempts))
    @rule(number=picks, merge=st.booleans())
    def undo(self, number, merge):
        applied, before = [attempt for attempt in self.attempts if attempt.applies], read(self.host)
        attempt = applied[number % len(applied)]
        try:
            attempt.run.undo(merge=merge)
        except ConflictError:
            assert read(self.host) == before
            return
        attempt.applies -= 1
        # What is staged again may come again.
        self.must_stay_away.clear()

    @precondition(lambda self: len(self.attempts) > 1)
    @rule(number=picks, forget=st.booleans())
    def discard(self, number, forget):
        self.discarded.append(self.attempts.pop(number % len(self.attempts)))
        self.discarded[-1].run.discard()
        if forget:
            with suppress(InputError):
                self.project.forget([self.discarded[-1].run.name])
            self.store.gc()

    @invariant()
    def every_line_is_accounted_for(self):
        lines = lines_in(self.host)
        assert self.users_lines <= lines
        assert not self.must_stay_away & lines - self.came_unseen, "a line that the user removed is back"
        for attempt in self.attempts:
            staged = [line for change in attempt.run.diff() for hunk in change.hunks() for line in hunk.lines]
            adds, removes = (
                {line.text.rstrip() for line in staged if line.status == status}
                for status in ("added", "removed")
            )
            assert attempt.added - self.superseded() <= lines | adds
            assert attempt.removed & lines - self.came_unseen <= removes or self.is_refused(attempt)
            if attempt.run.state == "applied":
                self.check_delivered(attempt)


TestMachine = Machine.TestCase
TestMachine.settings = settings(stateful_step_count=20)
