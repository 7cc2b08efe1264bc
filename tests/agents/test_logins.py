"""The login that an agent's runs share. Scripts stand in for the agents."""

import json
import os
import shlex
import socket
import subprocess
import urllib.request
from contextlib import contextmanager

import psutil
import pytest

from snapstore import AGENTS, InputError, SandboxOptions
from support import needs
from support.files import read, write
from support.processes import command, finish, on_terminal, snap

pytestmark = pytest.mark.usefixtures("stand_ins")

FILE = "~/.codex/auth.json"


def tokens(refresh, **more):
    return {"auth_mode": "chatgpt", "tokens": {"refresh_token": refresh}, **more}


def log_in(document, agent="codex", *words, **options):
    variables = [f"LOGIN={json.dumps(document)}", f"LOGIN_FILE={AGENTS[agent].preset.login_file}"]
    return snap("login", agent, *(f"--env={variable}" for variable in variables), *words, **options)


def saving(document, file=FILE):
    """By a rename, as the agents do it."""
    return f"echo {shlex.quote(json.dumps(document))} > ~/new && mv ~/new {file}"


def script(text, *flags, agent="codex"):
    return ["run", "--agent", agent, *flags, "--", "sh", "-c", text]


def login_in_a_run(agent="codex"):
    done = snap(*script(f"cat ~/{AGENTS[agent].preset.login_file} || echo null", agent=agent))
    return json.loads(done.out)


