import pytest

from support.files import read, write
from support.processes import finish, on_terminal, snap

pytestmark = pytest.mark.slow

TEXT = "".join(f"{number}.\n" for number in range(10, 50))


@pytest.fixture
def run(project, host):
    write(host, {"a": TEXT, "z": "1\n"})
    started = project.copy_in()
    write(
        started.workspace,
        {"a": TEXT.replace("11.", "A").replace("13.", "B").replace("40.", "C"), "b": b"\0", "z": "2\n"},
    )
    started.copy_out()
    return started


def test_hunks_are_applied_by_id(run, host):
    first, second = snap("diff", "--json", "--hunks", cwd=host).json["changes"][0]["hunks"]
    snap("apply", "--hunk", second["id"], "--yes", cwd=host)
    assert read(host) == {"a": TEXT.replace("40.", "C").encode(), "z": b"1\n"}
    assert (
        "not among"
        in snap("apply", "--hunk", first["id"], "--hunk", second["id"], "--yes", cwd=host, code=3).err
    )
    assert "--hunk ID" in snap("apply", "-p", cwd=host, code=2).err


@pytest.mark.parametrize(
    ("keys", "lines", "others"),
    [
        ("?snyyyn", "BC", {"b": b"\0", "z": b"1\n"}),
        ("jyq", "C", {"z": b"1\n"}),
        ("ady", "ABC", {"z": b"2\n"}),
    ],
)
def test_the_keys_of_git_add_patch(run, host, keys, lines, others):
    terminal = on_terminal("apply", "-p", cwd=host)
    for key in keys:
        terminal.expect_exact(",?]?")
        terminal.sendline(key)
    assert finish(terminal)[1] == 0
    files = read(host)
    assert "".join(filter(str.isalpha, files.pop("a").decode())) == lines and files == others


def test_an_interrupt_applies_nothing(run, host):
    terminal = on_terminal("apply", "-p", cwd=host)
    terminal.expect_exact(",?]?")
    terminal.sendline("a")
    terminal.expect_exact(",?]?")
    terminal.sendintr()
    assert finish(terminal)[1] == 130 and (host / "a").read_text() == TEXT


def test_the_answers_survive_a_conflict(run, host):
    write(host, {"a": TEXT.replace("25.", "M")})
    terminal = on_terminal("apply", "-p", cwd=host)
    for question, key in ((",?]?", "y"), (",?]?", "q"), ("[y/N]", "y")):
        terminal.expect_exact(question)
        terminal.sendline(key)
    assert finish(terminal)[1] == 0
    assert "".join(filter(str.isalpha, (host / "a").read_text())) == "ABM"
