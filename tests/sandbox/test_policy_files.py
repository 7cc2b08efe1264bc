import json
import os

import pytest

from snapstore import InputError, SandboxOptions
from support import needs
from support.files import Executable, write
from support.processes import finish, on_terminal, snap

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def default_provider(config):
    needs.bubblewrap()


def values(project, **options):
    return [(item.key, item.value, item.layer) for item in project.policy(SandboxOptions(**options)).values]


def refused(host, *flags, **options):
    """The error of a run that never started, and left no run behind."""
    result = snap("run", "--json", *flags, "--", "true", cwd=host, code=125, **options)
    assert snap("ps", "--all", "--json", cwd=host).json == {"runs": []}
    return result.json["error"]


def test_show_gives_each_value_with_its_layer(host, config):
    write(config, {"settings.toml": '[sandbox]\nisolation = "fresh"\nenv = ["TOKEN=secret"]\n'})
    write(host, {".snapstore/sandbox.json": '{"disableTmpWrite": true}'})
    shown = snap("policy", "show", "--network", "block", cwd=host).out
    assert [line.split()[:3] for line in shown.splitlines()[3:]] == [
        ["provider", "bwrap", "built-in"],
        ["isolation", "fresh", "user"],
        ["type", "workspace_readwrite", "built-in"],
        ["disableTmpWrite", "true", "project"],
        ["enableSharedBuildCache", "false", "built-in"],
        ["network.mode", "block", "flags"],
        ["env", "TOKEN", "user"],
    ]
    assert shown.startswith(
        "provider bwrap: writes stay in the workspace, no temporary files, network blocked\n"
    )
    assert "secret" not in shown + snap("policy", "show", "--json", cwd=host).out


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_save_them_read_like_clean_ones(project, config, encoding):
    clean = {
        "sandbox.json": '{"type": "workspace_readonly", "networkPolicy": {"allow": ["example.com"]}}',
        "settings.toml": '[sandbox]\nisolation = "fresh"\nenv = ["URL=a//b,]"]\n',
    }
    write(config, clean)
    expected = values(project)
    untidy = {
        "sandbox.json": '// ours\r\n{"$schema": "a//b", /* "x": */ "Type": "Workspace_ReadOnly",\r\n'
        '"networkpolicy": {"allow": [" EXAMPLE.com", // the API\r\n], "deny": null,},}\r\n',
        "settings.toml": '# ours\r\n[ Sandbox ]\r\n\tISOLATION="Fresh"  \r\nenv = ["URL=a//b,]",]',
    }
    write(config, {name: text.encode(encoding) for name, text in untidy.items()})
    assert values(project) == expected and ("type", "workspace_readonly", "user") in expected


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        (
            "settings.toml",
            "[sandbox]\nprovder = 'x'",
            "sandbox.provder is not a known key; did you mean provider?",
        ),
        ("settings.toml", "[agents.qa]\ncommand = 'pytest'", "agents.qa.command must be a list"),
        ("settings.toml", "[network]\nallow = ['example.com']", "network.allow[0] cannot be 'example.com'"),
        ("settings.toml", "[sandbox.providers.dockr]", "sandbox.providers cannot be 'dockr'"),
        ("settings.toml", "[sandbox", "is not valid TOML"),
        ("settings.toml", "[network]\nmode = block\n", "(at line 2, column 8): mode = block"),
        (
            "settings.toml",
            "[network]\rmode = “block”",
            "mode = “block” (this line has a left double quotation mark)",
        ),
        (
            "settings.toml",
            '[network]\nmode = "block”',
            'mode = "block” (this line has a right double quotation mark)',
        ),
        (
            "settings.toml",
            '[network]\nmode = "block”\n',
            'mode = "block” (this line has a right double quotation mark)',
        ),
        (
            "settings.toml",
            '[network]\nmode\xa0= "block" # “”',
            "has a no-break space",
        ),
        ("settings.toml", "# one\n\ufeff[network]", "has a zero width no-break space"),
        ("settings.toml", b"# one\n# caf\xe9", "is not valid UTF-8, at line 2"),
        ("sandbox.json", "{\n/* */ “type”: 1}", "“type”: 1} (this line has a left double quotation mark)"),
        ("sandbox.json", '{"type": "insecure_none”}', "has a right double quotation mark"),
        ("sandbox.json", '{\n\xa0"type": 1}', "has a no-break space"),
        (
            "sandbox.json",
            '{"networkPolicy": {"alow": []}}',
            "networkPolicy.alow is not a known key; did you mean allow",
        ),
        ("sandbox.json", '{"disableTmpWrite": "yes"}', "disableTmpWrite must be true or false"),
        ("sandbox.json", '{"type": "insecure_none", "TYPE": "insecure_none"}', "TYPE is given twice"),
        (
            "sandbox.json",
            '{"additionalReadonlyPaths": ["\\u0000"]}',
            "additionalReadonlyPaths[0] holds a NUL",
        ),
        ("sandbox.json", '{\n// one\n"type" 1}', "line 3"),
        ("sandbox.json", "[" * 100_000, "is not valid JSON"),
        ("sandbox.json", "{}".encode("utf-16-le"), "{\\x00}\\x00"),
        ("sandbox.json", "[]", "must be a table"),
    ],
    ids=lambda value: value[:30],
)
def test_a_malformed_file_is_refused_by_file_and_key(host, name, text, said):
    write(host, {f".snapstore/{name}": text})
    error = refused(host)
    assert error["kind"] == "bad_file"
    assert error["message"].startswith(str(host / ".snapstore" / name)) and said in error["message"]


