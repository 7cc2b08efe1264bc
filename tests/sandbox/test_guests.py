"""The same tests for each provider whose sandboxes have their own disk."""

import json
import os
import subprocess
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

import pytest

from snapstore import InputError, MachineError, SandboxOptions, Store, platforms
from snapstore.sandbox.providers import daytona as daytona_provider
from snapstore_bench.containers import podman_folder
from support import containers
from support.daytona_stand_in import Refused
from support.files import EMPTY_FOLDER, Executable, Link, read, write
from support.processes import command, finish, on_terminal, snap

pytestmark = pytest.mark.slow

ODD_NAMES = [
    "a b",
    "-x",
    "[slug]*",
    "back\\slash",
    "公共.cpp",
    os.fsdecode(b"\xff"),
    "long" * 50 + "/" + "n" * 200,
]
OTHER_ENGINES = {
    "docker-client": containers.docker_client,
    "dockerd": containers.docker_engine,
    "remote": containers.remote_podman,
    "rootless": containers.rootless_podman,
}


@pytest.fixture(scope="session")
def podman():
    with podman_folder() as folder, containers.podman(folder) as variables:
        yield variables


class Guests:
    def __init__(self, host, provider, image):
        self.host, self.provider, self.image = host, provider, image

    def snap(self, *args, **options):
        return snap(*args, cwd=self.host, **options)

    def sh(self, script, *flags, **options):
        return self.snap("run", "--json", *flags, "--", "sh", "-c", script, **options)

    def sandboxes(self):
        listed = self.snap("sandboxes", "--json").json["data"]
        return [item for item in listed if item["project"] == str(self.host)]


@pytest.fixture
def guests(request, host, config, tmp_path, monkeypatch):
    kind = getattr(request, "param", "podman")
    provider, image = "daytona" if kind == "daytona" else "docker", "bare" if kind == "bare" else "busybox"
    other = "docker" if kind == "daytona" else "daytona"
    settings = f"""
        network.mode = "block"
        sandbox.provider = "{provider}"
        sandbox.image = "localhost/{image}"
        sandbox.providers.{other}.enabled = false"""
    write(config, {"settings.toml": settings})
    write(host, {"file": "one\n"})
    with ExitStack() as stack:
        if kind == "daytona":
            request.getfixturevalue("cloud")
        else:
            variables = request.getfixturevalue("podman")
            if kind in OTHER_ENGINES:
                folder = stack.enter_context(podman_folder())
                variables = stack.enter_context(OTHER_ENGINES[kind](folder, variables))
            for name, value in variables.items():
                monkeypatch.setenv(name, value)
        yield Guests(host, provider, image)


def under(*kinds):
    cases = [pytest.param(kind, marks=[pytest.mark.exhaustive] * (kind in OTHER_ENGINES)) for kind in kinds]
    return pytest.mark.parametrize("guests", cases, indirect=True)


def paths(document):
    return [(change["status"][0], change["path"]) for change in document["changes"]]


@under("podman", *OTHER_ENGINES, "bare", "daytona")
def test_in_command_out_apply_reuse_and_inventory(guests, host):
    kept = {"run.sh": Executable(b"#!/bin/sh\n"), "link": Link("file"), "empty": EMPTY_FOLDER, "old": ""}
    write(
        host, {**kept, **dict.fromkeys(ODD_NAMES, "odd"), ".gitignore": "deps/\n", "big": os.urandom(300_000)}
    )
    script = """./run.sh && read -r line < link && echo "$line $PWD $HOME [$SECRET] $PASSED" &&
        read -r typed && echo "$typed" >> file &&
        for name in *; do case $name in *slash | *.cpp) echo > "$name";; esac; done"""
    first = guests.sh(
        script, "--yes", "--env", "PASSED", env={"SECRET": "x", "PASSED": "a b"}, input=b"two\n"
    )
    assert "one /sandbox/host /sandbox [] a b\n" in first.err and first.json["provider"] == guests.provider
    assert paths(first.json) == [("m", "back\\slash"), ("m", "file"), ("m", "公共.cpp")]
    assert (host / "file").read_text() == "one\ntwo\n" and first.json["transferred_bytes"] > 300_000

    (host / "old").unlink()
    write(host, {"new/file": "three\n"})
    second = guests.sh('[ ! -e old ] && read -r line < new/file && echo "$line" > copy', "--keep").json
    assert paths(second) == [("a", "copy")]
    # Without `stat`, nothing shows that the first run has left the system alone.
    is_bare = guests.image == "bare"
    assert second["reused"] != is_bare and (is_bare or second["written_files"] == 1)
    [sandbox] = guests.sandboxes()
    assert (sandbox["provider"], sandbox["run"], sandbox["network"]["mode"]) == (
        guests.provider,
        second["run"],
        "block",
    )
    assert guests.snap("sandboxes", sandbox["id"][:12], "--json").json["data"] == sandbox
    guests.snap("stop", "--yes", "--delete")
    assert guests.sandboxes() == []


