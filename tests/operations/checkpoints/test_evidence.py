"""Whose change a rewind takes a file to be, from the events around it."""

import itertools
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from snapstore import ConflictError, InputError, SnapstoreError
from support.files import noise, read, write


class Chat:
    def __init__(self, project, conversation="c"):
        self.project, self.conversation, self.turn, self.ids = project, conversation, "", itertools.count()

    def send(self, event, **evidence):
        evidence.setdefault("turn", self.turn)
        return self.project.checkpoint(event, agent="test", conversation=self.conversation, **evidence)

    def prompt(self, event="turn_start", **evidence):
        self.turn = f"turn-{next(self.ids)}"
        self.send(event, message=self.turn, **evidence)

    def begin(self, **evidence):
        """Returns the function that ends the tool."""
        evidence["call"] = f"call-{next(self.ids)}"
        self.send("tool_start", **evidence)
        return lambda **more: self.send("tool", **evidence, **more)

    def tool(self, changes, **evidence):
        end = self.begin(**evidence)
        write(self.project.folder, changes)
        end()

    def whole_turn(self, *steps):
        self.prompt()
        for changes in steps:
            self.tool(changes)
        self.send("turn_end")


@pytest.fixture
def chat(project):
    """It has done one good turn."""
    chat = Chat(project)
    chat.whole_turn({"good": "g"})
    return chat


def left_after_rewind(project, **options):
    project.rewind(**options)
    return sorted(read(project.folder))


def refused(project, cause, reason="unknown_author", **options):
    before = read(project.folder)
    with pytest.raises(ConflictError, match=cause) as raised:
        project.rewind(**options)
    assert read(project.folder) == before
    assert {conflict.reason for conflict in raised.value.outcome.conflicts} == {reason}
    return [conflict.path for conflict in raised.value.outcome.conflicts]


def test_what_the_user_does_around_and_during_a_tool_that_names_its_files_stays(project, host, chat):
    chat.prompt()
    write(host, {"thinking": ""})
    end = chat.begin(files=[host / "new/deep/agents"])
    write(host, {"new/deep/agents": "a", "new/meanwhile": ""})
    end()
    write(host, {"between": ""})
    chat.tool({"shell": "s"})
    write(host, {"last": ""})
    chat.send("turn_end")
    assert [entry.author for entry in project.log()][:5] == ["user", "agent", "user", "both", "user"]
    assert left_after_rewind(project) == ["between", "good", "last", "new/meanwhile", "thinking"]
    assert not (host / "new/deep").exists()
    assert [entry.entry for entry in project.log() if entry.rewound] == [6, 4]


def test_a_named_link_stands_for_its_target(project, host, chat):
    (host / "link").symlink_to("good")
    chat.prompt()
    chat.tool({"good": "changed"}, files=["link"])
    project.rewind()
    assert (host / "good").read_text() == "g"


def test_an_interrupted_command_is_undone_and_later_edits_stay(project, host, chat):
    chat.prompt()
    chat.begin()
    write(host, {"damage": ""})
    chat.send("interrupt")
    write(host, {"mine": ""})
    chat.whole_turn()
    assert left_after_rewind(project) == ["good", "mine"]


@pytest.mark.parametrize("has_next_prompt", [False, True])
def test_after_a_tool_whose_end_never_came_the_user_decides(project, host, chat, has_next_prompt):
    chat.prompt()
    chat.tool({"sure": "s"})
    chat.begin(tool="Bash")
    write(host, {"damage": "d"})
    if has_next_prompt:
        chat.whole_turn()
    assert refused(project, "end of Bash was never reported") == ["damage"]
    assert left_after_rewind(project, on_conflict="skip") == ["damage", "good"]
    assert left_after_rewind(project, accept=["unknown_author"]) == ["good"]
    write(host, {"mine": ""})
    assert left_after_rewind(project) == ["mine"]
    project.undo_last()
    project.undo_last()
    assert refused(project, "never reported", paths=["damage"]) == ["damage"]


def test_a_denied_tool_does_not_make_later_edits_the_agents(project, host, chat):
    chat.prompt()
    chat.begin()
    write(host, {"mine": ""})
    chat.tool({"edited": ""}, files=["edited"])
    chat.send("interrupt")
    assert refused(project, "never reported") == ["mine"]


def test_a_turn_whose_checkpoints_failed_is_refused_until_it_is_decided(project, host, chat):
    (host / ".snapignore").write_bytes(b"#" * (17 << 20))
    for event in ("turn_start", "tool_start", "tool", "turn_end"):
        with pytest.raises(SnapstoreError):
            chat.send(event, turn="failing", call="x")
        write(host, {"damage": ""} if event == "tool_start" else {})
    (host / ".snapignore").unlink()
    assert refused(project, r"a checkpoint failed \(.*snapignore") == ["damage"]
    chat.whole_turn()
    assert refused(project, "a checkpoint failed") == ["damage"]


