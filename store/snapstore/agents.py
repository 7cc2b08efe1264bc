"""The table of coding agents: their hooks, and the files of a project that they take orders from."""

import os
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Literal, TypeAlias

from msgspec import Struct

HookMoment: TypeAlias = Literal[
    "turn_start",
    "tool_start",
    "tool",
    "interrupt",
    "turn_end",
    "task_start",
    "task_end",
    "session_end",
    "worktree_create",
    "worktree_remove",
]


class Agent(Struct, frozen=True, kw_only=True):
    """What snapstore knows of one coding agent."""

    name: str
    title: str

    settings_folder: str = ""
    """All in it is protected, apart from `text_folders` and the Markdown files directly in it."""
    text_folders: tuple[str, ...] = ()
    """The folders in `settings_folder` that hold only text for the model, such as instructions and plans."""
    other_settings: tuple[str, ...] = ()
    """The other protected files and folders. Each has one or two parts, in lower case."""

    events: Mapping[str, HookMoment] = {}
    """Empty if the agent has no hooks that call a command."""
    passive_tools: tuple[str, ...] = ()
    """They write no file of the project, or only start or wait for a subagent whose own tools are reported.

    Every other tool can write, including one that is not known here.
    """
    file_tools: tuple[str, ...] = ()
    """They write only the files that their input names."""
    commands_outlive_calls: bool = False
    """Whether a command whose end is not reported may still be running after its turn."""
    subagents_name_parent: bool = True
    """If not, a subagent's tools may look like those of a new conversation that has had no prompt."""
    matcher_can_exclude: bool = True
    """Whether the regular expression that chooses a hook's tools may look ahead."""
    brief_events: tuple[str, ...] = ()
    """The agent gives their hooks three seconds at most."""
    project_file: str = ""
    user_file: str = ""
    home_variable: str = ""
    """If this is set, it names the folder of the user's file."""
    user_file_in_variable: str = ""
    """The file's path in that folder, if it does not lie directly in it."""
    project_variable: str = ""
    """It names the folder in which the agent was started, whereas the event's `cwd` may follow `cd`."""
    timeout_units_per_second: int = 1
    groups_hooks: bool = True
    """Whether an event has a list of groups, each with a list of hooks, or simply a list of hooks."""
    types_hooks: bool = True
    """Whether each hook has the field `type`."""
    required_settings: Mapping[str, object] = {}
    next_step: str = ""

    def user_path(self) -> Path:
        """The file that holds the hooks for all of the user's projects."""
        if folder := os.environ.get(self.home_variable):
            return Path(folder, self.user_file_in_variable or os.path.basename(self.user_file))
        return Path.home() / self.user_file

    def event_names(self, *, of_worktrees: bool) -> list[str]:
        """The events that make and remove worktrees, or else those that take checkpoints."""
        return [name for name, moment in self.events.items() if moment.startswith("worktree") == of_worktrees]


# A skill or a subagent is Markdown, but it can bring scripts, hooks, servers and permissions of its own.
_SHARED_SKILLS = ".agents/skills"