@under("podman", "daytona")
def test_every_change_comes_back_and_nothing_else_travels(guests, host):
    files = {".gitignore": "deps/\n", "same": "old", "a/f": "a", "b/f": "b", "gone/f": "", "swap/f": ""}
    write(host, {**files, "big": os.urandom(300_000)})
    script = """set -e; touch -r same /tmp/then; printf new > same; touch -r /tmp/then same
        mv a c; mv b a; mv c b; rm -r gone swap; echo > swap; chmod +x file
        mkdir made .git; ln same hard; mkfifo fifo
        echo later/ >> .gitignore; for folder in deps later; do mkdir $folder; cp big $folder/big.o; done"""
    guests.sh("true", "--keep")
    done = guests.snap("exec", "--json", "--", "sh", "-c", script).json
    assert (
        " ".join(map("".join, paths(done)))
        == "m.gitignore ma/f mb/f mfile dgone/f ahard amade msame aswap dswap/f"
    )
    skipped = {item["path"]: item["reason"] for item in done["skipped"]}
    assert skipped == {".git": "git", "deps": "ignored", "fifo": "special_file", "later": "newly_ignored"}
    assert done["transferred_bytes"] < 100_000
    assert guests.snap("out", "--json").json["read_files"] == 0

    guests.snap("stop", "--yes")
    script = """test -f deps/big.o && test "$(cat a/f same)" = aold &&
        ! ls -d .git fifo later made hard 2>/dev/null | grep ."""
    again = guests.sh(script).json
    assert again["reused"] and again["changes"] == [] and again["transferred_bytes"] < 100_000
    assert not guests.sh("! test -e deps", "--isolation", "fresh").json["reused"]
    assert len(guests.sandboxes()) == 1 and guests.snap("gc", "--json").json["workspaces"] == 1
    assert guests.sandboxes() == []


@under("podman", "daytona")
def test_ignored_work_is_stored_and_reaches_a_fork(guests, host):
    write(host, {".gitignore": "plans/\ndata/\n*.log\n", "data/lent": "lent", "data/edited": "1\n"})
    script = "mkdir plans; echo plan >plans/design.md; echo 2 >>data/edited; echo log >a.log"
    done = guests.sh(script, "--name", "job", "--with", "data").json
    assert [item["path"] for item in done["stored_ignored"]] == ["a.log", "data", "plans"]
    assert guests.snap("cat", "job:data/edited").out == "1\n2\n"
    guests.snap("cat", "job:data/lent", code=2)
    other = guests.sh("true").json
    assert other["reused"] and "stored_ignored" not in other
    guests.sh("echo more >>plans/design.md", "--fork", "job", "--name", "fork", "--isolation", "fresh")
    assert guests.snap("cat", "fork:plans/design.md").out == "plan\nmore\n"
    assert guests.snap("cat", "fork:data/edited").out == "1\n2\n"


@under("podman")
@pytest.mark.parametrize(("found", "code"), [("the us", 0), ("mine", 125)])
def test_a_follow_up_finishes_a_file_that_was_sent_in_part(guests, host, found, code):
    guests.sh("true", "--keep", "--name", "job")
    write(host, {"file": "the user's edit\n"})
    guests.snap("in", "--continue", "job", at="kill:continue.recorded:1", code=-9)
    (container,) = guests.sandboxes()
    write_there = ["sh", "-c", f"printf '{found}' >/sandbox/host/file"]
    subprocess.run(["podman", "exec", container["id"], *write_there], check=True)
    done = guests.sh("cat file", "--continue", "job", code=code)
    assert ("the user's edit" in done.err) == (code == 0)


@under("podman", "daytona")
def test_a_name_with_a_newline_goes_both_ways(guests, host):
    write(host, {"in\nbound": "1"})
    guests.sh('cp in*bound "$(printf "out\\nbound")"; rm in*bound; echo > "$(printf "left\\nover")"')
    guests.snap("apply", "--yes", "--", "out\nbound", "in\nbound")
    assert guests.sh("! ls left* && test -f out*bound").json["reused"]
    assert read(host) == {"file": b"one\n", "out\nbound": b"1"}


