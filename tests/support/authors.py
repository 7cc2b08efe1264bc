"""A user and agents who share a folder, and a ledger of who really made each edit.

Each agent, subagent, tool and background command is a generator, and a seeded scheduler interleaves them.
"""

import itertools
import os
import random
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from snapstore import ConflictError, InputError, SnapstoreError
from support.files import EMPTY_FOLDER, read, write

FAULTS = ("dropped", "outage", "late", "slow", "failing", "repeated", "repeated late")
"""An outage is reported afterwards as a gap. A slow event comes in order, but after its deadline."""
LINES = 4
"""How many lines of a file can be edited. Each is edited once, so two edits of lines never conflict."""


@dataclass(eq=False)
class Turn:
    conversation: str
    number: int
    may_be_refused: bool = False
    may_be_forgotten: bool = False

    def __repr__(self):
        return f"{self.conversation}-turn{self.number}"


@dataclass(eq=False)
class Edit:
    kind: str
    file: int
    """Stays the same through renames."""
    value: object
    """The new path, or the number of the line."""
    turn: Turn | None = None
    """None for the user."""
    suspects: tuple = ()
    """For a user's edit: the turns whose running tools could have made it."""
    scans: int = 0
    """How many scans came before it. Nothing can tell the order of edits between two scans."""
    is_undone: bool = False
    is_settled: bool = False
    """Its turn was rewound after someone else had deleted the file, so there was nothing to take back."""


@dataclass(eq=False)
class Call:
    turn: Turn
    files: list | None
    is_background: bool = False
    is_unseen: bool = False
    """Nothing that has arrived tells of what it writes from now on."""

    def can_write(self, paths):
        return self.files is None or not set(paths).isdisjoint(self.files)


@dataclass(eq=False)
class Agent:
    name: str
    has_ids: bool
    turn: Turn | None = None
    turn_id: str = ""
    foreground: list = field(default_factory=list)
    tasks: set = field(default_factory=set)
    notifications: list = field(default_factory=list)
    has_sent_start: bool = False
    has_lost_end: bool = False
    outage: int = 0
    """How many more events cannot be delivered."""
    gaps: list = field(default_factory=list)


def replay(edits):
    """The path and the edited lines of each file. None if an edit is left without its file."""
    deleted = {edit.file for edit in edits if edit.kind == "delete"}
    files = {}
    for edit in edits:
        if edit.file in deleted:
            continue
        if edit.kind == "create":
            files[edit.file] = (edit.value, set())
        elif edit.file not in files:
            return None
        elif edit.kind == "rename":
            files[edit.file] = (edit.value, files[edit.file][1])
        else:
            files[edit.file][1].add(edit.value)
    return files


def text(file, edited):
    return "".join(
        f"{file}.{line} above\n{file}.{line} {'new' if line in edited else 'old'}\n{file}.{line} below\n"
        for line in range(LINES)
    ).encode()


def contents(edits):
    files = replay(edits)
    return None if files is None else {path: text(file, lines) for file, (path, lines) in files.items()}


def has_effect(edits):
    kinds = {(edit.file, edit.kind) for edit in edits}
    return any(not {(edit.file, "create"), (edit.file, "delete")} <= kinds for edit in edits)


