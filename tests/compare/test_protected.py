import pytest

from snapstore import AGENTS
from snapstore.compare import protected
from snapstore.operations.runs import sensitive_paths
from support.files import read, write

SETTINGS = [
    ".codex/hooks.json",
    ".codex/config.toml",
    ".codex/rules/allow.rules",
    ".gemini/settings.json",
    ".gemini/.env",
    ".gemini/commands/a.toml",
    ".claude/hooks/x.sh",
    ".claude/agents/a.md",
    ".claude/skills/a/SKILL.md",
    ".claude/status.sh",
    ".cursor/hooks/x.sh",
    ".github/hooks/a.json",
    ".github/copilot/settings.json",
    ".github/extensions/a/extension.mjs",
    ".github/mcp.json",
    ".agents/skills/a/SKILL.md",
    ".opencode/plugins/a.ts",
    ".opencode/package.json",
    "opencode.jsonc",
    ".worktreeinclude",
    "web/.GitHub/Hooks/a.json",
    "web/.claude/x.md/run.sh",
]
TEXT = [
    "AGENTS.md",
    "CLAUDE.md",
    ".claude/CLAUDE.md",
    ".claude/rules/a/b.md",
    ".gemini/GEMINI.md",
    ".cursor/rules/a.mdc",
    ".opencode/plans/a.md",
    ".github/copilot-instructions.md",
    ".github/instructions/a.md",
    ".github/CODEOWNERS",
    "hooks/a.json",
    "src/agents/a.py",
]


def test_an_apply_skips_what_steers_an_agent_and_writes_its_instructions(project, host):
    write(host, {"a": ""})
    run = project.copy_in()
    write(run.workspace, dict.fromkeys(SETTINGS + TEXT, "new"))
    run.copy_out()
    assert {item.reason for item in run.apply().skipped} == {"protected"}
    assert [path for path in SETTINGS + TEXT if (host / path).exists()] == TEXT
    run.apply(allow_protected=True)
    assert read(host).keys() >= set(SETTINGS)


@pytest.mark.parametrize("agent", AGENTS.values(), ids=AGENTS)
def test_each_entry_of_the_table_takes_effect(agent):
    for path in filter(None, (*agent.other_settings, agent.project_file)):
        assert protected.is_protected(path.encode()), path


def test_what_was_stored_under_a_shorter_list_is_worked_out_again(project, host, monkeypatch):
    searches = []
    monkeypatch.setattr(sensitive_paths, "remember", record(searches, sensitive_paths.remember))
    write(host, {"opencode.json": "1"})
    with monkeypatch.context() as earlier:
        earlier.setattr(protected, "_WHOLE", protected._WHOLE - {(b"opencode.json",)})
        earlier.setattr(protected, "VERSION", 1)
        earlier.setattr(sensitive_paths, "PROTECTED_VERSION", 1)
        run = project.copy_in()
        write(run.workspace, {"opencode.json": "22"})
        run.copy_out()
        assert (run.info().pending, run.info().held_back) == (1, 0)
    assert (run.info().pending, run.info().held_back) == (0, 1)
    project.copy_in()
    assert [found.protected for found in searches] == [[], [b"opencode.json"]]


def record(searches, remember):
    def recording(transaction, project, found):
        searches.append(found)
        remember(transaction, project, found)

    return recording