@under("podman", "daytona")
def test_a_home_goes_to_the_follow_up_and_only_caches_to_the_next_run(guests, host, tmp_path):
    write(host, {".gitignore": ".env\nnode_modules\nvenv\nnotes/\n"})
    write(tmp_path, {"home/.agent/login": "first\n"})
    script = """mkdir -p node_modules venv notes ~/.cargo/registry ~/.cache
        for name in .env node_modules/a venv/pyvenv.cfg notes/a /tmp/a ~/.cargo/registry/a \\
            ~/.cargo/credentials.toml ~/.agent/chat; do echo said > $name; done
        ln ~/.agent/chat ~/same; ln -s ../.agent ~/.cache/pip
        touch -t 200101010000 ~/same; chmod 600 ~/same"""
    guests.sh(script, "--name", "first", "--home-copy", "~/.agent")
    look = "find . ~ /tmp/a ! -type d ! -name '.snap*' ! -path '/sandbox/host/*' | sort"
    for _ in range(2):
        other = guests.sh(f"({look}) 2>/dev/null > /tmp/seen; cat /tmp/seen > seen", "--yes")
        assert other.json["reused"]
        assert set((host / "seen").read_text().split()) - {"./seen"} == {
            *("./.gitignore", "./file", "./node_modules/a", "./venv/pyvenv.cfg", "/sandbox/.cargo/registry/a")
        }
    write(tmp_path, {"home/.agent/login": "second\n"})
    guests.sh("mkdir -p ~/.cache/pip/x")
    script = "cat .env ~/.cache/pip/login ~/same ~/.cargo/credentials.toml; stat -c '%a %y' ~/.agent/chat"
    assert "said\nsecond\nsaid\nsaid\n600 2001-" in guests.sh(script, "--continue", "first").err
    guests.snap("discard", "first", "--yes")
    assert os.listdir(tmp_path / "store/homes") == []


@under("podman", "daytona")
def test_a_guest_whose_system_a_run_has_changed_is_not_reused(guests):
    scripts = ["echo token > /token"]
    if guests.provider == "docker":
        scripts += ["echo token > /dev/shm/a", "echo 127.0.0.1 a >> /etc/hosts", "rm /bin/vi"]
    for script in scripts:
        guests.sh(script)
        assert not guests.sh("test ! -e /token -a ! -e /dev/shm/a; mkdir /__pycache__").json["reused"]
    assert guests.sh("true").json["reused"]


@under("podman")
def test_what_a_setup_installs_reaches_only_runs_with_that_setup(guests):
    setup = "--setup", "echo ran >> /installed"
    guests.sh("true", *setup)
    assert guests.sh('test "$(cat /installed)" = ran', *setup).json["reused"]
    guests.sh("test ! -e /installed")
    guests.sh("echo token >> /installed", *setup)
    guests.sh('test "$(cat /installed)" = ran', *setup)


@under("podman", "daytona")
def test_hidden_paths_are_masked_in_what_a_guest_is_lent(guests, host):
    write(host, {".gitignore": "data\n", ".snapignore": "data/a\n", "data/a": "", "data/b": "", "data/c": ""})
    guests.sh(
        'test "$(echo data/*)" = "data/b data/c" && touch /own', "--with", "data", "--name", "r", "--keep"
    )
    guests.sh("test -e /own", "--continue", "r", "--keep")
    write(host, {".snapignore": "data/a\ndata/b\n"})
    guests.sh('test "$(echo data/*)" = data/c', "--continue", "r")


@under("podman")
def test_a_setup_runs_again_if_its_work_was_not_kept(guests, host):
    write(host, {".gitignore": ".env\n"})
    for place in ("~/.token", ".env"):
        flags = "--setup", f"echo made > {place}"
        assert [guests.sh(f"test -e {place}", *flags).json["reused"] for _ in range(2)][1]


@under("podman", "daytona")
def test_extras_and_home_copies_go_in_and_do_not_stay(guests, host, tmp_path):
    write(host, {".gitignore": "deps\n", "deps/extra": "extra\n"})
    write(tmp_path, {"home/.config/tool/login": "token\n"})
    done = guests.sh("cat deps/extra ~/.config/tool/login", "--with", "deps", "--home-copy", "~/.config/tool")
    assert "extra\ntoken\n" in done.err and done.json["changes"] == []
    assert guests.sh("! test -e deps && ! test -e ~/.config/tool").json["reused"]