class World:
    def __init__(self, project, settings, seed, *, agents, faults):
        self.project, self.folder, self.settings = project, Path(project.folder), settings
        self.rng, self.faults, self.ids = random.Random(seed), faults, itertools.count()
        self.agents = [Agent("a", self.rng.random() < 0.7), Agent("b", self.rng.random() < 0.5)][:agents]
        self.edits, self.turns, self.calls, self.jobs, self.delayed, self.rewinds = [], [], [], [], [], []
        self.scans, self.reported_ids, self.counts, self.story = 0, set(), Counter(), []
        for _ in range(6):
            self.carry_out(Edit("create", next(self.ids), self.new_path()), [])

    def chance(self, probability):
        return self.rng.random() < probability

    def run(self, steps):
        for _ in range(steps):
            self.step()
        while self.jobs:
            self.advance(self.rng.choice(self.jobs))
        while self.rewind():
            pass
        return self.counts

    def step(self):
        agent, roll = self.rng.choice(self.agents), self.rng.random()
        if roll < 0.13:
            self.user_edits()
        elif roll < 0.15:
            self.interrupt(agent)
        elif roll < (0.16 if agent.foreground else 0.4):
            self.user_commands()
        elif not agent.foreground and (not self.jobs or self.chance(0.5)):
            self.spawn(self.respond(agent), agent.foreground)
        elif self.jobs:
            self.advance(self.rng.choice(self.jobs))
        if self.delayed and self.chance(0.3):
            self.deliver(*self.delayed.pop(self.rng.randrange(len(self.delayed))))

    def spawn(self, job, group):
        group.append(job)
        self.jobs.append(job)
        return job

    def advance(self, job):
        if next(job, "done") == "done":
            self.stop(job)

    def stop(self, job):
        job.close()
        self.jobs.remove(job)
        for agent in self.agents:
            if job in agent.foreground:
                agent.foreground.remove(job)

    # Edits

    def live(self):
        return [edit for edit in self.edits if not edit.is_undone]

    def new_path(self):
        number = next(self.ids)
        return self.rng.choice(["", "", "src/", f"new{number}/"]) + f"f{number}"

    def plan(self):
        """Returns an edit, and the paths that it writes."""
        files = replay(self.live())
        kind = self.rng.choice(["line"] * 6 + ["create", "create", "delete", "rename"])
        if files and kind != "create":
            file = self.rng.choice(list(files))
            used = {edit.value for edit in self.edits if edit.file == file}
            if kind == "rename":
                path = self.new_path()
                return Edit(kind, file, path), [files[file][0], path]
            if kind == "delete":
                return Edit(kind, file, None), [files[file][0]]
            if free := [line for line in range(LINES) if line not in used]:
                return Edit(kind, file, self.rng.choice(free)), [files[file][0]]
        path = self.new_path()
        return Edit("create", next(self.ids), path), [path]

    def carry_out(self, edit, paths):
        files = replay(self.live())
        if edit.kind != "create":
            is_gone = edit.file not in files or files[edit.file][0] != paths[0]
            if is_gone or any((old.file, old.value) == (edit.file, edit.value or 0) for old in self.edits):
                return
        if self.moves_anothers_file(edit) or self.deletes_unseen_file(edit):
            return
        edit.scans = self.scans
        self.edits.append(edit)
        self.story.append(f"    {edit.turn or 'user'}: {edit.kind} {paths} {edit.value}")
        if edit.kind in ("create", "line"):
            path, lines = replay(self.live())[edit.file]
            write(self.folder, {path: text(edit.file, lines)})
        elif edit.kind == "rename":
            os.renames(self.folder / paths[0], self.folder / paths[1])
        else:
            (self.folder / paths[0]).unlink()
        # By design, a change is in doubt if a background command or tools of two turns could have made it.
        able = [call for call in self.calls if call.can_write(paths)]
        if len({call.turn for call in able}) > 1 or any(call.is_background for call in able):
            for call in able:
                call.turn.may_be_refused = True

    def moves_anothers_file(self, edit):
        """A rewind goes by paths, so a file that one author has placed and another moves on has no answer."""
        placing = {"rename": ("create", "rename"), "delete": ("rename",)}.get(edit.kind, ())
        return any(
            old.kind in placing and (old.suspects or old.turn not in (None, edit.turn))
            for old in self.live()
            if old.file == edit.file
        )

    def deletes_unseen_file(self, edit):
        return edit.kind == "delete" and any(
            (old.file, old.kind, old.scans) == (edit.file, "create", self.scans) and old.turn is not edit.turn
            for old in self.edits
        )

    def user_edits(self):
        edit, paths = self.plan()
        able = [call.turn for call in self.calls if call.can_write(paths) and not call.is_background]
        edit.suspects = tuple(dict.fromkeys(able))
        # Each such edit multiplies the outcomes that a rewind may have.
        if able and not (self.chance(0.3) and sum(bool(old.suspects) for old in self.edits) < 3):
            return
        # A tool that names one side of the user's rename would take half of it.
        if edit.kind != "rename" or not any(call.files and call.can_write(paths) for call in self.calls):
            self.carry_out(edit, paths)

    def command_edits(self, turn):
        edit, paths = self.plan()
        edit.turn = turn
        if not any(call.files and call.turn is not turn and call.can_write(paths) for call in self.calls):
            self.carry_out(edit, paths)

    # Events

    def send(self, agent, event, *, must_arrive=False, **evidence):
        """Returns whether the event has been, or will be, reported in some way."""
        evidence = {"agent": "test", "conversation": agent.name, "turn": agent.turn_id, **evidence}
        if not agent.has_ids:
            evidence.update(turn="", call="")
        fault = self.rng.choice(self.faults) if self.faults and self.chance(0.15) else None
        if fault in ("dropped", "late") and event == "turn_start" and not agent.has_ids:
            fault = "slow"
        if fault == "outage" and not must_arrive:
            agent.outage = self.rng.randint(1, 4)
        if agent.outage and not must_arrive:
            agent.outage -= 1
            # The hooks make up an id for a prompt that has none.
            agent.gaps.append(agent.turn_id if event == "turn_start" else evidence["turn"])
            self.story.append(f"({event} of {agent.name} is not delivered)")
            return True
        self.report_gaps(agent)
        if fault == "dropped" and not must_arrive:
            self.story.append(f"({event} of {agent.name} is dropped: {evidence})")
            return False
        overdue = {**evidence, "deadline": time.time()}
        if fault == "late" and not must_arrive:
            self.story.append(f"({event} of {agent.name} is delayed)")
            self.delayed.append((event, overdue))
        elif fault == "failing":
            self.deliver_to_failing_scan(event, evidence)
        else:
            self.deliver(event, overdue if fault == "slow" else evidence)
        if fault == "repeated":
            # Without ids, it looks like one more call, whose other event is lost.
            if event.startswith("tool") and not agent.has_ids:
                agent.turn.may_be_refused = True
            self.deliver(event, evidence)
        elif fault == "repeated late" and agent.has_ids:
            self.delayed.append((event, overdue))
        return True

    def report_gaps(self, agent):
        for turn in dict.fromkeys(agent.gaps):
            self.deliver(
                "gap", {"agent": "test", "conversation": agent.name, "turn": turn, "message": "down"}
            )
        agent.gaps.clear()

    def deliver(self, event, evidence):
        shown = " ".join(
            f"{key}={value}" for key, value in evidence.items() if value and key not in ("agent", "tool")
        )
        self.story.append(f"{event} {shown}")
        if not evidence.get("task"):
            self.reported_ids.add(evidence["turn"])
        taken = self.project.checkpoint(event, **evidence)
        self.scans += taken is not None
        if taken and taken.entry:
            self.story[-1] += f" -> @{taken.entry}"

    def deliver_to_failing_scan(self, event, evidence):
        with open(self.folder / ".snapignore", "wb") as too_large:
            too_large.truncate(17 << 20)
        if event == "task_start":
            self.deliver(event, evidence)
        else:
            with pytest.raises(SnapstoreError, match="snapignore"):
                self.deliver(event, evidence)
        self.story[-1] += " FAILS"
        (self.folder / ".snapignore").unlink()

    # Agents

    def respond(self, agent):
        if agent.notifications:
            task, agent.turn = agent.notifications.pop(0)
            self.prompt(agent, "turn_resume", task=task)
        else:
            agent.turn = Turn(agent.name, len(self.turns))
            self.turns.append(agent.turn)
            self.prompt(agent, "turn_start", message=str(agent.turn))
        while True:
            yield from self.work(agent, agent.turn, agent.foreground)
            self.send(agent, "turn_end", background=sorted(agent.tasks) if agent.has_ids else None)
            if self.chance(0.8):
                return
            yield
            if self.chance(0.5):
                self.prompt(agent, "turn_resume")

    def prompt(self, agent, event, **evidence):
        is_first, agent.turn_id = not agent.turn_id, f"prompt{next(self.ids)}"
        self.send(agent, event, must_arrive=is_first, **evidence)

    def work(self, agent, turn, group, task=""):
        for _ in range(self.rng.randint(1, 2)):
            yield
            if agent.has_ids and not task and self.chance(0.25):
                in_background = self.chance(0.5)
                name, own = f"task{next(self.ids)}", [] if in_background else group
                agent.tasks.add(name)
                is_only_tie = in_background or agent.turn_id not in self.reported_ids
                self.send(agent, "task_start", must_arrive=is_only_tie, task=name)
                started = [self.spawn(self.subagent(agent, turn, own, name, in_background), own)]
                next(started[0])
                if in_background:
                    continue
            else:
                count = self.rng.choice([1, 1, 1, 2])
                started = [self.spawn(self.tool(agent, turn, task), group) for _ in range(count)]
            while any(job in self.jobs for job in started):
                self.advance(self.rng.choice([job for job in started if job in self.jobs]))
                yield

    def subagent(self, agent, turn, group, task, in_background):
        try:
            yield from self.work(agent, turn, group, task)
        finally:
            agent.tasks.remove(task)
        self.send(agent, "task_end", task=task)
        if in_background:
            agent.notifications.append((task, turn))

    def tool(self, agent, turn, task):
        edit, paths = self.plan()
        call = Call(turn, paths if self.chance(0.5) else None)
        evidence = {
            "call": f"call{next(self.ids)}",
            "task": task,
            "files": call.files,
            "tool": "edit" if call.files else "shell",
            "message": paths[0] if call.files else self.rng.choice(["make", "test", "format"]),
        }
        is_first, agent.has_sent_start = not agent.has_sent_start, True
        call.is_unseen = not self.send(agent, "tool_start", must_arrive=is_first, **evidence)
        self.calls.append(call)
        try:
            yield
            if call.files:
                edit.turn = turn
                self.carry_out(edit, paths)
                yield
            else:
                for _ in range(self.rng.choice([0, 1, 1, 2])):
                    self.command_edits(turn)
                    yield
        finally:
            self.calls.remove(call)
        if agent.has_ids and not call.files and self.chance(0.12):
            name = f"command{next(self.ids)}"
            agent.tasks.add(name)
            next(self.spawn(self.background_command(agent, turn, name), []))
            self.send(agent, "tool", must_arrive=True, background=[name], **evidence)
        elif not self.send(agent, "tool", must_arrive=call.is_unseen, **evidence):
            agent.has_lost_end = True

    def background_command(self, agent, turn, name):
        self.calls.append(call := Call(turn, None, is_background=True))
        for _ in range(self.rng.randint(2, 6)):
            yield
            if self.chance(0.3):
                self.command_edits(turn)
        self.calls.remove(call)
        agent.tasks.remove(name)
        self.send(agent, "task_end", must_arrive=call.is_unseen, task=name)
        agent.notifications.append((name, turn))

    def interrupt(self, agent):
        if agent.turn and agent.foreground and not any(call.is_unseen for call in self.calls):
            running = len(self.calls)
            for job in list(agent.foreground):
                self.stop(job)
            # The earlier of two tools without an end looks like one that the user has denied.
            if running - len(self.calls) > 1:
                agent.turn.may_be_refused = True
            self.story.append(f"({agent.name} is interrupted)")
            if (
                agent.has_lost_end
                or ("dropped" in self.faults and self.chance(0.5))
                or not self.send(
                    agent, "interrupt", background=sorted(agent.tasks) if agent.has_ids else None
                )
            ):
                agent.has_lost_end = True

    # The user's commands

    def user_commands(self):
        roll = self.rng.random()
        if any(call.is_unseen for call in self.calls):
            return
        if roll < 0.1:
            self.trim()
        elif roll < 0.3:
            self.undo()
        else:
            while self.rewind() and self.chance(0.3):
                pass

    def catch_up(self):
        while self.delayed:
            self.deliver(*self.delayed.pop(0))
        for agent in self.agents:
            self.report_gaps(agent)

    def trim(self):
        self.catch_up()
        write(self.settings, {"settings.toml": '[checkpoints]\nmax_size = "1"\n'})
        dropped = self.project.trim_checkpoints()
        (self.settings / "settings.toml").unlink()
        self.story.append(f"TRIM drops {dropped}")
        self.counts["trimmed"] += bool(dropped)
        latest = {turn for turns, _ in self.choices(None, 1) for turn in turns}
        for turn in self.turns if dropped else ():
            turn.may_be_forgotten |= latest != {turn}

    def choices(self, conversation, count):
        """Yields each right answer to a rewind, as its turns and their edits."""
        live = self.live()
        for owners in itertools.product(*([None] if e.is_settled else [e.turn, *e.suspects] for e in live)):
            made = {
                turn: [e for e, owner in zip(live, owners, strict=True) if owner is turn]
                for turn in self.turns
            }
            turns = [turn for turn in self.turns if has_effect(made[turn])]
            latest = {turn: made[turn][-1].scans for turn in turns}
            names = {turn.conversation for turn in turns if latest[turn] == max(latest.values())}
            for name in [conversation] if conversation else names or [None]:
                chosen = [turn for turn in turns if turn.conversation == name][-count:]
                yield chosen, [edit for turn in chosen for edit in made[turn]]
                while chosen and chosen[0].may_be_forgotten:
                    chosen = chosen[1:]
                    yield chosen, [edit for turn in chosen for edit in made[turn]]

    def is_entangled(self, edits):
        """Whether another's later edit of the same file stands in the way."""
        return any(
            later.file == edit.file and {later.kind, edit.kind} != {"line"} and later not in edits
            for edit in edits
            for later in self.edits[self.edits.index(edit) :]
            if not later.is_undone
        )

    def files(self):
        return {path: value for path, value in read(self.folder).items() if value is not EMPTY_FOLDER}

    def rewind(self):
        """Returns whether it was done."""
        self.catch_up()
        conversation = self.rng.choice([None, *(agent.name for agent in self.agents if agent.turn)])
        count = self.rng.choice([1, 1, 1, 2])
        choices, before = list(self.choices(conversation, count)), read(self.folder)
        self.story.append(f"REWIND {count} of {conversation}: {choices[0][0]}")
        try:
            result = self.project.rewind(turns=count, conversation=conversation)
        except (ConflictError, InputError) as error:
            self.story.append(f"  {error.kind}: {error} {getattr(error, 'conflicts', '')}")
            assert read(self.folder) == before, "a refused rewind wrote"
            if isinstance(error, InputError) and not all(turns for turns, _ in choices):
                return False
            busy = [call.turn for call in self.calls]
            is_due = any(
                self.is_entangled(edits)
                or any(
                    turn.may_be_refused or turn.may_be_forgotten or turn in busy
                    for turn in self.turns_from(turns)
                )
                for turns, edits in choices
            )
            assert is_due or len(self.agents) > 1 or set(self.faults) - {"repeated"}, "refused without cause"
            self.counts["refused"] += 1
            return False
        self.story.append(f"  took {[entry.entry for entry in result.entries]}")
        found = self.files()
        for turns, edits in choices:
            if contents([edit for edit in self.live() if edit not in edits]) == found:
                if self.is_entangled(edits):
                    for turn in self.turns:
                        turn.may_be_refused = True
                deleted = {edit.file for edit in self.live() if edit.kind == "delete" and edit not in edits}
                for edit in edits:
                    edit.is_settled = edit.file in deleted
                    edit.is_undone = not edit.is_settled
                made = [str(edit.value) for edit in edits if edit.is_undone and edit.turn]
                folders = [self.folder / os.path.dirname(path) for path in made if path.startswith("new")]
                assert not any(folder.exists() for folder in folders), "a turn's new folder was left"
                for call in self.calls:
                    call.is_unseen |= call.turn in turns
                    call.turn.may_be_refused = True
                if result.restore_point is not None:
                    self.rewinds.append(edits)
                self.counts["rewound"] += bool(edits)
                return bool(edits)
        wanted = contents([edit for edit in self.live() if edit not in choices[0][1]]) or {}
        wrong = sorted(path for path in {*wanted, *found} if wanted.get(path) != found.get(path))
        raise AssertionError(f"a rewind was wrong about {wrong}")

    def turns_from(self, turns):
        """A later turn that changed nothing may be in doubt too, and a rewind does not pass over it."""
        return self.turns[turns[0].number if turns else 0 :]

    def undo(self):
        if not self.rewinds or self.is_entangled(self.rewinds[-1]):
            return
        self.story.append("UNDO")
        for call in self.calls:
            call.turn.may_be_refused = True
        self.project.undo_last(merge=True)
        for edit in self.rewinds.pop():
            edit.is_undone = edit.is_settled = False
        assert self.files() == contents(self.live()), "an undo was wrong"
        self.counts["undone"] += 1
