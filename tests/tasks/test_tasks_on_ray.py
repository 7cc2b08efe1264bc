"""On a real cluster, which these tests share."""

import json
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import pytest

import snapstore
from snapstore import InputError, Store, TaskBoard
from snapstore_bench.ray_cluster import ADDRESS
from support import needs, ray_hosts
from support.files import read, write
from support.processes import has_ended, snap
from support.ray_hosts import Driver, await_pause, ended, processes_with, signal_snap, wait_for
from support.sampling import EXHAUSTIVE

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def clusters():
    with ExitStack() as stack:
        yield stack, []


@pytest.fixture
def cluster(clusters, tmp_path_factory):
    """A new one only after a test has killed a host."""
    stack, started = clusters
    if not (started and all(each.is_up for each in started[-1].hosts)):
        stack.close()
        started.append(stack.enter_context(ray_hosts.started(tmp_path_factory.mktemp("cluster"))))
    return started[-1]


@pytest.fixture
def driver(cluster, host, tmp_path):
    with closing(Driver(cluster.hosts[0], host, f"file://{tmp_path}/remote")) as made:
        yield made


@pytest.fixture
def gates(tmp_path):
    """A folder that tasks can read, with `--ro`."""
    (tmp_path / "gates").mkdir()
    return tmp_path / "gates"


def task(id, script, *files, **more):
    return {"task_id": id, "command": ["sh", "-c", script], "affects_files": list(files), **more}


def plan(folder, *tasks):
    return write(folder, {"plan.json": json.dumps({"tasks": tasks})}) / "plan.json"


def waiting_at(gate):
    return f'echo "waiting on $(uname -n)"; until [ -e {gate} ]; do sleep 0.1; done'


def by_id(result):
    return {item["task_id"]: item for item in result.json["tasks"]}


def log_of(project, id):
    info = next((each for each in TaskBoard(project).status().tasks if each.task_id == id), None)
    return info.log.read_text() if info and info.log and info.log.exists() else ""


def host_of(cluster, project, id, occurrence=1):
    """The host on which that task has reached its gate."""

    def names():
        return [
            line.split()[-1] for line in log_of(project, id).splitlines() if line.startswith("waiting on")
        ]

    name = wait_for(lambda: names()[occurrence - 1 :])[0]
    return next(each for each in cluster.hosts if each.name == name)


def fifty_tasks(gates=None):
    """Each adds a line to a file that others add to as well, and hashes the files of its dependencies."""
    tasks = []
    for number in range(50):
        earlier = [each for each in (number - 4, number - 7) if each >= 0]
        sources = " ".join(f"out/{each}" for each in earlier)
        script = f"cat seed {sources} | cksum > out/{number}; echo {number} >> lane{number % 4}"
        if gates and number in (10, 11, 30):
            script += f"; {waiting_at(gates / str(number))}; cat {gates}/{number} >> out/{number}"
        depends_on = [f"t{each}" for each in earlier]
        tasks.append(task(f"t{number}", script, f"out/{number}", f"lane{number % 4}", depends_on=depends_on))
    return tasks


@pytest.fixture
def tree_of_one_machine(host, tmp_path):
    files = {"seed": "start\n", "out/.keep": ""}
    write(host, files)
    with Store.open(tmp_path / "other-store") as other:
        board = TaskBoard(local := other.project(write(tmp_path / "local", files)))
        board.add(fifty_tasks())
        (queue,) = board.run().projects
        assert queue.complete
        return local.run(queue.run).result


def test_fifty_dependent_tasks_give_the_tree_of_one_machine(
    driver, store, project, tmp_path, tree_of_one_machine
):
    done = driver.run(plan(tmp_path, *fifty_tasks()))
    assert project.run("tasks").result == tree_of_one_machine
    assert "3 nodes, provider bwrap" in done.err and "warning" not in done.err
    assert len({item["node"] for item in done.json["tasks"]}) == 3
    assert [run.name for run in project.runs()] == ["tasks"]
    assert {entry.kind for entry in project.log()} == {"copy_in", "copy_out"}
    remote = store.remote(driver.remote)
    assert [entry.labels["role"] for entry in remote.log()] == ["start"] and remote.gc().packs == 1