def test_lost_events_and_a_damaged_notebook_are_gaps(store, project, host, chat):
    write(host, {"lost": ""})
    chat.send("gap", turn="unheard", message="no store")
    assert refused(project, r"lost \(no store\)") == ["lost"]
    project.rewind(accept=["unknown_author"])
    (notebook,) = (store.path / "turns").iterdir()
    notebook.write_bytes(noise(0)[:99])
    write(host, {"torn": ""})
    assert refused(project, "was damaged") == ["torn"]


def test_a_late_checkpoint_leaves_doubt_only_about_the_tools_files(project, host, chat):
    chat.prompt()
    end = chat.begin(files=["agents"])
    write(host, {"agents": "", "mine": ""})
    end(deadline=time.time() - 1)
    assert refused(project, "not finished in time") == ["agents"]


def test_a_turn_goes_on_through_a_stop_a_subagent_and_its_notification(project, host, chat):
    chat.prompt()
    chat.send("task_start", task="sub")
    chat.send("turn_end", background=["sub"])
    chat.tool({"after stop": ""})
    chat.send("turn_end", background=["sub"])
    chat.whole_turn({"next turn": ""})
    write(host, {"mine": ""})
    chat.tool({"subagents": ""}, task="sub")
    chat.prompt("turn_resume", task="sub")
    chat.tool({"answer": ""})
    chat.send("turn_end", background=[])
    assert left_after_rewind(project) == ["after stop", "answer", "good", "mine", "subagents"]
    assert left_after_rewind(project) == ["good", "mine"]


def test_changes_are_in_doubt_only_while_a_background_command_runs(project, host, chat):
    chat.prompt()
    chat.begin()(background=["server"])
    chat.send("turn_end", background=["server"])
    write(host, {"during": ""})
    chat.prompt()
    chat.tool({"edited": ""}, files=["edited"])
    chat.send("turn_end", background=[])
    write(host, {"after": ""})
    assert left_after_rewind(project) == ["after", "during", "good"]
    assert refused(project, "in the background") == ["during"]


def test_two_conversations_are_told_apart_unless_both_run_commands(project, host, chat):
    other = Chat(project, "other")
    chat.prompt()
    other.prompt()
    end = chat.begin()
    other.tool({"others": ""}, files=["others"])
    write(host, {"ours": ""})
    end()
    assert left_after_rewind(project, conversation="ot") == ["good", "ours"]
    end = chat.begin()
    other.tool({"whose": ""})
    end()
    assert refused(project, "another turn or conversation", conversation="c") == ["whose"]


def test_a_killed_agent_casts_doubt_for_an_hour(project, host, chat, monkeypatch):
    Chat(project, "killed").begin()
    now = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: now() + 3601 * 10**9)
    chat.whole_turn({"later": ""})
    assert left_after_rewind(project) == ["good"]


def test_without_starts_a_tool_begins_at_the_event_before(project, host):
    chat = Chat(project)
    chat.prompt()
    write(host, {"first": "", "mine": ""})
    chat.send("tool", files=["first"])
    write(host, {"second": ""})
    chat.send("tool")
    chat.send("turn_end")
    chat.prompt()
    write(host, {"damage": ""})
    chat.prompt()
    assert refused(project, "interrupted") == ["damage"]
    assert left_after_rewind(project, turns=2, on_conflict="skip") == ["damage", "mine"]


def test_a_lost_start_is_not_guessed_where_starts_are_reported(project, host, chat):
    chat.prompt()
    write(host, {"whose": ""})
    chat.send("tool", call="unannounced")
    assert refused(project, "start of a tool was never reported") == ["whose"]


def test_a_turn_that_took_its_changes_back_does_not_count(project, host, chat):
    chat.whole_turn({"good": "trial"}, {"good": "g"})
    assert left_after_rewind(project) == []


def test_a_file_that_the_agent_ignores_and_overwrites_later_is_restored(project, host, chat):
    chat.prompt()
    chat.tool({".gitignore": "good\n"}, files=[".gitignore"])
    chat.tool({"good": "once"})
    chat.whole_turn({"good": "twice"})
    project.rewind(turns=2)
    assert read(host) == {"good": b"g"}


def test_a_file_that_the_user_ignores_is_no_longer_recorded(project, host, chat):
    write(host, {".snapignore": "good\n"})
    chat.whole_turn({"good": "secret", "other": ""})
    assert [entry.path for entry in project.ls("@")] == [".snapignore", "other"]


