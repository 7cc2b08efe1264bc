"""What each coding agent calls its events, and where it keeps its hooks."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

Moment: TypeAlias = Literal["turn_start", "tool", "turn_end", "worktree_create", "worktree_remove"]


class Agent(NamedTuple):
    name: str
    title: str
    events: Mapping[str, Moment]
    project_file: str
    user_file: str
    home_variable: str = ""
    """If this is set, it names the folder of the user's file."""
    project_variable: str = ""
    """It names the folder in which the agent was started, whereas the event's `cwd` may follow `cd`."""
    timeout_units_per_second: int = 1
    groups_hooks: bool = True
    """Whether an event has a list of groups, each with a list of hooks, or simply a list of hooks."""
    required_settings: Mapping[str, object] = {}
    next_step: str = ""

    def user_path(self) -> Path:
        if folder := os.environ.get(self.home_variable):
            return Path(folder, os.path.basename(self.user_file))
        return Path.home() / self.user_file

    def event_names(self, *, of_worktrees: bool) -> list[str]:
        return [name for name, moment in self.events.items() if moment.startswith("worktree") == of_worktrees]


CLAUDE = Agent(
    "claude",
    "Claude Code",
    {
        "UserPromptSubmit": "turn_start",
        "PostToolUse": "tool",
        "PostToolUseFailure": "tool",
        "Stop": "turn_end",
        "WorktreeCreate": "worktree_create",
        "WorktreeRemove": "worktree_remove",
    },
    # The hook names a path of this machine, so it does not belong in the settings that a team shares.
    ".claude/settings.local.json",
    ".claude/settings.json",
    home_variable="CLAUDE_CONFIG_DIR",
    project_variable="CLAUDE_PROJECT_DIR",
)
CODEX = Agent(
    "codex",
    "Codex",
    {"UserPromptSubmit": "turn_start", "PostToolUse": "tool", "Stop": "turn_end"},
    ".codex/hooks.json",
    ".codex/hooks.json",
    home_variable="CODEX_HOME",
    next_step="Codex runs a hook only after you have trusted it, which `/hooks` there lets you do",
)
GEMINI = Agent(
    "gemini",
    "Gemini CLI",
    {"BeforeAgent": "turn_start", "AfterTool": "tool", "AfterAgent": "turn_end"},
    ".gemini/settings.json",
    ".gemini/settings.json",
    project_variable="GEMINI_PROJECT_DIR",
    timeout_units_per_second=1000,
    next_step="Gemini CLI runs a project's hooks only in a folder that you have trusted",
)
CURSOR = Agent(
    "cursor",
    "Cursor",
    {
        "beforeSubmitPrompt": "turn_start",
        "postToolUse": "tool",
        "postToolUseFailure": "tool",
        "stop": "turn_end",
    },
    ".cursor/hooks.json",
    ".cursor/hooks.json",
    groups_hooks=False,
    required_settings={"version": 1},
)
AGENTS = {agent.name: agent for agent in (CLAUDE, CODEX, GEMINI, CURSOR)}