def test_outcomes_are_those_of_one_machine(driver, project, host, tmp_path):
    write(host, {".gitignore": "*.note\n", "own": "mine\n", "kept": ""})
    (host / "own").chmod(0o600)
    tasks = [
        task("fine", "echo out; echo err >&2; echo 1 > a; echo idea > my.note", "a"),
        task("private", "stat -c %a own; umask 077; echo 1 > b", "b"),
        task("fails", "echo 1 > c; echo why; exit 3", "c"),
        task("blocked", "true", "d", depends_on=["fails"]),
        task("slow", "echo 1 > e; echo begun; sleep 600", "e", timeout=5),
        task("strays", "echo 1 > f; echo 2 > kept", "f"),
        task("pipe", "mkfifo g", "g"),
        task("loud", "seq 1000000", "h"),
        task("huge", "truncate -s 101M big.note", "i"),
        task("itself", 'cat "$SNAPSTORE_TASK"; echo " $SNAPSTORE_TASK_ID $SNAPSTORE_RUN $PWD"', "j", mine=1),
        task("prepared", "cat ~/tool > k", "k", sandbox={"setup": "echo made > ~/tool"}),
        {"task_id": "missing", "command": ["no-such-program"], "affects_files": ["l"]},
        task("empties", "rm -rf ./* .gitignore"),
    ]
    file = plan(tmp_path, *tasks)

    def changed(project, run):
        return [each.path for each in project.diff(f"{run.name}@start", f"{run.name}@result")]

    def outcomes(project, result):
        found = {}
        for id, item in by_id(result).items():
            found[id] = [item["status"], item["reason"], item["exit_code"], log_of(project, id)[-500:]]
            found[id].append(hash(log_of(project, id)))
            if id not in ("blocked", "missing", "empties"):
                run = project.run(item["run"])
                found[id] += [changed(project, run), run.info().provider, run.info().command]
        return found

    remote = outcomes(project, driver.run(file, code=4))
    with Store.open(tmp_path / "other-store") as other:
        local = snap("--store", other.path, "tasks", "run", file, "--json", cwd=host, code=4)
        assert remote == outcomes(other.project(host), local)
    reasons = {id: item[1] for id, item in remote.items() if item[1]}
    assert reasons == {
        "fails": "exit_code",
        "blocked": "dependency",
        "slow": "timeout",
        "strays": "undeclared_edit",
        "huge": "incomplete",
        "missing": "cannot_start",
        "empties": "empty_result",
    }
    assert remote["private"][3] == "600\n" and remote["loud"][3].endswith("999999\n1000000\n")
    assert "+1" in snap("diff", "--run", "task-fails", cwd=host).out
    assert [run.name for run in project.runs() if run.has_sandbox] == ["task-huge"]
    assert "my.note" in [
        change.path for change in project.run("task-fine").copy_out(include=["my.note"]).changes
    ]
    snap("tasks", "retry", "fails", cwd=host)
    assert project.run("task-fails").state == "discarded"
    snap("apply", "tasks", "--yes", cwd=host)
    assert (host / "b").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("provider", ["bwrap", "landlock"])