def test_the_only_copy_of_a_renamed_ignored_file_is_held_back(project, host, tmp_path):
    write(host, {".gitignore": ".env\n", ".env": "KEY=1", "plain": "p"})
    write(tmp_path, {"outside": "o"})
    chat = Chat(project)
    chat.whole_turn({"good": ""})
    chat.prompt()
    end = chat.begin()
    os.rename(host / ".env", host / "env.txt")
    os.rename(host / "plain", host / "renamed")
    shutil.copy2(tmp_path / "outside", host / "copied")
    end()
    chat.tool({"env.txt": "KEY=1\nMORE=2"})
    assert "env.txt" in refused(project, "only copy")
    assert {"env.txt", "plain"} <= set(left_after_rewind(project, on_conflict="skip")) - {"renamed"}


def test_a_turn_that_is_partly_forgotten_is_refused(project, host, chat):
    chat.whole_turn({"one": "1"}, {"two": "2"})
    chat.whole_turn({"three": "3"})
    project.forget(entries=[4])
    project.rewind(accept=["forgotten_entries"])
    assert refused(project, "forgotten", "forgotten_entries") == ["."]


def test_a_trim_keeps_the_users_edits_in_the_latest_turn_apart(project, host, chat, config):
    write(config, {"settings.toml": '[checkpoints]\nmax_age = "1ms"\n'})
    chat.prompt()
    for number in range(9):
        write(host, {"mine": ""} if number == 4 else {})
        chat.tool({f"f{number}": "x"}, files=[f"f{number}"])
        project.trim_checkpoints()
    assert len(project.log()) == 4
    assert left_after_rewind(project) == ["good", "mine"]


def test_evidence_of_the_wrong_shape_is_refused(chat):
    with pytest.raises(InputError, match="are lists"):
        chat.send("tool", files="name")


def test_a_caller_that_reports_only_turns_owns_all_of_each(project, host):
    chat = Chat(project)
    for name in ("first", "second"):
        chat.prompt()
        write(host, {name: ""})
        chat.send("turn_end")
        write(host, {f"after {name}": ""})
    assert left_after_rewind(project) == ["after first", "after second", "first"]


def test_a_rewind_during_anothers_command_is_not_that_commands_work(project, host, chat):
    other = Chat(project, "other")
    other.prompt()
    end = other.begin()
    project.rewind(conversation="c")
    write(host, {"others": ""})
    end()
    assert left_after_rewind(project) == []


def test_an_undo_of_a_file_that_a_running_command_writes_too_is_in_doubt(project, host, chat):
    project.rewind()
    chat.prompt()
    end = chat.begin()
    project.undo_last()
    write(host, {"good": "more"})
    end()
    assert refused(project, "its undo wrote the file too") == ["good"]


def test_a_command_that_moves_what_a_rewind_has_just_restored_is_in_doubt(project, host, chat):
    chat.prompt()
    end = chat.begin()
    (host / "good").unlink()
    end()
    end = chat.begin()
    project.rewind()
    os.rename(host / "good", host / "moved")
    end()
    assert "good" in refused(project, "wrote the file too")


def test_a_command_that_outlives_the_rewind_of_its_turn_is_not_passed_over(project, host, chat):
    chat.prompt()
    chat.tool({"first": ""})
    chat.begin()(background=["build"])
    project.rewind()
    write(host, {"built": ""})
    chat.send("task_end", task="build")
    assert refused(project, "in the background") == ["built"]


def test_a_turn_that_the_user_undid_by_hand_does_not_block_the_one_before(project, host, chat):
    chat.whole_turn({"unwanted": ""})
    (host / "unwanted").unlink()
    assert left_after_rewind(project) == ["good"]
    assert left_after_rewind(project) == []
    project.undo_last()
    project.undo_last()
    assert left_after_rewind(project) == ["good"]


def test_an_event_that_is_noted_after_its_deadline_counts_from_the_deadline(project, host, chat):
    chat.prompt()
    deadline = time.time()
    write(host, {"early": ""})
    Chat(project, "other").prompt()
    chat.send("tool_start", call="x", deadline=deadline)
    chat.send("tool", call="x")
    assert refused(project, "not finished in time") == ["early"]


def test_a_late_stop_without_an_id_does_not_end_the_next_turns_tool(project, host, chat):
    deadline = time.time()
    chat.send("turn_start", turn="")
    chat.send("tool_start", turn="")
    chat.send("turn_end", turn="", deadline=deadline)
    write(host, {"damage": ""})
    assert refused(project, "never reported") == ["damage"]