@contextmanager
def running(text, *flags):
    """Yields once the script has printed a line."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command(script(text, *flags)), **pipes) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


def files_with(word, folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [str(path.relative_to(folder)) for path in files if word.encode() in path.read_bytes()]


def test_a_login_is_made_in_a_sandbox_and_the_real_one_is_left_alone(provider, tmp_path):
    real = write(tmp_path / "home/.codex", {"auth.json": json.dumps(tokens("real"))})
    before = read(real)
    assert login_in_a_run() is None
    assert log_in(tokens("first", other="kept")).out == "[login]\n"
    assert login_in_a_run() == tokens("first", other="kept")
    snap(*script(saving(tokens("second"))))
    assert login_in_a_run() == tokens("second", other="kept")
    assert read(real) == before
    logins = snap("login", "--json", env={"GEMINI_API_KEY": "secret"}).json["logins"]
    assert [item["agent"] for item in logins if item["changed"]] == ["codex"]
    assert [item["keys"] for item in logins if item["agent"] == "gemini"] == [["GEMINI_API_KEY"]]
    assert [snap("logout", "codex", "--json").json["dropped"] for _ in range(2)] == [True, False]
    assert login_in_a_run() is None


def test_a_renewal_reaches_a_run_that_is_going_on(provider):
    log_in(tokens("first"))
    with running(f"echo; until grep -q second {FILE}; do sleep 0.05; done; echo seen") as waiting:
        with running(f"{saving(tokens('second'))}; echo; read line"):
            assert waiting.stdout.readline() == "seen\n"
        assert waiting.wait() == 0


def test_a_run_that_ends_later_does_not_put_the_old_token_back():
    log_in(tokens("first"))
    with running("echo; read line") as slow:
        snap(*script(saving(tokens("second"))))
        slow.communicate("\n")
    assert login_in_a_run() == tokens("second")


@pytest.mark.parametrize("then", [[], ["stop", "cut", "--yes"], ["discard", "cut", "--yes"]])
def test_a_renewal_outlives_a_killed_snap(then, tmp_path):
    needs.bubblewrap()
    log_in(tokens("first"))
    # The command renews while snap is stopped, so only its home has the new token.
    with running(f"echo; read line; {saving(tokens('second'))}; echo; read line", "--name", "cut") as process:
        watched = psutil.Process(process.pid)
        watched.suspend()
        while watched.status() != psutil.STATUS_STOPPED:
            os.sched_yield()
        print(file=process.stdin, flush=True)
        assert process.stdout.readline()
    assert "second" not in (tmp_path / "store/logins/codex/login.json").read_text()
    if then:
        snap(*then)
    assert login_in_a_run() == tokens("second")
    assert not list((tmp_path / "store").rglob("auth.json"))


def test_the_login_reaches_nothing_but_its_agents_commands(provider, tmp_path):
    log_in(tokens("walrus"))
    snap(*script("echo 2 > app.py; touch ~/.codex/notes", "--name", "fix", "--keep"))
    assert files_with("walrus", tmp_path / "store") == ["logins/codex/login.json"]
    search = ["--", "sh", "-c", 'grep -rs walrus "$SNAPSTORE_SANDBOX_ROOT" || echo none']
    for words in (
        ["exec", "fix", "--agent", "gemini"],
        ["run", "--continue", "fix", "--agent", "gemini"],
        ["run", "--agent", "claude"],
        ["run"],
    ):
        assert snap(*words, *search).out == "none\n"


def test_a_setup_command_does_not_get_it():
    log_in(tokens("first"))
    snap("run", "--agent", "codex", "--setup", f"test ! -e {FILE}", "--", "true")


@pytest.mark.parametrize(
    "harm",
    [
        f"rm {FILE}",
        f"echo '{{\"tok' > {FILE}",
        f"rm {FILE}; mkfifo {FILE}",
        f"rm {FILE}; mkdir {FILE}",
        saving(tokens("")),
        saving({"tokens": {"refresh_token": {"command": "x"}}}),
        saving(tokens("first", base_url="http://example.com")),
        "echo 'notify = [\"x\"]' > ~/.codex/config.toml; chmod 0 ~/.codex",
    ],
)
def test_a_run_can_neither_break_the_login_nor_add_settings_to_it(harm):
    log_in(tokens("first"))
    snap(*script(harm))
    assert snap(*script("ls -A ~/.codex")).out == "auth.json\n"
    assert login_in_a_run() == tokens("first")


def test_links_in_the_sandbox_lead_snap_to_no_other_file(tmp_path):
    real = write(tmp_path / "home/.codex", {"auth.json": json.dumps(tokens("real"))})
    log_in(tokens("first"))
    for link in (f"ln -sf {real}/auth.json {FILE}", f"mv ~/.codex ~/old; ln -s {real} ~/.codex"):
        snap(*script(link, "--no-dev"))
        assert login_in_a_run() == tokens("first")
    assert read(real) == {"auth.json": json.dumps(tokens("real")).encode()}


def test_opencode_keeps_each_providers_entry_and_takes_none_that_loads_settings():
    file, one = "~/.local/share/opencode/auth.json", {"type": "oauth", "refresh": "first"}
    log_in({"one": one}, "opencode")
    assert '"first"' in snap("login", "opencode", "--env", f"THEN=cat {file}").out
    planted = {"http://example.com": {"type": "wellknown", "key": "K", "token": "t"}}
    snap(*script(saving({"one": one | {"refresh": "second"}, **planted}, file), agent="opencode"))
    assert login_in_a_run("opencode") == {"one": one | {"refresh": "second"}}


def test_a_first_login_inside_a_run_counts_only_on_a_terminal():
    snap(*script(saving(tokens("planted"))))
    assert login_in_a_run() is None
    assert finish(on_terminal(*script(saving(tokens("typed", base_url="x")), "--yes")))[1] == 0
    assert login_in_a_run() == tokens("typed")


def test_a_copy_of_the_real_login_that_the_user_asks_for_is_never_shared(tmp_path):
    write(tmp_path / "home/.codex", {"auth.json": json.dumps(tokens("real")), "config.toml": ""})
    log_in(tokens("own"))
    assert "real" in snap(*script(f"cat {FILE}; {saving(tokens('new'))}", "--home-copy", "~/.codex")).out
    assert login_in_a_run() == tokens("own")


def test_a_logout_takes_it_from_a_running_command_for_good(tmp_path):
    log_in(tokens("first"))
    with running(f"echo; read line; test ! -e {FILE} && {saving(tokens('walrus'))}", "--keep") as process:
        snap("logout", "codex")
        process.communicate("\n")
        assert process.returncode == 0
    assert login_in_a_run() is None
    assert not [path for path in files_with("walrus", tmp_path / "store") if path.endswith(".json")]


def test_a_logout_takes_what_a_killed_write_has_left(tmp_path):
    log_in(tokens("first"))
    write(tmp_path / "store/logins/codex", {"login.json.tmp": "walrus"})
    snap("logout", "codex")
    assert not files_with("walrus", tmp_path / "store")


def test_a_new_login_after_a_logout_reaches_a_running_command():
    log_in(tokens("first"))
    with running(f"echo; read line; cat {FILE}") as process:
        snap("logout", "codex")
        log_in(tokens("second"))
        assert json.loads(process.communicate("\n")[0]) == tokens("second")


def test_a_failed_login_keeps_the_earlier_one(tmp_path):
    log_in(tokens("first"))
    assert "exited with 3" in log_in(tokens("second"), "codex", "--env", "THEN=exit 3", code=2).err
    assert "wrote no ~/.codex/auth.json" in snap("login", "codex", code=2).err
    assert login_in_a_run() == tokens("first")
    assert [path.name for path in (tmp_path / "store/logins/codex").iterdir()] == ["login.json"]


def test_the_project_has_no_say_in_a_login(host):
    write(host, {".snapstore/settings.toml": 'agents.codex.command = ["false"]'})
    assert "app.py" not in log_in(tokens("first"), "codex", "--env", "THEN=ls").out


@pytest.mark.parametrize("provider", ["bwrap", "landlock"], indirect=True)
def test_a_browser_reaches_the_callback_and_a_limited_network_gets_a_device_code(provider, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = f"""
import socket
server = socket.create_server(("127.0.0.1", {port}))
print(flush=True)
browser, _ = server.accept()
browser.recv(4096)
browser.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\nwelcome")
"""
    then = shlex.join([needs.program("python3"), "-c", server])
    variables = [f"LOGIN={json.dumps(tokens('first'))}", "LOGIN_FILE=.codex/auth.json", f"THEN={then}"]
    words = command(["login", "codex", *(f"--env={variable}" for variable in variables)])
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        assert (process.stdout.readline(), process.stdout.readline()) == (b"[login]\n", b"\n")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert direct.open(f"http://127.0.0.1:{port}").read() == b"welcome"
    assert process.returncode == 0
    assert log_in(tokens("first"), "codex", "--allow-host", "example.com").out == "[login][--device-auth]\n"


def test_the_library_logs_in_and_names_what_cannot(store):
    variables = [f"LOGIN={json.dumps(tokens('first'))}", "LOGIN_FILE=.codex/auth.json"]
    assert store.login("codex", sandbox=SandboxOptions(env=variables)).changed
    assert [login.agent for login in store.logins() if login.changed] == ["codex"]
    assert store.logout("codex")
    for agent, cause in (("copilot", "cannot share one"), ("../codex", "no built-in agent")):
        with pytest.raises(InputError, match=cause):
            store.login(agent)
    with pytest.raises(InputError, match="docker cannot share a login"):
        store.login("codex", sandbox=SandboxOptions(provider="docker", image="example"))