@under("podman", "dockerd", "daytona")
def test_exit_codes_time_outs_and_stop(guests, host):
    assert "cannot start nothing" in guests.snap("run", "--", "nothing", code=125).err
    guests.sh("exit 127", "--keep", code=127)
    patient = "trap 'echo saved >> file; exit' TERM; echo ready; sleep 60 & wait"
    assert paths(
        guests.snap("exec", "--json", "--timeout", "3s", "--", "sh", "-c", patient, code=124).json
    ) == [("m", "file")]
    assert (
        "another image or network"
        in guests.snap("exec", "--network", "allow_all", "--", "true", code=125).err
    )
    for is_orphan in (False, True):
        process = subprocess.Popen(
            command(["exec", "--", "sh", "-c", patient]), cwd=host, stdout=subprocess.PIPE
        )
        assert process.stdout.readline() == b"ready\n"
        if is_orphan:
            process.kill()
            process.wait()
        with Store.open() as store:
            store.project(host).run().stop(release=is_orphan)
        process.communicate(timeout=60)
    assert (
        guests.snap("cat", f"{guests.snap('ps', '--json').json['runs'][0]['run']}@result:file").out
        == "one\nsaved\nsaved\n"
    )


@under("podman", "daytona")
def test_the_policy_check_and_what_the_provider_cannot_enforce(guests):
    network = ["--network", "allow_all"] if guests.provider == "daytona" else []
    assert guests.snap("policy", "check", "--json", *network).json["ok"]
    for flags in (["--ro", "/usr"], ["--network", "allow_all", "--allow-host", "example.com"]):
        assert guests.sh("true", *flags, code=125).json["error"]["kind"] == "unenforceable"
    assert guests.sandboxes() == []


@under("podman", *OTHER_ENGINES)
def test_a_blocked_container_has_only_loopback_and_no_proxy_setting_unless_it_is_passed(guests, tmp_path):
    proxy = "http://ada:secret@127.0.0.1:9"
    settings = dict.fromkeys(("httpProxy", "httpsProxy", "ftpProxy", "allProxy", "noProxy"), proxy)
    write(tmp_path, {"home/.docker/config.json": json.dumps({"proxies": {"default": settings}})})
    own = dict.fromkeys(("HTTPS_PROXY", "http_proxy", "FTP_PROXY", "no_proxy", "OTHER"), proxy)
    script = "ls /sys/class/net; echo end; cat /proc/1/environ /proc/self/environ"
    seen = guests.snap("run", "--keep", "--", "sh", "-c", script, env=own).out
    assert seen.startswith("lo\nend\n") and "SNAPSTORE_RUN=" in seen and "secret" not in seen
    passed = guests.snap("exec", "--env", "HTTPS_PROXY", "--", "env", env=own).out.splitlines()
    assert {line for line in passed if "secret" in line} == {f"HTTPS_PROXY={proxy}", f"https_proxy={proxy}"}


def test_a_passed_value_is_not_on_the_clients_command_line(guests, tmp_path):
    write(
        tmp_path,
        {"client": Executable(f'#!/bin/sh\necho "$@" >>{tmp_path}/calls\nexec podman "$@"\n'.encode())},
    )
    own = {"SNAPSTORE_DOCKER": str(tmp_path / "client"), "HTTPS_PROXY": "http://ada:secret@127.0.0.1:9"}
    done = guests.snap("run", "--env", "HTTPS_PROXY", "--env", "KEY=secret", "--", "env", env=own)
    assert done.out.count("secret") == 3 and "secret" not in (tmp_path / "calls").read_text()


@under("podman", "bare", "dockerd")
def test_a_container_collects_no_zombies(guests):
    # An orphan that ends by itself must be reaped while the command still runs. Else this times out.
    orphan = "pid=$(sh -c ': & echo $!'); while [ -e /proc/$pid ]; do :; done"
    left = "(while :; do :; done) >/dev/null 2>&1 & echo $! >/tmp/left"
    guests.sh(f"{orphan}; {left}", "--timeout", "30s", "--keep", "--name", "r")
    killed = "read -r pid </tmp/left || exit; while [ -e /proc/$pid ]; do :; done"
    assert "end\n" in guests.sh(f"{orphan}; {killed}; echo end", "--timeout", "30s", "--continue", "r").err