def test_a_file_that_is_too_large_or_no_file_is_refused_at_once(host, config):
    os.mkfifo(config / "sandbox.json")
    assert "is not a regular file" in refused(host)["message"]
    with open(config / "settings.toml", "wb") as file:
        file.truncate(17 << 20)
    assert refused(host)["kind"] == "limit"


@pytest.mark.parametrize("form", ["{} = 1", "[{}]", "[[ {} ]]", "x = {{ y = 1, {} = 1 }}"])
@pytest.mark.parametrize("part", ["a", ' "a.\\"" ', "''"])
def test_a_key_with_thousands_of_parts_is_refused_by_a_limit(project, config, form, part):
    write(config, {"settings.toml": form.format(".".join([part] * 30_000))})
    with pytest.raises(InputError, match="limit of 32 parts"):
        project.policy()


def test_dots_in_a_value_are_no_key(project, config):
    write(config, {"settings.toml": f'[sandbox]\nenv = ["A={"a." * 100}"]'})
    assert ("env", "A", "user") in values(project)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("settings.toml", '[sandbox]\nprovider = "HUGE"'),
        ("settings.toml", '[sandbox]\nimage = "HUGE"'),
        ("settings.toml", '[sandbox]\nhome_copy = ["HUGE"]'),
        ("settings.toml", '[checkpoints]\nmax_age = "HUGE"'),
        ("settings.toml", '[agents.qa]\nenvironment = "HUGE"'),
        ("settings.toml", "HUGE = 1"),
        ("sandbox.json", '{"HUGE": 1, "HUGE": 2}'),
        ("sandbox.json", '{"additionalReadonlyPaths": ["HUGE"]}'),
        ("sandbox.json", '{"networkPolicy": {"allow": ["éHUGE"]}}'),
    ],
)
def test_a_huge_value_gives_a_short_message(project, config, name, text):
    write(config, {name: text.replace("HUGE", "x" * 100_000)})
    with pytest.raises(InputError) as caught:
        project.policy(SandboxOptions(agent="qa"))
    assert "xxx...xxx" in caught.value.message and len(caught.value.message + caught.value.hint) < 1000


@pytest.mark.parametrize("text", ["", " \r\n", "\ufeff", "// later\n"])
def test_an_empty_sandbox_file_gets_a_warning(project, host, text):
    write(host, {".snapstore/sandbox.json": text})
    (warning,) = project.policy().warnings
    assert warning.startswith(f"{host}/.snapstore/sandbox.json is empty, so it sets nothing")
    write(host, {".snapstore/sandbox.json": "{}"})
    assert project.policy().warnings == ()


def test_the_limits_in_cursors_user_file_hold_unless_ours_is_there(project, host, config, tmp_path):
    before = values(project)
    limits = {"type": "workspace_readonly", "disableTmpWrite": True, "networkPolicy": {"default": "deny"}}
    write(tmp_path, {"home/.cursor/sandbox.json": json.dumps(limits)})
    assert set(values(project)) >= {
        ("type", "workspace_readonly", "user"),
        ("disableTmpWrite", True, "user"),
        ("networkPolicy.default", "deny", "user"),
    }
    assert "home/.cursor/sandbox.json" in refused(host, "--provider", "local")["message"]
    write(tmp_path, {"home/.cursor/sandbox.json": "{"})
    assert ".cursor/sandbox.json is not valid JSON" in refused(host)["message"]
    write(config, {"sandbox.json": "{}"})
    assert values(project) == before