_TABLE = (
    Agent(
        name="claude",
        title="Claude Code",
        settings_folder=".claude",
        text_folders=("rules", "plans", "agent-memory"),
        other_settings=(".mcp.json", ".worktreeinclude"),
        events={
            "UserPromptSubmit": "turn_start",
            "PreToolUse": "tool_start",
            "PostToolUse": "tool",
            "PostToolUseFailure": "tool",
            "PermissionDenied": "tool",
            "Interrupt": "interrupt",
            "Stop": "turn_end",
            "StopFailure": "turn_end",
            "SubagentStart": "task_start",
            "SubagentStop": "task_end",
            "SessionEnd": "session_end",
            "WorktreeCreate": "worktree_create",
            "WorktreeRemove": "worktree_remove",
        },
        passive_tools=(
            *("Read", "Glob", "Grep", "LSP", "WebFetch", "WebSearch", "ToolSearch"),
            *("ListMcpResourcesTool", "ReadMcpResourceTool", "AskUserQuestion", "ScheduleWakeup"),
            *(
                "EnterPlanMode",
                "ExitPlanMode",
                "TodoWrite",
                "TaskCreate",
                "TaskGet",
                "TaskList",
                "TaskUpdate",
            ),
            *("Agent", "Task", "TaskOutput", "SendMessage"),
            # These start in one project and end in another, and a rewind should not take a worktree apart.
            *("EnterWorktree", "ExitWorktree"),
        ),
        file_tools=("Edit", "MultiEdit", "Write", "NotebookEdit"),
        # The hook names a path of this machine, so it does not belong in the settings that a team shares.
        project_file=".claude/settings.local.json",
        user_file=".claude/settings.json",
        home_variable="CLAUDE_CONFIG_DIR",
        project_variable="CLAUDE_PROJECT_DIR",
    ),
    Agent(
        name="codex",
        title="Codex",
        # Its `rules` are no instructions: they say which commands run without a question.
        settings_folder=".codex",
        other_settings=(_SHARED_SKILLS, ".agents/plugins"),
        events={
            "UserPromptSubmit": "turn_start",
            "PreToolUse": "tool_start",
            "PostToolUse": "tool",
            "Interrupt": "interrupt",
            "Stop": "turn_end",
            "SubagentStart": "task_start",
            "SubagentStop": "task_end",
            "SessionEnd": "session_end",
        },
        passive_tools=(
            *("view_image", "web_search", "tool_search", "update_plan", "list_agent_models"),
            *("list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource"),
            # A hook gets some tools' names with their namespace in front, and nothing between the two.
            *(
                prefix + name
                for namespace, names in (
                    ("message_user", "request_user_input"),
                    ("goals", "create_goal get_goal update_goal"),
                    ("multi_agent_v1", "spawn_agent wait_agent send_input resume_agent close_agent"),
                    ("collaboration", "spawn_agent wait_agent send_message followup_task list_agents"),
                )
                for name in names.split()
                for prefix in ("", namespace)
            ),
        ),
        file_tools=("apply_patch",),
        commands_outlive_calls=True,
        matcher_can_exclude=False,
        brief_events=("Interrupt", "SessionEnd"),
        project_file=".codex/hooks.json",
        user_file=".codex/hooks.json",
        home_variable="CODEX_HOME",
        next_step="Codex runs a hook only after you have trusted it, which `/hooks` there lets you do",
    ),
    Agent(
        name="gemini",
        title="Gemini CLI",
        settings_folder=".gemini",
        text_folders=("plans",),
        other_settings=(_SHARED_SKILLS, ".geminiignore"),
        events={
            "BeforeAgent": "turn_start",
            "BeforeTool": "tool_start",
            "AfterTool": "tool",
            "AfterAgent": "turn_end",
            "SessionEnd": "session_end",
        },
        passive_tools=(
            *("read_file", "read_many_files", "list_directory", "glob", "grep_search", "web_fetch"),
            *("google_web_search", "list_background_processes", "read_background_output", "ask_user"),
            *("update_topic", "write_todos", "enter_plan_mode", "exit_plan_mode", "activate_skill"),
            *("invoke_agent", "complete_task"),
        ),
        file_tools=("write_file", "replace"),
        project_file=".gemini/settings.json",
        user_file=".gemini/settings.json",
        home_variable="GEMINI_CLI_HOME",
        user_file_in_variable=".gemini/settings.json",
        project_variable="GEMINI_PROJECT_DIR",
        timeout_units_per_second=1000,
        next_step="Gemini CLI runs a project's hooks only in a folder that you have trusted",
    ),
    Agent(
        name="cursor",
        title="Cursor",
        settings_folder=".cursor",
        text_folders=("rules", "plans"),
        other_settings=(_SHARED_SKILLS, ".cursorignore"),
        events={
            "beforeSubmitPrompt": "turn_start",
            "preToolUse": "tool_start",
            "postToolUse": "tool",
            "postToolUseFailure": "tool",
            "stop": "turn_end",
            "subagentStart": "task_start",
            "subagentStop": "task_end",
            "sessionEnd": "session_end",
        },
        passive_tools=("Read", "Grep", "Glob", "ReadLints", "WebFetch", "WebSearch", "Task"),
        file_tools=("Write", "Delete"),
        subagents_name_parent=False,
        project_file=".cursor/hooks.json",
        user_file=".cursor/hooks.json",
        groups_hooks=False,
        types_hooks=False,
        required_settings={"version": 1},
    ),
    Agent(
        name="copilot",
        title="Copilot CLI",
        other_settings=(
            _SHARED_SKILLS,
            ".mcp.json",
            ".github/agents",
            ".github/copilot",
            ".github/extensions",
            ".github/hooks",
            ".github/lsp.json",
            ".github/mcp.json",
            ".github/skills",
        ),
        # With these spellings, it sends the same fields as Claude Code. A subagent has a prompt and a Stop.
        events={
            "UserPromptSubmit": "turn_start",
            "PreToolUse": "tool_start",
            "PostToolUse": "tool",
            "PostToolUseFailure": "tool",
            "Stop": "turn_end",
            "SessionEnd": "session_end",
        },
        passive_tools=(
            *("Read", "Glob", "Grep", "WebFetch", "WebSearch", "AskUserQuestion", "TodoWrite", "skill"),
            *("read_bash", "list_bash", "fetch_copilot_cli_documentation", "sql", "session_store_sql"),
            *("Agent", "read_agent", "write_agent", "list_agents"),
        ),
        file_tools=("Edit", "Write", "apply_patch"),
        # Not `.github/hooks`, which a team shares and which Copilot's cloud agent also runs.
        project_file=".github/copilot/settings.local.json",
        user_file=".copilot/settings.json",
        home_variable="COPILOT_HOME",
        project_variable="COPILOT_PROJECT_DIR",
        groups_hooks=False,
        next_step="Copilot CLI runs a project's hooks only in a folder that you have trusted",
    ),
    Agent(
        name="opencode",
        title="opencode",
        settings_folder=".opencode",
        text_folders=("plans",),
        other_settings=(_SHARED_SKILLS, "opencode.json", "opencode.jsonc", "tui.json", "tui.jsonc"),
    ),
)
AGENTS: Mapping[str, Agent] = MappingProxyType({agent.name: agent for agent in _TABLE})