def test_nothing_leaks_to_the_remote_or_into_the_sandbox(cluster, driver, project, host, tmp_path, provider):
    if provider == "landlock":
        needs.landlock()
    secrets = {".env": "TOKEN=one\n", "hidden/plan": "two\n", "build/out": "three\n"}
    write(host, {**secrets, ".snapignore": "hidden/\n", ".gitignore": "build/\n", "open": "four\n"})
    write(tmp_path / "home", {".tool/settings": "five\n"})
    script = "env; cat /proc/*/environ; cat ~/.tool/settings; ls -A . /run/ray; cat $TOKEN_FILE"
    dial = f"""{needs.program("curl")} -s -m 5 -w '%{{http_code}} %{{exitcode}}\\n' """
    tasks = [
        task("look", f"{script}; true", "a"),
        task("dial", f"{dial} {ADDRESS}; {dial} --noproxy '*' {ADDRESS}; true", "b"),
        task("listed", f"{dial} {ADDRESS}", "c", sandbox={"allow_hosts": ["10.77.0.0/24"]}),
    ]
    token = cluster.hosts[0].home.parent / "token"
    flags = ["--env", "AWS_SECRET_ACCESS_KEY", "--env", "MINE", "--env", f"TOKEN_FILE={token}"]
    flags += ["--home-copy", "~/.tool", "--provider", provider]
    done = driver.run(plan(tmp_path, *tasks), *flags, env={"MINE": "six"})
    seen = log_of(project, "look")
    assert "MINE=six" in seen and "five\n" in seen and "\nopen\n" in seen
    for hidden in (ray_hosts.NODE_SECRET, "RAY_", token.read_text(), "\n.env\n", "\nhidden\n", "session_"):
        assert hidden not in seen
    assert "secrets_left_out" in [item["kind"] for item in by_id(done)["look"]["notices"]]
    dialled = log_of(project, "dial")
    assert "\n403 0\n" in dialled and log_of(project, "listed").endswith("\n403 0\n")
    # Under landlock, a direct connection ends at the proxy too.
    assert dialled.endswith("000 7\n") if provider == "bwrap" else dialled.count("snapstore: ") == 2
    with Store.open(tmp_path / "reader") as reader:
        reader.checkout(reader.project(host).pull(project.run("task-look").base, driver.remote).id, "pulled")
    assert set(read(tmp_path / "pulled")) == {".snapignore", ".gitignore", "open"}


@contextmanager
def unfit(cluster, remote):
    """Gives each node another fault. Yields the callables that mend them."""
    _, first, second, third = cluster.hosts[:4]
    real = Path(snapstore.__file__)
    other = f"__path__ = [{str(real.parent)!r}]\n{real.read_text()}\n__version__ = '0.1.0'\n"
    write(first.home, {"python/snapstore.py": other})
    write(second.home, {"bin/bwrap": "#!/bin/sh\necho no namespaces >&2; exit 1\n"})
    (second.home / "bin/bwrap").chmod(0o755)
    remote.mkdir()
    subprocess.run([*third.prefix("/"), "mount", "-t", "tmpfs", "tmpfs", remote], check=True)
    try:
        yield (second.home / "bin/bwrap").unlink
    finally:
        (first.home / "python/snapstore.py").unlink()
        (second.home / "bin/bwrap").unlink(missing_ok=True)
        subprocess.run([*third.prefix("/"), "umount", remote], check=True)


def test_a_node_that_is_unfit_gets_no_task(cluster, driver, project, tmp_path):
    file = plan(tmp_path, *(task(f"t{n}", f"uname -n > {n}", str(n)) for n in range(4)))
    with unfit(cluster, tmp_path / "remote") as mend_bubblewrap:
        error = driver.run(file, "--provider", "bwrap", code=None).json["error"]
        assert error["kind"] == "no_node" and project.runs(all=True) == []
        _, old, weak, apart, head = error["message"].splitlines()
        assert "host2" in old and "snapstore 0.1.0" in old
        assert "host3" in weak and "no namespaces" in weak
        assert "host4" in apart and "does not share that folder" in apart
        assert "host1" in head and "no CPU" in head
        write(cluster.hosts[1].home, {"python/snapstore.py": ""})
        mend_bubblewrap()
        done = driver.run("--provider", "bwrap", "--yes")
    assert set(read(driver.project).values()) == {b"host3\n"}
    assert "host2 (10.77.0.2) gets no tasks: it does not have snapstore" in done.err


