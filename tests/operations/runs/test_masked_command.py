"""A run's record keeps its command without credentials."""

import pytest

from snapstore.operations.runs.masked_command import masked_command
from support.files import write
from support.processes import snap


@pytest.mark.parametrize(
    "words",
    [
        ["curl", "-H", "Authorization: Bearer %", "x"],
        ["sh", "-c", "API_KEY=% make test"],
        ["tool", "--token", "%", "next"],
        ["claude", "-p", "fix the token parser\nplease", ""],
        ["sh", "-c", 'TOKEN="$TOKEN" make test'],
    ],
)
def test_only_the_secret_is_replaced(words):
    assert masked_command([w.replace("%", "hunter2") for w in words]) == [
        w.replace("%", "***") for w in words
    ]


@pytest.mark.parametrize("start", [["tool", "--password", ""], ["env", "PASSWORD="], ["curl", "-u", "me:"]])
def test_a_secret_with_spaces_and_quotes_is_masked_whole(start):
    *before, last = start
    assert masked_command([*before, f"{last}a 'b' c", "next"]) == [*before, f"{last}***", "next"]


@pytest.mark.usefixtures("local_provider")
def test_the_command_gets_the_token_and_ps_does_not(host):
    command = ["echo", "--token", "hunter2"]
    assert "hunter2" in snap("run", "--keep", "--", *command, cwd=write(host, {"a": ""})).out
    [run] = snap("ps", "--json", cwd=host).json["runs"]
    assert run["command"] == ["echo", "--token", "***"]
