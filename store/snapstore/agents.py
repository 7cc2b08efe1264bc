"""The table of coding agents: how a run starts them, their hooks, and the files that they obey."""

import os
import sys
from collections.abc import Mapping, Sequence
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


class AgentPreset(Struct, frozen=True, kw_only=True):
    """What `--agent` needs to start one in a sandbox. Paths are relative to the home folder."""

    program: str
    always: tuple[str, ...] = ()
    """The first arguments of each command line that is built for it."""
    subcommands: tuple[str, ...] = ()
    """After `--`, these start the agent's arguments. None may be the name of a common program."""
    mode_flags: tuple[str, ...] = ()
    """With one of these, the user has chosen between a chat and a headless turn."""
    prompt: tuple[str, ...] = ("--", "{}")
    """The last words for a chat that starts with a prompt, which replaces `{}`."""
    headless: tuple[str, ...] = ()
    headless_prompt: tuple[str, ...] = ("--", "{}")
    unattended: tuple[str, ...] = ()
    """They approve every action, for an isolated command that has nobody to ask."""
    resume: tuple[str, ...] = ("--continue",)
    chat_resumes_with_prompt: bool = True
    """If not, its chat sends a first prompt without waiting for the conversation to load, or drops it."""
    resume_flags: tuple[str, ...] = ("--continue", "--resume", "-r", "--session-id")
    conversations: tuple[str, ...] = ()
    """Patterns, of which one matches once there is something to resume."""
    resumes_elsewhere: bool = False
    """Whether it finds a conversation that began at another path, once the next two are dealt with."""
    indexes: tuple[str, ...] = ()
    """Files that name the old paths, and that it makes again."""
    files_naming_folder: tuple[str, ...] = ()
    """Text files in which the old path must be replaced."""

    without_sandbox: tuple[str, ...] = ()
    """They turn off the agent's own sandbox."""
    unattended_has_no_sandbox: bool = False
    has_sandbox_by_default: bool = False
    sandbox_off_words: tuple[str, ...] = ()
    """A command line that contains one of these has turned it off."""
    permission_flags: tuple[str, ...] = ()
    """With one of these, the user has chosen what the agent may do."""
    skips_trust_question: bool = False
    """Whether the preset makes the agent trust the folder, which it knows only by another path."""
    variables_file: str = ""
    """In a folder that it trusts, it takes variables from this file, such as the address of its service."""

    key_variables: tuple[str, ...]
    passed_variables: tuple[str, ...] = ()
    """They say where a key belongs, so it must not go without them."""
    variables: Mapping[str, str] = {}
    variables_if_isolated: Mapping[str, str] = {}
    variables_with_login: Mapping[str, str] = {}

    user_files: tuple[str, ...]
    """Instructions and settings. Never a whole folder, which holds the login and the conversations."""
    moved_by: Mapping[str, str] = {}
    """The variables with which a user keeps a folder elsewhere, each with that folder."""
    first_files: Mapping[str, str] = {}
    """What a new home needs, with its content."""

    login: tuple[str, ...] = ()
    """The arguments that log in. Without any, the chat does that."""
    login_without_callback: tuple[str, ...] = ()
    login_file: str = ""
    """A JSON file. Empty if the agent has none that holds only its login."""
    login_fields: tuple[str, ...] = ()
    """What a run may change in that file. None may name a program, an address or a setting."""
    has_many_logins: bool = False
    """Whether logging in adds to the file."""

    def are_arguments(self, words: Sequence[str]) -> bool:
        """Whether they start as no command could, and so are for the agent."""
        # No flag's name has a space, whereas a prompt may be a list, or begin by naming a flag.
        is_flag = words[0].startswith("-") and len(words[0].partition("=")[0].split()) == 1
        return is_flag or words[0] in self.subcommands

    @staticmethod
    def is_prompt(words: Sequence[str]) -> bool:
        """Chinese and Japanese have no spaces. A path may have some."""
        is_sentence = len(words) == 1 and (len(words[0].split()) > 1 or not words[0].isascii())
        if is_sentence and words[0].startswith("/"):
            # An agent's own command, as in "/review the diff".
            first = words[0].split()[0]
            return first.count("/") == 1 and not (os.path.lexists(first) or os.path.lexists(words[0]))
        return is_sentence and not words[0].startswith(("./", "../"))


def _each(start: str, endings: str) -> tuple[str, ...]:
    return tuple(start + ending for ending in endings.split())