def test_ctrl_c_stop_and_a_dead_driver_end_the_commands(cluster, driver, project, tmp_path, gates):
    script = f"trap 'echo farewell; exit 1' TERM; echo half > $SNAPSTORE_TASK_ID; {waiting_at(gates / 'go')}"
    file = plan(tmp_path, task("a", script, "a"), task("b", script, "b"))

    def commands(*ids):
        return [each for id in ids for each in processes_with(host_of(cluster, project, id), "farewell")]

    running = driver.start(file, "--ro", gates)
    left = commands("a", "b")
    assert project.run("task-b").state == "running"
    snap("stop", "task-b", "--yes", cwd=driver.project)
    wait_for(lambda: TaskBoard(project).status().find("b").reason == "stopped")
    assert [change.path for change in project.run("task-b").diff()] == ["b"]
    log = TaskBoard(project).status().find("a").log
    signal_snap(running, signal.SIGINT)
    ended(running, None)
    assert left and all(has_ended(each.pid, within=0) for each in left)
    assert log.read_text().endswith("farewell\n") and log_of(project, "b").endswith("farewell\n")
    assert TaskBoard(project).status().find("a").status == "pending"
    assert "+ half" in snap("diff", "task-a@base", "task-a@result", cwd=driver.project).out

    log.unlink()
    running = driver.start("--ro", gates)
    left = commands("a")
    signal_snap(running, signal.SIGKILL)
    ended(running, None)
    assert left and all(has_ended(each.pid) for each in left)


def test_a_task_that_keeps_losing_its_node_fails(cluster, driver, project, tmp_path, gates):
    file = plan(tmp_path, task("a", waiting_at(gates / "go"), "a"), task("b", "touch b", "b"))
    running, hosts = driver.start(file, "--ro", gates), set()
    for number, victim in enumerate(("ray::relay", "node_process", "ray::relay"), 1):
        hosts.add(node := host_of(cluster, project, "a", number))
        left = processes_with(node, "waiting on")
        next(each for each in left[0].parents() if victim in " ".join(each.cmdline())).kill()
        assert all(has_ended(each.pid) for each in left)
    tasks = by_id(ended(running, 4))
    assert (tasks["a"]["reason"], tasks["b"]["status"]) == ("node_lost", "completed")
    assert len(hosts) == 3 and all(each.name in tasks["a"]["detail"] for each in hosts)


def test_a_driver_that_is_killed_at_each_step_resumes(driver, store, project, tmp_path):
    points = ["task.begun", "task.copied_in", "task.pushed", "task.placed", "task.answered", "task.pulled"]
    points += ["task.executed", "task.copied_out", "task.before_merge", "task.merged"]
    file = plan(tmp_path, task("a", "echo a >> f", "f"), task("b", "echo b >> f", "f", depends_on=["a"]))
    for point in points if EXHAUSTIVE else ("task.placed", "task.pulled", "task.executed"):
        driver.run(file, at=f"kill:{point}:1", code=-signal.SIGKILL)
    driver.run(file, "--yes")
    assert read(driver.project) == {"f": b"a\nb\n"}
    assert project.runs() == [] and len(store.remote(driver.remote).log()) == 1


@pytest.mark.parametrize("point", ["task.pushed", "task.answered"])
def test_a_remote_that_is_emptied_meanwhile_loses_nothing(driver, store, tmp_path, point):
    write(driver.project, {"f": f"{tmp_path}\n"})
    running = driver.start(plan(tmp_path, task("a", "echo a >> f", "f")), "--yes", at=f"wait:{point}:1")
    await_pause(running)
    remote = store.remote(driver.remote)
    remote.forget(entries=[entry.entry for entry in remote.log()])
    remote.gc()
    done = ended(running)
    assert read(driver.project) == {"f": f"{tmp_path}\na\n".encode()}
    assert done.err.count("lost an attempt") == 1 and "gets no" not in done.err