@under("podman", "dockerd")
def test_a_container_gets_a_terminal_and_keeps_no_process(guests, host):
    script = "setsid sleep 600 & read -p 'name? ' name; test -t 0 && echo $name > file"
    terminal = on_terminal("run", "--yes", "--keep", "--", "sh", "-c", script, cwd=host)
    terminal.expect("name")
    terminal.sendline("Ada")
    assert finish(terminal)[1] == 0 and (host / "file").read_text() == "Ada\n"
    assert "sleep 600" not in guests.snap("exec", "--", "ps").out


def test_an_engine_that_shares_the_machines_processes_is_refused(guests, project, tmp_path, monkeypatch):
    settings = Path(os.environ["CONTAINERS_CONF"]).read_text()
    write(tmp_path, {"shared.conf": settings.replace("[containers]", '[containers]\npidns = "host"')})
    monkeypatch.setenv("CONTAINERS_CONF", str(tmp_path / "shared.conf"))
    # Only a copy-in: a command would end with a signal to every process that the container sees.
    with pytest.raises(InputError, match="PID mode is host"):
        project.copy_in(sandbox=SandboxOptions())
    assert guests.sandboxes() == []


def test_a_stopped_container_starts_again_and_a_deleted_one_is_no_empty_result(guests):
    guests.sh("echo two >> file", "--keep")
    id = guests.sandboxes()[0]["id"]
    subprocess.run(["podman", "kill", id], check=True)
    assert guests.snap("exec", "--", "cat", "file").out == "one\ntwo\n"
    subprocess.run(["podman", "rm", "--force", "--time", "0", id], check=True)
    assert guests.snap("stop", "--yes", "--json", code=2).json["error"]["kind"] == "sandbox_gone"
    assert paths(guests.snap("stop", "--yes", "--force", "--json").json) == [("m", "file")]


def test_a_container_whose_creator_was_killed_goes_at_the_next_gc(guests):
    guests.sh("true", at="kill:in.sandbox_created:1", code=-9)
    assert [item["run"] for item in guests.sandboxes()] == [None]
    guests.snap("gc")
    assert guests.sandboxes() == []


def test_what_a_plain_user_cannot_read_keeps_the_bases_entry(guests, host):
    write(host, {".gitignore": "cache/\n", "key": "", "closed/file": ""})
    script = "echo two >> file; echo > key; mkdir cache; chmod 0 cache closed; chmod 200 key"
    done = guests.sh(script, "--image", "localhost/plain-user", code=4).json
    assert paths(done) == [("m", "file")]
    assert [item["path"] for item in done["skipped"]] == ["cache", "closed", "key"]
    assert paths(guests.snap("exec", "--json", "--", "chmod", "700", "closed", "key", code=0).json)[-1] == (
        "m",
        "key",
    )


def test_a_workspace_that_became_a_link_is_not_followed_and_giving_up_says_so(guests):
    assert (
        "replaced by a link" in guests.sh("cd ..; mv host old; ln -s /bin host", "--allow-empty", code=6).err
    )
    assert "replaced by a link" in guests.snap("stop", "--yes", "--force", code=4).err


@under("bare")
def test_if_the_copy_out_fails_the_container_is_kept(guests):
    failed = guests.sh(
        "echo two >> file; tar -cf /tmp/saved -C /bin find; echo 'echo broken >&2; exit 1' > /bin/find",
        code=6,
    )
    assert "broken" in failed.json["error"]["message"] and "The sandbox is kept" in failed.err
    assert paths(guests.snap("exec", "--json", "--", "tar", "-xf", "/tmp/saved", "-C", "/bin").json) == [
        ("m", "file")
    ]


@under("daytona")
def test_the_cloud_sandbox_gets_its_network_and_a_lifetime_and_may_start_slowly(guests, cloud):
    cloud.slow_start = 3
    guests.sh("true", "--network", "cidr_allow_list", "--allow-host", "192.0.2.0/24", "--keep")
    [sandbox] = cloud.sandboxes.values()
    assert (
        sandbox.request["network_policy"].items()
        >= {"block_all": True, "allow_cidrs": ["192.0.2.0/24"]}.items()
    )
    assert sandbox.request["lifecycle_policy"]["on_timeout"] == "stop"
    sandbox.status = "stopped"
    guests.snap("stop", "--yes")
    assert sandbox.request["lifecycle_policy"]["on_timeout"] == "delete"
    assert "cannot be tried" in guests.snap("policy", "check", code=6).out