@pytest.mark.parametrize("is_next_turn", [False, True])
def test_without_ids_a_lost_end_is_not_taken_from_an_equal_call(project, host, chat, is_next_turn):
    chat.prompt()
    chat.send("tool_start", message="make")
    write(host, {"whose": ""})
    if is_next_turn:
        chat.prompt()
    else:
        chat.send("tool_start", message="make")
    chat.send("tool", message="make")
    assert refused(project, "never reported") == ["whose"]


def test_a_gap_reaches_back_to_its_conversations_last_event(project, host, chat):
    chat.prompt()
    write(host, {"lost": ""})
    other = Chat(project, "other")
    other.prompt()
    other.tool({"contested": ""}, files=["contested"])
    chat.send("gap", message="no store")
    assert refused(project, "were lost", conversation="c") == ["contested", "lost"]
    assert refused(project, "another turn", conversation="other") == ["contested"]


def test_an_interrupt_after_a_gap_does_not_prove_that_a_tool_still_ran(project, host, chat):
    chat.prompt()
    chat.begin()
    chat.send("gap")
    write(host, {"mine": ""})
    chat.send("interrupt")
    assert refused(project, "never reported") == ["mine"]


def test_a_subagent_that_survives_an_interrupt_keeps_its_tool(project, host, chat):
    chat.prompt()
    end = chat.begin(task="sub")
    chat.send("interrupt", background=["sub"])
    write(host, {"subagents": ""})
    end()
    assert left_after_rewind(project) == ["good"]


def test_feedback_after_a_notification_joins_the_notified_turn(project, chat):
    chat.send("task_start", task="sub")
    chat.whole_turn({"next turn": ""})
    chat.prompt("turn_resume", task="sub")
    chat.prompt("turn_resume")
    chat.tool({"fix": ""})
    assert left_after_rewind(project) == ["fix", "good"]


@pytest.mark.parametrize("first", ["turn_end", "task_start", "task_end"])
def test_a_turn_whose_prompt_was_lost_is_not_joined_to_the_one_before(project, chat, first):
    chat.turn = "unheard"
    chat.send(first, task="sub" * first.startswith("task"))
    chat.tool({"work": ""}, task="sub" * (first == "task_start"))
    assert refused(project, "prompt was never reported") == ["."]
    assert left_after_rewind(project, accept=["unknown_author"]) == ["good"]


def test_a_turn_is_cut_short_even_if_anothers_checkpoint_is_the_oldest_left(project, host, chat):
    chat.prompt()
    chat.tool({"early": ""})
    other = Chat(project, "other")
    other.whole_turn({"one": ""}, {"two": ""})
    chat.tool({"late": ""})
    project.forget(entries=[1, 2, 3, 4])
    assert refused(project, "forgotten", "forgotten_entries") == ["."]


def test_a_trim_joins_the_users_checkpoints_after_the_latest_turn(project, host, chat, config):
    write(config, {"settings.toml": '[checkpoints]\nmax_size = "1"\n'})
    for number in range(5):
        write(host, {"mine": str(number)})
        chat.whole_turn()
        project.trim_checkpoints()
    assert [entry.author for entry in project.log()] == ["user", "agent", "user"]
    assert left_after_rewind(project) == ["mine"]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("point", ["checkpoint.noted", "checkpoint.scanned", "checkpoint.looked"])
@pytest.mark.parametrize("event", ["tool_start", "tool"])
def test_a_killed_checkpoint_leaves_doubt(project, host, chat, at_point, point, event):
    def kill():
        raise Killed

    chat.prompt()
    for each in ("tool_start", "tool"):
        write(host, {f"before {each}": ""})
        if each == event:
            at_point(point, kill)
        with suppress(Killed):
            chat.send(each, call="x")
    write(host, {"after": ""})
    chat.send("turn_end")
    mine = "after" if event == "tool" else "before tool_start"
    assert refused(project, "not finished in time") == sorted(["before tool", mine])


@pytest.mark.parametrize("point", ["checkpoint.scanned", "checkpoint.looked"])
def test_a_tool_that_runs_during_anothers_checkpoint_is_not_lost(project, host, chat, at_point, point):
    def start_tool_and_write():
        waiting.append(pool.submit(chat.send, "tool_start", call="x", deadline=time.time(), on_late=late.set))
        waiting[0].add_done_callback(lambda _: late.set())
        late.wait()
        write(host, {"raced": ""})

    chat.prompt()
    write(host, {"mine": ""})
    waiting, late = [], threading.Event()
    at_point(point, start_tool_and_write)
    with ThreadPoolExecutor() as pool:
        Chat(project, "other").prompt()
    waiting[0].result()
    chat.send("tool", call="x")
    assert "raced" in refused(project, "not finished in time")