def test_a_node_is_checked_although_the_probe_was_forgotten(cluster, driver, store, project, tmp_path, gates):
    running = driver.start(plan(tmp_path, task("a", waiting_at(gates / "go"), "a")), "--ro", gates)
    host_of(cluster, project, "a")
    remote = store.remote(driver.remote)
    remote.forget(keep_last=1)
    TaskBoard(project).add([task("b", "touch b", "b", sandbox={"network": "block"})])
    wait_for(lambda: TaskBoard(project).status().find("b").ended or running.poll() is not None)
    (gates / "go").touch()
    assert "gets no" not in ended(running).err


def test_a_fork_of_a_task_keeps_its_flags(driver, host, tmp_path):
    driver.run(plan(tmp_path, task("a", "touch a; false", "a")), "--network", "block", "--env", "A=b", code=4)
    told = snap("run", "--fork", "task-a", "--", "true", cwd=host).err
    assert "network blocked" in told and "the value of A went" in told


def test_a_run_is_resumed_on_a_cluster_or_off_it(driver, project, host, tmp_path):
    def huge(id):
        return plan(tmp_path, task(id, f"truncate -s 101M {id}.note", id))

    write(host, {".gitignore": "*.note\n"})
    snap("tasks", "run", huge("here"), cwd=host, at="kill:task.executed:1", code=-signal.SIGKILL)
    assert by_id(driver.run(code=4))["here"]["reason"] == "incomplete"
    driver.run(huge("there"), at="kill:task.executed:1", code=-signal.SIGKILL)
    assert by_id(snap("tasks", "run", "--json", cwd=host, code=4))["there"]["reason"] == "incomplete"
    assert [run.name for run in project.runs() if run.has_sandbox] == ["task-there", "task-here"]


@pytest.mark.parametrize("huge", ["big.note", ".gitignore"])
def test_work_left_on_a_node_lasts_as_long_as_its_run(cluster, driver, project, host, tmp_path, gates, huge):
    def use_every_node(gate):
        ids = [gate + each.name for each in cluster.hosts[1:]]
        tasks = [task(id, waiting_at(gates / gate), id) for id in ids]
        running = driver.start(plan(tmp_path, *tasks), "--ro", gates)
        assert {host_of(cluster, project, id) for id in ids} == set(cluster.hosts[1:])
        (gates / gate).touch()
        ended(running)

    write(host, {".gitignore": "*.note\n"})
    left = by_id(driver.run(plan(tmp_path, task("a", f"truncate -s 200M {huge}; exit 3")), code=4))["a"]
    _, *on_node, _, _ = shlex.split(left["detail"].split("`")[1])
    [work] = Path(on_node[1]).glob(f"workspaces/*/*/{huge}")
    kept = f"{left['node']} keeps the work until run task-a is discarded"
    assert kept in left["detail"] and left["exit_code"] == 3
    snap("tasks", "clear", "--yes", cwd=host)
    assert kept in snap("stop", "task-a", "--yes", cwd=host, code=4).err
    snap("forget", "--keep-last", "0", cwd=host)
    use_every_node("first")
    assert work.stat().st_size == 200 << 20 and "task-a" in snap("ps", cwd=host).out
    snap(*on_node, "out", "task-a", "--no-ignore")
    snap(*on_node, "export", "task-a@result", "-o", tmp_path / "rest.tar.zst")
    snap("out", "task-a", "--tar", tmp_path / "rest.tar.zst", "--no-ignore", cwd=host)
    assert [each.size for each in project.ls("task-a@result") if each.path == huge] == [200 << 20]
    snap("discard", "task-a", "--yes", cwd=host)
    use_every_node("second")
    assert not work.exists()