class Agent(Struct, frozen=True, kw_only=True):
    """What snapstore knows of one coding agent."""

    name: str
    title: str
    preset: AgentPreset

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
        preset=AgentPreset(
            program="claude",
            mode_flags=("-p", "--print"),
            headless=("--print",),
            unattended=("--dangerously-skip-permissions",),
            resume_flags=("--continue", "-c", "--resume", "-r", "--session-id"),
            conversations=(".claude/projects/*/*.jsonl",),
            without_sandbox=("--settings", '{"sandbox":{"enabled":false}}'),
            permission_flags=("--permission-mode", "--allowedTools", "--allowed-tools", "--settings"),
            key_variables=("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_AUTH_TOKEN"),
            passed_variables=("ANTHROPIC_BASE_URL", "ANTHROPIC_MODEL"),
            variables={"DISABLE_AUTOUPDATER": "1"},
            # Otherwise it refuses to skip permissions as root.
            variables_if_isolated={"IS_SANDBOX": "1"},
            user_files=_each(
                ".claude/",
                "*.md settings.json keybindings.json agents commands hooks output-styles rules skills",
            ),
            moved_by={"CLAUDE_CONFIG_DIR": ".claude"},
            # The user's own file lists their projects and prompts. Without one, each run would start a tour.
            first_files={".claude.json": '{"hasCompletedOnboarding": true}'},
            login=("auth", "login"),
            login_file=".claude/.credentials.json",
            login_fields=(
                *_each("claudeAiOauth.", "accessToken refreshToken expiresAt refreshTokenExpiresAt"),
                *_each("claudeAiOauth.", "scopes subscriptionType rateLimitTier"),
            ),
        ),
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
        preset=AgentPreset(
            program="codex",
            always=(
                # The chat would copy 400 MB into the home for a server, which Landlock does not let start.
                *("-c", "features.daemon_auto_start=false"),
                *("-c", "cli_auth_credentials_store=file"),
            ),
            subcommands=("exec", "resume", "review", "fork"),
            headless=("exec", "--skip-git-repo-check"),
            unattended=("--dangerously-bypass-approvals-and-sandbox",),
            # The run's home has only its own conversations, and the workspace's path may have changed.
            resume=("resume", "--last", "--all"),
            resume_flags=(),
            conversations=(".codex/sessions/*/*/*/*",),
            resumes_elsewhere=True,
            indexes=(".codex/state_*.sqlite*",),
            # Otherwise it would go on working in the old folder.
            files_naming_folder=(".codex/sessions/*/*/*/*.jsonl",),
            without_sandbox=("--sandbox", "danger-full-access"),
            unattended_has_no_sandbox=True,
            has_sandbox_by_default=True,
            sandbox_off_words=("danger-full-access", "--yolo", "--dangerously-bypass-approvals-and-sandbox"),
            permission_flags=(
                *("-s", "--sandbox", "-a", "--ask-for-approval", "--approve-for-me", "--full-auto"),
                *("--yolo", "--dangerously-bypass-approvals-and-sandbox"),
                # These follow `-c`.
                *("sandbox_mode", "approval_policy"),
            ),
            key_variables=("CODEX_API_KEY", "OPENAI_API_KEY"),
            passed_variables=("OPENAI_BASE_URL",),
            user_files=(
                *_each(".codex/", "*.md *config.toml hooks.json agents hooks prompts rules skills"),
                _SHARED_SKILLS,
            ),
            moved_by={"CODEX_HOME": ".codex"},
            login=("login",),
            login_without_callback=("--device-auth",),
            login_file=".codex/auth.json",
            login_fields=(
                *("auth_mode", "OPENAI_API_KEY", "last_refresh"),
                *_each("tokens.", "id_token access_token refresh_token account_id"),
            ),
        ),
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
        preset=AgentPreset(
            program="gemini",
            mode_flags=("-p", "--prompt", "-i", "--prompt-interactive"),
            prompt=("--prompt-interactive={}",),
            headless_prompt=("--prompt={}",),
            unattended=("--approval-mode=yolo",),
            resume=("--resume=latest",),
            chat_resumes_with_prompt=False,
            conversations=(".gemini/tmp/*/chats/*",),
            resumes_elsewhere=True,
            files_naming_folder=(".gemini/projects.json", ".gemini/*/*/.project_root"),
            permission_flags=("--approval-mode", "-y", "--yolo", "--allowed-tools"),
            variables_file=".env",
            skips_trust_question=True,
            key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
            passed_variables=_each(
                "GOOGLE_", "GEMINI_BASE_URL GENAI_USE_VERTEXAI CLOUD_PROJECT CLOUD_LOCATION"
            ),
            variables={"GEMINI_CLI_TRUST_WORKSPACE": "true"},
            # Its sandbox is a container, which none of ours can start.
            variables_if_isolated={"GEMINI_SANDBOX": "false"},
            variables_with_login={"GOOGLE_GENAI_USE_GCA": "true"},
            user_files=(
                *_each(".gemini/", "*.md settings.json keybindings.json agents commands extensions hooks"),
                *(".gemini/policies", ".gemini/skills", _SHARED_SKILLS),
            ),
            moved_by={"GEMINI_CLI_HOME": ""},
            login_file=".gemini/oauth_creds.json",
            login_fields=("access_token", "refresh_token", "id_token", "expiry_date", "scope", "token_type"),
        ),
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
        preset=AgentPreset(
            program="cursor-agent",
            subcommands=("resume",),
            mode_flags=("-p", "--print"),
            headless=("--print", "--trust"),
            unattended=("--force",),
            conversations=(".cursor/chats/*/*", ".config/cursor/chats/*/*"),
            without_sandbox=("--sandbox", "disabled"),
            has_sandbox_by_default=True,
            sandbox_off_words=("--sandbox disabled",),
            permission_flags=("--sandbox", "--mode", "--plan"),
            skips_trust_question=True,
            key_variables=("CURSOR_API_KEY",),
            user_files=(
                *_each(".cursor/", "cli-config.json mcp.json hooks.json agents commands hooks rules skills"),
                _SHARED_SKILLS,
            ),
            moved_by={"CURSOR_CONFIG_DIR": ".cursor", "XDG_CONFIG_HOME": ".config"},
            login=("login",),
            login_file=".cursor/auth.json" if sys.platform == "darwin" else ".config/cursor/auth.json",
            login_fields=("accessToken", "refreshToken"),
        ),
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
        preset=AgentPreset(
            program="copilot",
            mode_flags=("-p", "--prompt", "-i", "--interactive"),
            prompt=("--interactive={}",),
            headless_prompt=("--prompt={}",),
            unattended=("--allow-all",),
            conversations=(".copilot/session-state/*",),
            resumes_elsewhere=True,
            files_naming_folder=(".copilot/session-state/*/workspace.yaml",),
            permission_flags=("--allow-tool", "--allow-all-tools", "--allow-all", "--yolo"),
            # Not GH_TOKEN, with which a command could push to the user's repositories.
            key_variables=("COPILOT_GITHUB_TOKEN", "COPILOT_PROVIDER_API_KEY"),
            passed_variables=_each("COPILOT_", "MODEL OFFLINE PROVIDER_BASE_URL PROVIDER_TYPE"),
            variables={"COPILOT_AUTO_UPDATE": "false"},
            user_files=(
                *_each(".copilot/", "*.md settings.json mcp-config.json agents hooks instructions skills"),
                _SHARED_SKILLS,
            ),
            moved_by={"COPILOT_HOME": ".copilot"},
        ),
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
        preset=AgentPreset(
            program="opencode",
            subcommands=("run",),
            mode_flags=("--prompt",),
            prompt=("--prompt={}",),
            headless=("run",),
            unattended=("--auto",),
            chat_resumes_with_prompt=False,
            resume_flags=("--continue", "-c", "--session", "-s"),
            conversations=(".local/share/opencode/opencode*.db",),
            permission_flags=("--auto",),
            key_variables=(
                *("OPENCODE_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENROUTER_API_KEY"),
                *("GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"),
            ),
            passed_variables=("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"),
            variables={"OPENCODE_DISABLE_AUTOUPDATE": "true"},
            user_files=(
                # Not every JSON file, since plugins keep logins there.
                *_each(".config/opencode/", "*.md *opencode.json *.jsonc config.json tui.json package.json"),
                *_each(".config/opencode/", "agent agents command commands plugin plugins"),
                *_each(".config/opencode/", "skill skills themes tool tools"),
                _SHARED_SKILLS,
            ),
            moved_by={"XDG_CONFIG_HOME": ".config", "XDG_DATA_HOME": ".local/share"},
            login=("auth", "login"),
            login_file=".local/share/opencode/auth.json",
            # Not `token`: an entry that has one makes it load settings from the address that is its name.
            login_fields=_each("*.", "type key access refresh expires accountId"),
            has_many_logins=True,
        ),
        settings_folder=".opencode",
        text_folders=("plans",),
        other_settings=(_SHARED_SKILLS, "opencode.json", "opencode.jsonc", "tui.json", "tui.jsonc"),
    ),
)
AGENTS: Mapping[str, Agent] = MappingProxyType({agent.name: agent for agent in _TABLE})
