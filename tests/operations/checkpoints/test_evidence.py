"""Whose change a rewind takes a file to be, from the events around it."""

import itertools
import os
import shutil
import time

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