def test_a_command_cannot_do_what_cursors_user_file_forbids(host, tmp_path):
    needs.bubblewrap()
    snap("run", "--", "touch", "new", cwd=host)
    write(tmp_path, {"home/.cursor/sandbox.json": '{"type": "workspace_readonly"}'})
    assert "Read-only" in snap("run", "--", "touch", "new", cwd=host, code=1).err


def test_cursors_user_file_opens_nothing(project, tmp_path):
    before, file = values(project), "home/.cursor/sandbox.json"
    grants = {"additionalReadonlyPaths": ["/usr"], "additionalReadwritePaths": ["~"]}
    looser = {"type": "insecure_none", "enableSharedBuildCache": True, "networkPolicy": {"default": "allow"}}
    write(tmp_path, {file: json.dumps(grants | looser)})
    assert values(project) == before

    write(tmp_path, {file: '{"networkPolicy": {"default": "allow", "deny": ["bad.example"]}}'})
    for hosts, default in ([], "allow"), (["good.example"], "deny"):
        shown = {item.key: item.value for item in project.policy(SandboxOptions(allow_hosts=hosts)).values}
        assert (shown["networkPolicy.default"], shown["networkPolicy.deny"]) == (default, "bad.example")


def test_a_character_that_the_locale_lacks_is_named_as_the_cause(host, config):
    write(config, {"settings.toml": '[workspace]\nwith = ["café"]'})
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    error = refused(host, env=locale)
    assert "workspace.with[0] has a character that ascii cannot encode" in error["message"]


def test_cursors_file_counts_unless_ours_is_there_and_its_unknown_keys_only_warn(project, host):
    write(host, {".cursor/sandbox.json": '{"type": "workspace_readonly", "networkPolicy": {"version": 1},}'})
    assert ("type", "workspace_readonly", "project") in values(project)
    result = snap("run", "--", "sh", "-c", "! touch new", cwd=host)
    assert "sandbox.json: networkPolicy.version is not a known key" in result.err
    write(host, {".snapstore/sandbox.json": "{}"})
    assert ("type", "workspace_readwrite", "built-in") in values(project)


@pytest.mark.parametrize(
    "rules",
    [
        {"type": "workspace_readonly"},
        {"disableTmpWrite": True},
        {"networkPolicy": {}},
        {"additionalReadonlyPaths": ["/usr"]},
    ],
)
def test_a_policy_that_the_provider_cannot_enforce_is_refused(host, config, rules):
    write(config, {"sandbox.json": json.dumps(rules)})
    error = refused(host, "--provider", "local")
    assert (
        error["kind"] == "unenforceable"
        and f"{next(iter(rules))} in {config}/sandbox.json" in error["message"]
    )
    assert refused(host, "--provider", "local", "--dry-run")["kind"] == "unenforceable"


def test_a_disabled_provider_is_refused_and_a_dry_run_counts_as_local(host, config):
    write(config, {"settings.toml": "[sandbox.providers.bwrap]\nenabled = false"})
    error = refused(host, "--provider", "bwrap")
    assert f"sandbox.providers.bwrap.enabled in {config}/settings.toml" in error["message"]
    assert snap("run", "--dry-run", "--json", "--provider", "bwrap", cwd=host).json["provider"] == "bwrap"
    write(config, {"settings.toml": "[sandbox.providers.local]\nenabled = false"})
    assert refused(host, "--dry-run")["kind"] == "provider_disabled"


def test_without_a_working_bwrap_landlock_takes_what_it_can_enforce(host, config, tmp_path):
    needs.landlock()
    write(tmp_path, {"bin/bwrap": Executable(b"#!/bin/sh\necho 'bwrap: no namespaces' >&2; exit 1\n")})
    (config / "settings.toml").unlink(missing_ok=True)
    env = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin"}
    assert refused(host, "--provider", "bwrap", env=env)["kind"] == "provider_down"
    write(config, {"sandbox.json": '{"type": "workspace_readonly"}'})
    error = refused(host, env=env)
    assert "no namespaces" in error["message"] and "landlock cannot enforce a read-only" in error["message"]
    assert "user.max_user_namespaces" in error["hint"] and "--provider local" not in error["hint"]
    write(config, {"sandbox.json": "{}"})
    assert snap("run", "--json", "--", "true", cwd=host, env=env).json["provider"] == "landlock"