@under("daytona")
def test_failures_of_the_cloud_are_named_and_lose_nothing(guests, cloud):
    assert "the key is wrong" in guests.sh("true", env={"DAYTONA_API_KEY": "wrong"}, code=125).err
    assert "DAYTONA_API_KEY is not set" in guests.sh("true", env={"DAYTONA_API_KEY": ""}, code=125).err
    cloud.failing = ["upload"]
    assert "on purpose" in guests.sh("true", code=125).err and not cloud.sandboxes
    cloud.failing = []
    guests.sh("echo two >> file", "--keep")
    cloud.failing = ["download"]
    guests.snap("stop", "--yes", code=6)
    cloud.failing = ["DELETE"]
    assert "on purpose" in guests.snap("stop", "--yes", "--delete", code=6).err
    assert "was not deleted" in guests.snap("gc", code=4).err
    cloud.failing = []
    guests.snap("gc")
    assert not cloud.sandboxes and paths(guests.snap("diff", "--json").json) == [("m", "file")]


@under("daytona")
def test_an_image_is_pulled_into_the_cloud_unless_it_is_registered_there(guests, cloud):
    for image in ("registered", "python:3.12"):
        guests.sh("true", "--image", image, "--keep")
    assert [image.ref for image in cloud.images if image.ref] == ["python:3.12"]
    assert sorted(item["image"] for item in guests.sandboxes()) == ["python:3.12", "registered"]
    failed = guests.sh("true", "--image", "pyhton", code=125)
    assert "Daytona cannot pull pyhton: manifest unknown" in failed.err and len(cloud.sandboxes) == 2


BAD_GATEWAY = Refused(502, "BAD_GATEWAY", "bad gateway")
# It waits for /tmp/go, so that a test can act between the two lines.
TWO_LINES = "echo one; until [ -e /tmp/go ]; do sleep 0.05; done; echo two; exit 3"


def between_the_lines(cloud, action):
    """Calls `action(process)` once, in the first read of the log after the first line of TWO_LINES."""

    def before_read(process, route, query):
        if query.get("cursor") == "1":
            cloud.before_read = lambda *_: None
            [sandbox] = cloud.sandboxes.values()
            (sandbox.root / "tmp/go").touch()
            process.thread.join()
            action(process)

    cloud.before_read = before_read


@under("daytona")
@pytest.mark.parametrize(
    "failure", [BAD_GATEWAY, Refused(429, "RATE_LIMITED", "slow down"), ConnectionAbortedError()]
)
def test_a_failed_read_of_the_clouds_log_is_retried(guests, cloud, failure):
    def fail(_):
        raise failure

    between_the_lines(cloud, fail)
    assert guests.snap("run", "--", "sh", "-c", TWO_LINES, code=3).out == "one\ntwo\n"


@under("daytona")
@pytest.mark.parametrize(("evicted", "output"), [(1, "one\ntwo\n"), (2, "one\n")])
def test_after_an_expired_cursor_all_that_the_cloud_kept_arrives_once(guests, cloud, evicted, output):
    between_the_lines(cloud, lambda process: setattr(process, "evicted", evicted))
    done = guests.snap("run", "--", "sh", "-c", TWO_LINES, code=3)
    assert done.out == output and done.err.count("some output may be missing") == 1


@under("daytona")
def test_a_failed_read_of_the_exit_code_is_retried(guests, cloud):
    failures = [BAD_GATEWAY]

    def before_read(process, route, query):
        if route == "wait" and failures:
            raise failures.pop()

    cloud.before_read = before_read
    assert guests.snap("run", "--", "sh", "-c", "echo one; exit 3", code=3).out == "one\n" and not failures


@under("daytona")
@pytest.mark.parametrize(("failure", "seconds"), [(BAD_GATEWAY, 0.3), (Refused(403, "FORBIDDEN", "no"), 600)])
def test_a_lasting_failure_of_the_cloud_ends_the_command(
    guests, cloud, project, monkeypatch, failure, seconds
):
    def before_read(process, route, query):
        if process.frames:
            raise failure

    cloud.before_read = before_read
    monkeypatch.setattr(daytona_provider, "_OUTAGE_SECONDS", seconds)
    run = project.copy_in(sandbox=SandboxOptions())
    with pytest.raises(MachineError, match=failure.answer["message"]) as raised:
        run.execute(["sh", "-c", "echo work >new; echo ready; sleep 600"])
    assert raised.value.kind == "sandbox_lost" and [item.path for item in run.stop().changes] == ["new"]