def test_python_runs_tasks_and_a_lost_or_damaged_cache_loses_nothing(cluster, driver, tmp_path):
    packs = cluster.hosts[0].home.parent / "*/.cache/snapstore/node/stores/*/store/packs/*"
    program = f"""if True:
        import glob, signal, sys, snapstore
        board = snapstore.TaskBoard(snapstore.Store.open().project())
        told, before = [], signal.getsignal(signal.SIGTERM)
        def damage(task):
            for pack in glob.glob("{packs}"):
                if task.status == "completed":
                    open(pack, "w").close()
        board.add([dict(task_id=id, command=["sh", "-c", "cat seed >> f"]) for id in "abcdef"])
        report = board.run(ray="{ADDRESS}", remote="{driver.remote}", on_notice=told.append, on_change=damage)
        assert "ray" not in sys.modules and signal.getsignal(signal.SIGTERM) == before
        print(*(each.kind for each in told), *(task.status for task in report.tasks))
    """
    write(driver.project, {"seed": "1\n"})
    done = subprocess.run(
        [*driver.host.prefix(driver.project), sys.executable, "-c", program], capture_output=True
    )
    assert (done.stdout, done.stderr) == (b"nodes_ready" + b" completed" * 6 + b"\n", b"")
    snap("apply", "--yes", cwd=driver.project)
    assert (driver.project / "f").read_text() == "1\n" * 6


def test_a_driver_that_cannot_join_is_told_why(cluster, driver, tmp_path):
    file = plan(tmp_path, task("a", "true"))
    error = driver.run(file, address="10.77.0.1:9", code=None).json["error"]
    assert error["kind"] == "cluster_down" and "refused" in error["message"]


def test_nodes_are_cut_off_killed_and_added_in_the_middle_of_tasks(
    cluster, driver, store, project, tmp_path, gates, tree_of_one_machine
):
    def late_results():
        remote = store.remote(driver.remote)
        # The driver may forget an entry meanwhile.
        with suppress(InputError):
            return any(list(remote.tree(entry.id).grep("late")) for entry in remote.log(limit=10))

    running = driver.start(plan(tmp_path, *fifty_tasks(gates)), "--ro", gates)
    finishing, waiting = (host_of(cluster, project, id) for id in ("t10", "t11"))
    left = processes_with(waiting, "waiting on")
    for each in (finishing, waiting):
        each.cut_off()
    # The remote is a folder, which a host reaches even now.
    write(gates, {"next": "late\n"})
    (gates / "next").rename(gates / "10")
    wait_for(late_results)
    write(gates, {"10": ""})
    newcomer = ray_hosts.add_node(cluster, finishing.home.parent)
    assert host_of(cluster, project, "t11", 2) not in (finishing, waiting)
    assert left and all(has_ended(each.pid) for each in left)
    for each in (finishing, waiting):
        each.reconnect()
    (gates / "11").touch()

    killed = host_of(cluster, project, "t30")
    killed.kill()
    (gates / "30").touch()
    done = ended(running)
    assert project.run("tasks").result == tree_of_one_machine
    lost = {
        id for id, item in by_id(done).items() if "node_lost" in [each["kind"] for each in item["notices"]]
    }
    assert lost >= {"t10", "t11", "t30"} and killed.name not in by_id(done)["t30"]["node"]
    assert any(newcomer.name in item["node"] for item in done.json["tasks"])
    assert [entry.labels["role"] for entry in store.remote(driver.remote).log()] == ["start"]


@pytest.mark.exhaustive
def test_a_driver_that_loses_the_head_stops_and_its_tasks_are_pending(
    cluster, driver, project, tmp_path, gates
):
    running = driver.start(plan(tmp_path, task("a", waiting_at(gates / "go"), "a")), "--ro", gates)
    left = processes_with(host_of(cluster, project, "a"), "waiting on")
    try:
        next(each for each in driver.host.processes() if each.name() == "gcs_server").kill()
        assert ended(running, 6).json["error"]["kind"] == "cluster_down"
        assert left and all(has_ended(each.pid) for each in left)
        assert TaskBoard(project).status().find("a").status == "pending"
    finally:
        driver.host.kill()
