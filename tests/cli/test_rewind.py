"""How `log`, `show` and `rewind` present an agent's turns, and what `rewind` asks."""

import re
from functools import partial

import pytest

from support.files import read, write
from support.processes import finish, on_terminal, snap

pytestmark = pytest.mark.slow


class Chat:
    def __init__(self, project, conversation="one", agent="claude"):
        self.folder = project.folder
        self.report = partial(project.checkpoint, agent=agent, conversation=conversation)

    def prompt(self, message):
        self.report("turn_start", message=message)

    def writes(self, name, *, meanwhile=None, is_ended=True):
        call = {"tool": "Write", "message": name, "call": name, "files": [name]}
        self.report("tool_start", **call)
        write(self.folder, {name: "1\n", **(meanwhile or {})})
        if is_ended:
            self.report("tool", **call)


@pytest.fixture
def chat(project, host):
    write(host, {"old": "1\n"})
    return Chat(project)


def plain(output):
    return re.sub(r"[0-9a-f]{12}  [\d-]+ [\d:]+", "ID  TIME", output)


def test_the_log_gathers_each_turn_and_tells_whose_each_entry_is(chat, project, host):
    other = Chat(project, "two", "codex")
    chat.prompt("first \x1b[2J")
    other.prompt("second")
    chat.writes("a")
    other.writes("b", meanwhile={"mine": "1\n"})
    write(host, {"also mine": "1\n"})
    chat.writes("c")
    other.writes("d")
    project.rewind(conversation="one")
    log = plain(snap("log", cwd=host).out).splitlines()
    assert log == [
        "7  ID  TIME  restore       before rewinding 1 turn of claude",
        "Turn of codex in conversation two: second",
        "  6  ID  TIME  codex    @    Write: d",
        "  3  ID  TIME  both     @~3  Write: b",
        "Turn of claude in conversation one: first \\x1b[2J",
        "  5  ID  TIME  claude   @~1  (rewound)  Write: c",
        "  4  ID  TIME  you      @~2",
        "  2  ID  TIME  claude   @~4  (rewound)  Write: a",
        "1  ID  TIME  you      @~5",
    ]
    for view in ("--stat", "-p"):
        lines = plain(snap("log", view, cwd=host).out).splitlines()
        assert [line for line in lines if "TIME" in line or line.startswith("Turn")] == log
    assert "author:  codex and you\nprompt:  second\n" in snap("show", "@3", cwd=host).out
    assert "snapshot  (rewound)\n" in snap("show", "@2", cwd=host).out


def test_changes_that_the_next_prompt_found_stay_with_their_turn(chat, host):
    chat.prompt("do damage")
    chat.writes("damage", is_ended=False)
    chat.prompt("never mind")
    assert plain(snap("log", "-n", "1", cwd=host).out) == (
        "Turn of claude in conversation one: do damage\n  2  ID  TIME  unknown  @\n"
    )
    shown = snap("show", cwd=host).out
    assert "author:  unknown\nprompt:  do damage\n" in shown and "by=" not in shown
    said = snap("rewind", "--yes", "--accept", "unknown_author", cwd=host).err
    assert "Taking back the turn of claude in conversation one: do damage\n" in said


def test_a_prompt_that_proves_not_to_be_typed_gets_no_heading(chat, host):
    for prompt in ("typed", "feedback"):
        chat.prompt(f"{prompt} prompt")
        chat.writes(prompt)
        chat.report("turn_end", answers="typed prompt" if prompt == "feedback" else None)
    assert plain(snap("log", "-n", "2", cwd=host).out).splitlines() == [
        "Turn of claude in conversation one: typed prompt",
        "  3  ID  TIME  claude   @    Write: feedback",
        "  2  ID  TIME  claude   @~1  Write: typed",
    ]


class TestAChangeInDoubt:
    """It came after the last checkpoint."""

    @pytest.fixture(autouse=True)
    def turns(self, chat):
        chat.prompt("earlier")
        chat.writes("good")
        chat.prompt("do damage")
        chat.writes("sure")
        chat.writes("doubtful", is_ended=False)

    def asked(self, host):
        terminal = on_terminal("rewind", cwd=host)
        terminal.expect_exact("the turn of claude in conversation one: do damage")
        terminal.expect(
            "doubtful +this change may not be the agent's, since the end of Write was never reported"
        )
        terminal.expect_exact("[t]ake them back too, [k]eep them and rewind the rest, or [s]top?")
        return terminal

    @pytest.mark.parametrize(
        ("answer", "code", "left", "advice"),
        [("t", 0, set(), "rewind"), ("k", 4, {"doubtful"}, "rewind --turns 2 --on-conflict skip")],
    )
    def test_the_answer_is_followed_and_the_advice_reaches_the_turn_before(
        self, host, answer, code, left, advice
    ):
        terminal = self.asked(host)
        terminal.sendline(answer)
        terminal.expect_exact("Make these changes to the project?")
        terminal.sendline("y")
        said, status = finish(terminal)
        assert (status, set(read(host))) == (code, {"old", "good", *left}) and f"`snap {advice}`" in said
        snap(*advice.split(), "--yes", cwd=host, code=code)
        assert set(read(host)) == {"old", *left}

    @pytest.mark.parametrize("answer", ["s", ""])
    def test_stopping_writes_nothing(self, host, answer):
        before, terminal = read(host), self.asked(host)
        terminal.sendline(answer)
        assert "Nothing was changed" in finish(terminal)[0] and read(host) == before

    def test_without_a_terminal_it_is_refused(self, host):
        before, said = read(host), snap("rewind", "--yes", cwd=host, code=3).err
        assert said.count("never reported") == 1 and "doubtful" in said and read(host) == before


def test_a_doubt_about_the_whole_turn_is_told_once_and_asked_about(chat, host):
    chat.report("tool")
    chat.writes("later")
    assert snap("rewind", "--yes", cwd=host, code=3).err.count("before the first checkpoint") == 1
    terminal = on_terminal("rewind", cwd=host)
    for question, answer in [("[t]ake back what was recorded, or [s]top?", "t"), ("Make these changes", "y")]:
        terminal.expect_exact(question)
        terminal.sendline(answer)
    assert finish(terminal)[1] == 4 and set(read(host)) == {"old"}