@under("daytona")
def test_the_inventory_reads_every_page(guests, project):
    names = {project.copy_in(sandbox=SandboxOptions()).name for _ in range(5)}
    assert {item["run"] for item in guests.sandboxes()} == names
    assert guests.snap("sandboxes", "sbx_", "--json", code=2).json["error"]["kind"] == "ambiguous_sandbox"
    assert guests.snap("sandboxes", "none", "--json", code=2).json["error"]["kind"] == "unknown_sandbox"


@pytest.mark.parametrize("trouble", ["down", "hanging"])
def test_one_provider_in_trouble_does_not_fail_the_inventory(guests, cloud, config, trouble):
    guests.sh("true", "--keep")
    local = guests.snap("in", "--json").json["run"]
    (config / "settings.toml").unlink()
    cloud.failing, cloud.hanging = ["search"], trouble == "hanging"
    listed = guests.snap("sandboxes", "--json", "--timeout", "6s").json
    assert [item["provider"] for item in listed["data"] if item["project"] == str(guests.host)] == [
        "docker",
        "local",
    ]
    [failure] = listed["meta"]["provider_errors"]
    assert (
        failure["provider"] == "daytona" and ("purpose" if trouble == "down" else "6 s") in failure["message"]
    )
    cloud.hanging = False
    assert guests.snap("sandboxes", local, "--json").json["data"]["provider"] == "local"
    guests.snap("sandboxes", "none", code=6)


def test_a_client_that_hangs_is_named_and_ended(host, config, tmp_path):
    write(tmp_path, {"client": Executable(b"#!/bin/sh\nexec sleep 600\n")})
    listed = snap(
        "sandboxes", "--json", "--timeout", "1s", cwd=host, env={"SNAPSTORE_DOCKER": str(tmp_path / "client")}
    )
    assert [item["provider"] for item in listed.json["meta"]["provider_errors"]] == ["docker", "daytona"]


@under("podman", "daytona")
@pytest.mark.parametrize("name", ["gen.py", "renamed.py"])
def test_a_file_that_is_moved_into_an_ignored_folder_keeps_the_sandbox(guests, host, name):
    write(host, {".gitignore": "build/\n", "gen.py": "".join(f"line {n}\n" for n in range(20))})
    guests.sh("mkdir build; echo 1 >build/out.o", "--keep")
    script = f"mv gen.py build/{name}; echo edit >>build/{name}"
    done = guests.snap("exec", "--yes", "--", "sh", "-c", script, code=4)
    assert f"build/{name} may be gen.py" in done.err and (host / "gen.py").exists()
    assert ("a", f"build/{name}") in paths(guests.snap("out", "--include", "/build", "--json").json)


def test_a_private_file_of_a_container_arrives_private(guests, host):
    write(host, {"private": "KEY=1\n"})
    (host / "private").chmod(0o600)
    guests.sh("mv private app.conf; umask 077; echo secret >token", "--yes")
    assert [(host / name).stat().st_mode & 0o777 for name in ("app.conf", "token")] == [0o600, 0o600]


def test_a_file_that_a_restart_emptied_in_a_container_is_not_staged(guests, project, monkeypatch):
    run = project.copy_in(sandbox=SandboxOptions())
    run.execute(["sh", "-c", ": >file; echo work >new"])
    monkeypatch.setattr(platforms, "boot_id", lambda: "after the cut")
    for _ in range(2):
        copied = run.stop()
        assert ([item.path for item in copied.changes], copied.complete) == (["new"], False)
    run.discard()


def test_the_last_copy_out_fetches_again_what_the_command_wrote(guests):
    guests.sh("echo two >file; echo new >new", "--keep")
    assert guests.snap("out", "--json").json["read_files"] == 0
    assert guests.snap("stop", "--yes", "--json").json["read_files"] == 2