def test_a_project_cannot_switch_isolation_off_or_choose_the_cloud(host):
    write(host, {".snapstore/settings.toml": "[sandbox.providers.bwrap]\nenabled = false"})
    assert refused(host)["kind"] == "untrusted"
    write(host, {".snapstore/settings.toml": '[sandbox]\nprovider = "local"'})
    assert refused(host)["kind"] == "untrusted"
    write(host, {".snapstore/settings.toml": '[environments.big]\nprovider = "daytona"'})
    assert "cannot choose a cloud provider" in refused(host, "--environment", "big", "--trust")["message"]


def test_a_project_cannot_widen_a_list_that_a_flag_gave(host):
    write(host, {".snapstore/sandbox.json": '{"networkPolicy": {"default": "allow"}}'})
    assert "connect to every public host" in refused(host, "--allow-host", "example.com")["message"]


def test_what_a_project_opens_up_needs_a_yes_once(host, tmp_path):
    write(tmp_path, {"data/canary": "seen", "more/canary": ""})
    write(host, {".snapstore/sandbox.json": '{"additionalReadonlyPaths": ["../data"]}'})
    error = refused(host, "--yes")
    assert f"read {tmp_path}/data" in error["message"] and "--trust" in error["hint"]
    command = ("--", "cat", "../data/canary")
    assert snap("run", "--trust", *command, cwd=host).out == snap("run", *command, cwd=host).out == "seen"
    # The same words, which now mean another folder.
    (tmp_path / "data").rename(tmp_path / "old")
    (tmp_path / "data").symlink_to("more")
    assert f"read {tmp_path}/more" in snap("run", *command, cwd=host, code=125).err


def test_the_trust_question_is_asked_on_a_terminal(host):
    write(host, {".snapstore/settings.toml": '[sandbox]\nenv = ["TOKEN"]'})
    for answer, code in (("n", 125), ("y", 0)):
        terminal = on_terminal("run", "--yes", "--", "printenv", "TOKEN", cwd=host, env={"TOKEN": "canary"})
        terminal.expect(r"(?s)get the variable TOKEN.*\[y/N\]")
        terminal.sendline(answer)
        output, status = finish(terminal)
        assert (status, "canary" in output) == (code, code == 0)
    write(host, {".snapstore/settings.toml": '[sandbox]\nenv = ["TOKEN"] # edited'})
    snap("run", "--", "true", cwd=host, code=125)


def test_policy_comes_from_the_host_and_never_from_the_workspace(host, tmp_path):
    write(host, {"file": ""})
    write(snap("in", cwd=host).out.strip(), {".snapstore/sandbox.json": '{"type": "insecure_none"}'})
    snap("exec", "--trust", "--", "sh", "-c", '! test -e "$0"', host / "file", cwd=host)


def test_an_agent_brings_its_command_and_isolation(host, config):
    write(config, {"settings.toml": '[agents.qa]\ncommand = ["echo", "tested"]\nisolation = "fresh"'})
    assert snap("run", "--agent", "qa", cwd=host).out == "tested\n"
    assert not snap("run", "--json", "--", "true", cwd=host).json["reused"]
    assert not snap("run", "--json", "--agent", "qa", cwd=host).json["reused"]
    assert snap("run", "--json", "--agent", "qa", "--isolation", "reuse", cwd=host).json["reused"]
    assert "did you mean qa?" in snap("run", "--agent", "QA", cwd=host, code=125).err


def test_the_administrator_has_the_last_word(project, administrator):
    write(
        administrator,
        {"settings.toml": '[network]\nmode = "block"', "sandbox.json": '{"type": "workspace_readonly"}'},
    )
    assert ("network.mode", "block", "administrator") in values(project, network="allow_all")
    with pytest.raises(InputError, match=f"type in {administrator}/sandbox.json"):
        project.copy_in(sandbox=SandboxOptions(provider="local"))
    assert project.copy_in().execute(["touch", "new"]).exit_code == 1


def test_options_from_a_program_are_checked_too(project):
    for wrong in ({"provider": "chroot"}, {"allow_hosts": "example.com"}, {"env": ["A B"]}):
        with pytest.raises(InputError, match=next(iter(wrong))):
            project.copy_in(sandbox=SandboxOptions(**wrong))