@pytest.mark.parametrize("guests", ["podman", "daytona"], indirect=True)
def test_a_guest_is_set_up_once_and_followed_up_like_any_sandbox(guests):
    write(guests.host, {".gitignore": "node_modules\n", "node_modules/host": "", "mine": "1\n"})
    setup = ("--setup", "mkdir -p node_modules; echo ran >> node_modules/log")
    assert "cannot work" in guests.sh("true", "--deps", code=125).err
    first = guests.sh("test ! -e node_modules/host; touch first", "--dev", *setup, "--name", "job", "--keep")
    assert first.json["lent"] == [] and "`--setup CMD` installs" in first.json["warnings"][0]
    for mine in ("2", "3"):
        write(guests.host, {"mine": f"{mine}\n"})
        done = guests.sh("cat first mine node_modules/log; echo end", "--continue", "job")
        assert f"\n{mine}\nran\nend\n" in done.err
        assert [change["path"] for change in done.json["changes"]] == ["first"]
    write(guests.host, {"package.json": "{}"})
    assert "ran\nran\n" in guests.sh("cat node_modules/log", *setup).err


@under("podman")
def test_a_run_whose_sandbox_holds_work_that_was_not_copied_out_is_not_old(guests, project):
    guests.sh("true", "--keep", "--name", "job")
    assert [run.name for run in project.idle_runs(timedelta(0))] == ["job"]
    project.run("job").execute(["sh", "-c", "echo two > file"])
    assert project.idle_runs(timedelta(0)) == []
    assert paths(guests.snap("out", "--json").json) == [("m", "file")]


@under("podman", "dockerd", "daytona")
def test_a_second_command_shares_the_guest_and_ends_alone(guests, host):
    first = "echo first > note; until [ -e done ]; do sleep 0.1; done"
    started = guests.snap("run", "--detach", "--yes", "--", "sh", "-c", first)
    assert f"Workspace: in the {guests.provider} sandbox " in started.err
    second = guests.snap("exec", "--", "sh", "-c", "until cat note; do sleep 0.1; done; exit 7", code=7)
    assert second.out == "first\n"
    guests.snap("exec", "--timeout", "1s", "--", "sleep", "600", code=124)
    missing = guests.snap("exec", "--", "no-such-program", code=None)
    # Docker's engine says so on stdout, and Podman on stderr.
    assert missing.code != 0 and "no-such-program" in missing.out + missing.err
    guests.snap("exec", "--", "sh", "-c", "touch done; sleep 2; echo late > late")
    guests.snap("wait")
    assert (host / "late").read_text() == "late\n"
    refused = guests.sh("true", "--publish", "8000", code=125)
    assert refused.json["error"]["kind"] == "unenforceable"


@under("podman")
def test_a_shell_beside_a_container_command_has_its_own_terminal(guests, host):
    guests.snap("run", "--detach", "--", "sleep", "600")
    shell = on_terminal("shell", cwd=host)
    shell.expect("# ")
    shell.sendline("tty; echo typed > typed; exit 3")
    output, code = finish(shell)
    assert "/dev/pts/" in output and code == 3
    assert paths(guests.snap("stop", "--yes", "--json").json) == [("a", "typed")]


@under("podman")
def test_a_closed_terminal_loses_nothing_of_a_container(guests, host, project):
    terminal = on_terminal("run", "--", "sh", "-c", "echo new > file; echo re$0; sleep 600", "ady", cwd=host)
    terminal.expect("ready")
    terminal.ptyproc.fileobj.close()
    assert project.run().wait() != 0 and [change.path for change in project.run().diff()] == ["file"]


def test_a_built_in_agent_gets_its_settings_and_key_but_no_shared_login(guests, tmp_path, monkeypatch):
    for name in ("CODEX_HOME", "CODEX_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    guests.snap("snapshot")
    write(tmp_path, {"home/.codex/AGENTS.md": "", "store/logins/codex/login.json": '{"OPENAI_API_KEY": "x"}'})
    words = ["run", "--agent", "codex", "--", "sh", "-c", 'ls ~/.codex; echo "$CODEX_API_KEY"']
    assert guests.snap(*words, env={"CODEX_API_KEY": "key"}).out == "AGENTS.md\nkey\n"
    assert "gets no login under docker" in guests.snap("run", "--agent", "codex", "fix it", code=None).err


@under("podman", "daytona")
def test_a_follow_up_carries_the_largest_prompt_of_comments(guests):
    guests.sh("echo two >> file", "--name", "fix")
    for _ in range(6):
        guests.snap("comments", "--add", "$'" * 8000, "--on", "file:2")
    words = ["run", "--continue", "fix", "--comments", "--"]
    guests.snap(*words, "no-such-program", code=125)
    prompt = guests.snap("comments").out
    assert len(prompt) > 96_000 and guests.snap(*words, "sh", "-c", 'echo "$0"').out.startswith(prompt)
    assert guests.snap("comments").out == ""
