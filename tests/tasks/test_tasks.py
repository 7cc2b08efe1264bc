import json
import os
import random
import signal
import subprocess

import pytest

from snapstore import ConflictError, TaskBoard
from support import needs
from support.files import Link, read, write
from support.processes import command, commit_all, finish, git, on_terminal, paused, snap
from support.sampling import sample

pytestmark = pytest.mark.slow


def task(id, script, *files, **more):
    return {"task_id": id, "command": ["sh", "-c", script], "affects_files": list(files), **more}


def plan(folder, *tasks):
    return write(folder, {"plan.json": json.dumps({"tasks": tasks})}) / "plan.json"


def statuses(document):
    return {item["task_id"]: item["status"] for item in document["tasks"]}


def test_twenty_tasks_add_one_to_the_same_file(host, tmp_path, config):
    write(host, {"data/count": "0\n", "alias": Link("data")})
    spellings = ["data/count", "./data//count", "x/../data/count", "data", "data/", "data/*", "**/count"]
    spellings += ["alias/count", str(host / "data/count"), "d?ta/c[aeiou]unt"]
    add_one = "echo $(($(cat data/count) + 1)) > data/count"
    file = plan(tmp_path, *(task(number, add_one, spellings[number % 10]) for number in range(20)))
    snap("tasks", "run", file, "--jobs", "8", "--yes", cwd=host)
    assert (host / "data/count").read_text() == "20\n"
    assert snap("ps", "--json", cwd=host).json["runs"] == []


@pytest.mark.usefixtures("local_provider")
def test_tasks_on_separate_files_run_at_the_same_time(host, tmp_path):
    os.mkfifo(tmp_path / "meeting")
    # Neither can end before the other has started.
    meeting = [
        task("a", f"echo hello > {tmp_path}/meeting", "a"),
        task("b", f"cat {tmp_path}/meeting > b", "b"),
    ]
    snap("tasks", "run", plan(tmp_path, *meeting), "--jobs", "2", "--timeout", "30s", "--yes", cwd=host)
    assert read(host) == {"b": b"hello\n"}


def test_a_time_limit_of_zero_ends_each_task_at_once(host, tmp_path):
    endless = plan(tmp_path, task("a", "exec sleep 600", "a"))
    result = snap("tasks", "run", endless, "--timeout", "0", cwd=host, code=4)
    assert "it was ended after 0 s" in result.out


def test_projects_starter_files_dependencies_goals_and_one_staged_run(tmp_path):
    write(tmp_path, {"sandbox/shop/README.md": "start\n"})
    toml = """\ufeff# the plan\r
        [[tasks]]
        task_id = "docs"
        project_id = "shop"
        Goal = "checkout"
        command = ["sh", "-c", "cat src/api/pay >> README.md"]
        affects_files = ["README.md"]
        depends_on = ["api"]
        sandbox = { isolation = "fresh" }
        [[tasks]]
        task_id = "api"
        project_id = "shop"
        goal = "checkout"
        command = ["sh", "-c", 'mkdir -p src/api; echo pay > src/api/pay; cat "$SNAPSTORE_TASK"']
        affects_files = ["src/api/**"]
        acceptance_criteria = ["it pays"]
        due = 2027-01-01
        [[tasks]]
        task_id = "api"
        project_id = "blog"
        working_directory = "sites/blog"
        command = ["touch", "post"]
    """
    write(tmp_path, {"plan.toml": toml})
    assert set(statuses(snap("tasks", "add", "plan.toml", "--json").json).values()) == {"pending"}
    done = snap("tasks", "run", "--json")
    assert [(goal["goal"], goal["status"]) for goal in done.json["goals"]] == [("checkout", "completed")]
    assert "shop/docs: started\n" in done.err and read(tmp_path / "sandbox/shop") == {"README.md": b"start\n"}
    given = snap("tasks", "log", "api", "--project-id", "shop").json
    assert (given["acceptance_criteria"], given["sandbox_root"]) == (["it pays"], str(tmp_path / "sandbox"))
    assert snap("-C", "sandbox/shop", "diff", "--name-status").out == "M\tREADME.md\nA\tsrc/api/pay\n"
    snap("-C", "sandbox/shop", "apply", "--yes")
    assert (tmp_path / "sandbox/shop/README.md").read_text() == "start\npay\n"
    assert snap("-C", "sandbox/sites/blog", "diff", "--name-status").out == "A\tpost\n"


@pytest.mark.usefixtures("local_provider")
def test_a_failure_blocks_dependents_until_a_retry(host, tmp_path):
    write(host, {"file": ""})
    tasks = [
        task("flaky", f"echo tried | tee a; test -e {tmp_path}/mended", "a"),
        task("next", "cp a b", "b", depends_on=["flaky"]),
        task("last", "cp b c", "c", depends_on=["next"]),
        task("stray", "touch d outside", "d"),
        task("slow", "sleep 60", "e", timeout=0.2),
        {"task_id": "absent", "command": ["no-such-program"]},
        task("fine", "touch f", "f"),
    ]
    done = snap("tasks", "run", plan(tmp_path, *tasks), "--yes", "--json", cwd=host, code=4).json
    reasons = [item["reason"] for item in done["tasks"]]
    assert reasons == [
        "exit_code",
        "dependency",
        "dependency",
        "undeclared_edit",
        "timeout",
        "cannot_start",
        None,
    ]
    assert list(read(host)) == ["file"] and snap("diff", "--name-status", cwd=host).out == "A\tf\n"
    assert snap("diff", "--run", done["tasks"][0]["run"], "--name-status", cwd=host).out == "A\ta\n"
    assert snap("tasks", "log", "flaky", cwd=host).out == "tried\n"
    assert "waits for flaky" in snap("tasks", "retry", "last", cwd=host, code=2).err
    write(tmp_path, {"mended": ""})
    snap("tasks", "retry", "flaky", cwd=host)
    mended = [task(id, "true") for id in ("stray", "slow", "absent")]
    snap("tasks", "run", plan(tmp_path, *mended), "--yes", cwd=host)
    assert sorted(read(host)) == ["a", "b", "c", "f", "file"]
    snap("tasks", "clear", cwd=host)
    assert snap("tasks", "status", "--json", cwd=host).json["tasks"] == [] and not os.listdir(
        tmp_path / "store/logs"
    )


def test_each_run_rebases_on_the_users_edits_and_stops_on_a_conflict(store, project, host):
    write(host, {"a": "1\n2\n3\n4\n", "mine": "", ".gitignore": "built\n"})
    board = TaskBoard(project)
    board.add([task("first", "echo 5 >> a; : > .gitignore")])
    board.run()
    store.gc()
    write(host, {"a": "0\n2\n3\n4\n", "mine": "edited"})
    board.add([task("second", "cat mine a > built")])
    with pytest.raises(ConflictError) as refused:
        board.run()
    assert [item.path for item in refused.value.conflicts] == ["a"] and board.status().tasks[
        1
    ].status == "pending"
    assert board.run(merge=True).projects[0].complete
    project.run().apply()
    assert (host / "built").read_text() == "edited0\n2\n3\n4\n5\n"
    board.add([task("third", "touch c")])
    board.run()
    assert [change.path for change in project.run().diff()] == ["c"]


def test_discarded_work_does_not_pass_for_done(project, host):
    board = TaskBoard(project)
    board.add([task("kept", "touch kept")])
    board.run()
    project.run().apply()
    project.run().discard()
    board.add([task("a", "touch a")])
    board.run()
    project.run().discard()
    board.add([task("b", "cp a b", depends_on=["a", "kept"])])
    assert [item.reason for item in board.run().tasks] == [None, "discarded", "dependency"]
    board.retry("a")
    assert board.run().projects[0].complete


def test_a_folder_with_its_own_tasks_is_still_part_of_its_project_and_ignored_claims_are_named(
    host, tmp_path
):
    write(host, {"web/page": "old", ".gitignore": "dist/\n"})
    snap("tasks", "run", plan(tmp_path, task("inner", "true")), cwd=host / "web")
    edit = task("outer", "echo new > web/page; mkdir dist; touch dist/x", "web/page", "dist/x")
    done = snap("tasks", "run", plan(tmp_path, edit), "--yes", cwd=host)
    assert (host / "web/page").read_text() == "new\n" and "not in its result: dist/x" in done.out


FILES = ["a/x", "a/y", "b/x", "c"]
DECLARATIONS = {
    "a/x": ["a/x"],
    "a": FILES[:2],
    "*/x": ["a/x", "b/x"],
    "b/**": ["b/x"],
    "./c": ["c"],
    None: FILES,
}


@pytest.mark.parametrize("seed", sample(range(8), 2))
def test_any_graph_ends_in_a_result_that_a_serial_order_gives(project, host, seed):
    rng = random.Random(seed)
    write(host, dict.fromkeys(FILES, ""))
    tasks, edited = [], {}
    for id in map(str, range(9)):
        declared = rng.choice(list(DECLARATIONS))
        edited[id] = DECLARATIONS[declared]
        script = f"echo {id} | tee -a {' '.join(edited[id])}; exit {int(rng.random() < 0.15)}"
        needed = [other["task_id"] for other in tasks if rng.random() < 0.15]
        tasks.append(task(id, script, *filter(None, [declared]), depends_on=needed))
    rng.shuffle(tasks)
    running, order = set(), []

    def watch(changed):
        if changed.status == "in_progress":
            assert all(set(edited[changed.task_id]).isdisjoint(edited[other]) for other in running)
            assert set(changed.task["depends_on"]) <= set(order) and len(running) < 4
        running.symmetric_difference_update([changed.task_id])
        order.extend([changed.task_id] * (changed.status == "completed"))

    board = TaskBoard(project)
    board.add(tasks)
    report = board.run(jobs=4, on_change=watch)
    assert {item.status for item in report.tasks} <= {"completed", "failed", "blocked"} and not running
    for file in FILES:
        assert b"".join(project.cat(f"tasks@result:{file}")).decode().split() == [
            id for id in order if file in edited[id]
        ]


def chain(tmp_path):
    script = f"echo $SNAPSTORE_TASK_ID >> {tmp_path}/starts; echo $SNAPSTORE_TASK_ID >> file"
    return plan(tmp_path, task("a", script, "file"), task("b", script, "file", depends_on=["a"]))


@pytest.mark.usefixtures("local_provider")
def test_a_scheduler_killed_at_any_point_is_taken_up_again(tmp_path):
    file = chain(tmp_path)
    snap("snapshot", write(tmp_path / "listing", {"file": ""}))
    listed = snap("tasks", "run", file, cwd=tmp_path / "listing", at="list:*:0").err
    points = [line.split()[1] for line in listed.splitlines() if line.startswith("point ")]
    assert {"tasks.rebased", "task.executed", "task.before_merge", "task.merged"} <= set(points)
    for number, point in enumerate(sample(dict.fromkeys(points), 4)):
        host = write(tmp_path / f"host{number}", {"file": f"{number}\n"})
        (tmp_path / "starts").write_text("")
        snap("tasks", "run", file, cwd=host, at=f"kill:{point}:1", code=-signal.SIGKILL)
        snap("tasks", "run", file, "--yes", cwd=host)
        assert (host / "file").read_text() == f"{number}\na\nb\n", point
        starts = (tmp_path / "starts").read_text().split()
        assert starts == ["a", "b"] or point == "run.started", point
        assert snap("ps", "--json", cwd=host).json["runs"] == [], point


@pytest.mark.usefixtures("local_provider")
def test_a_second_scheduler_waits_and_runs_nothing_twice(host, tmp_path):
    write(host, {"file": ""})
    snap("snapshot", cwd=host)
    first = paused("-q", "tasks", "run", chain(tmp_path), at="task.executed", cwd=host)
    second = subprocess.Popen(command(["tasks", "run", "--yes"]), cwd=host, stderr=subprocess.PIPE)
    assert any(b"Waiting" in line for line in second.stderr)
    first.communicate(b"\n")
    second.communicate()
    assert (first.returncode, second.returncode) == (0, 0)
    assert (tmp_path / "starts").read_text() == (host / "file").read_text() == "a\nb\n"


@pytest.mark.usefixtures("local_provider")
def test_ctrl_c_stops_the_tasks_and_keeps_the_state(host, tmp_path):
    os.mkfifo(tmp_path / "started")
    slow = f"test -e {tmp_path}/quick || {{ echo > {tmp_path}/started; sleep 600; }}; touch b"
    file = plan(tmp_path, task("a", "touch a", "a"), task("b", slow, "b", depends_on=["a"]))
    terminal = on_terminal("tasks", "run", file, cwd=host)
    terminal.expect(r"b +in_progress")
    (tmp_path / "started").read_text()
    terminal.sendintr()
    assert finish(terminal)[1] == 130
    assert statuses(snap("tasks", "status", "--json", cwd=host).json) == {"a": "completed", "b": "pending"}
    write(tmp_path, {"quick": ""})
    snap("tasks", "run", "--yes", cwd=host)
    assert sorted(read(host)) == ["a", "b"]


@pytest.mark.usefixtures("local_provider")
@pytest.mark.parametrize("huge", ["a.big", ".gitignore"])
def test_ctrl_c_keeps_the_sandbox_of_a_task_whose_work_cannot_be_stored(project, host, tmp_path, huge):
    os.mkfifo(tmp_path / "started")
    write(host, {".gitignore": "*.big\n"})
    script = f"truncate -s 101M {huge}; echo > {tmp_path}/started; sleep 600"
    terminal = on_terminal("tasks", "run", plan(tmp_path, task("a", script)), cwd=host)
    (tmp_path / "started").read_text()
    terminal.sendintr()
    assert finish(terminal)[1] == 130
    assert (project.run("task-a").info().workspace / huge).stat().st_size == 101 << 20


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        ({"depends_on": ["good"]}, "depends on itself"),
        ({"depends_on": ["nothing"]}, "depends on nothing"),
        ({"project_id": "other"}, "depends on bad"),
        ({"project_id": "../out"}, "does not lead into the sandbox root"),
        ({"project_id": "/tmp"}, "does not lead into the sandbox root"),
        ({"working_directory": "link/new"}, "does not lead into the sandbox root"),
        ({"affects_files": ["../x"]}, "outside its project"),
        ({"command": "make test"}, "command must be a list"),
        ({"command": []}, "neither a command nor an agent"),
        ({"agent": "nobody"}, "there is no agent nobody"),
        ({"sandbox": {"isolaton": "fresh"}}, "did you mean isolation?"),
        ({"timeout": "soon"}, "has the timeout soon"),
        ({"task_id": "good"}, "given twice"),
    ],
)
def test_a_wrong_task_is_refused_before_anything_is_made(tmp_path, wrong, said):
    write(tmp_path, {"sandbox/link": Link(str(tmp_path / "home"))})
    good = task("good", "true", project_id="shop", depends_on=["bad"])
    file = plan(tmp_path, good, {**task("bad", "true", project_id="shop"), **wrong})
    error = snap("tasks", "run", file, code=2).err
    assert said in error and ("bad" in error or "task good" in error)
    assert os.listdir(tmp_path / "sandbox") == ["link"] and not (tmp_path / "home/new").exists()
    assert snap("tasks", "status", "--json").json["tasks"] == []


def test_an_id_that_is_queued_is_refused_and_a_misspelt_field_is_noted(host, tmp_path):
    file = plan(tmp_path, task("a", "true", depend_on=["b"]))
    assert "did you mean depends_on?" in snap("tasks", "add", file, cwd=host).err
    assert "already has a task a" in snap("tasks", "add", file, cwd=host, code=2).err


@pytest.mark.parametrize(
    ("in_file", "in_task", "said"),
    [
        ({}, {"network": "block"}, '"sandbox": {"network": ...}'),
        ({}, {"netwrok": "block"}, '"sandbox": {"network": ...}'),
        ({}, {"sandbox.network": "block"}, '"sandbox": {"network": ...}'),
        ({}, {"allowHosts": ["example.com"]}, '"sandbox": {"allow_hosts": ...}'),
        ({}, {"networkPolicy": {}}, '"sandbox": {"allow_hosts": ...}'),
        ({}, {"Provider": "docker"}, '"sandbox": {"provider": ...}'),
        ({}, {"sandbx": {"network": "block"}}, '"sandbox": {...}'),
        ({"network": "block"}, {}, "set sandbox.network in each task"),
        ({"sandbox": {"network": "block"}}, {}, "set sandbox in each task"),
    ],
)
def test_a_sandbox_key_in_the_wrong_place_is_an_error(host, tmp_path, in_file, in_task, said):
    write(tmp_path, {"plan.json": json.dumps({**in_file, "tasks": [task("a", "true", **in_task)]})})
    assert said in snap("tasks", "add", "../plan.json", cwd=host, code=2).err
    assert snap("tasks", "status", "--json", cwd=host).json["tasks"] == []


def test_other_fields_that_look_misplaced_are_only_noted(host, tmp_path):
    own = task("a", "true", images=["logo.png"], notes="mine")
    write(tmp_path, {"plan.json": json.dumps({"title": "mine", "timeout": 5, "tasks": [own]})})
    told = snap("tasks", "add", "../plan.json", cwd=host).err.splitlines()
    assert [line.removeprefix("warning: ") for line in told if line.startswith("warning: ")] == [
        "../plan.json: timeout has no effect outside a task; set timeout in each task",
        "task a: images is not a known field, so only the command sees it; did you mean sandbox.image?",
    ]


def test_a_second_list_of_tasks_is_not_dropped(host, tmp_path):
    entry = '[[{}]]\ntask_id = "{}"\ncommand = ["true"]\n'
    write(tmp_path, {"plan.toml": entry.format("tasks", "a") + entry.format("Tasks", "b")})
    assert "tasks is given twice" in snap("tasks", "add", "../plan.toml", cwd=host, code=2).err


def test_under_bwrap_a_task_sees_its_own_project_and_its_task_and_no_other_project(host, config):
    needs.bubblewrap()
    write(host, {"sandbox/shop/own": "", "sandbox/blog/secret": "canary", "top": ""})
    write(
        config,
        {"settings.toml": '[agents.look]\ncommand = ["sh", "-c", "test -e top && ! test -e sandbox/blog"]'},
    )
    script = f'cat own "$SNAPSTORE_TASK" && ! cat ../blog/secret && ! cat {host}/sandbox/blog/secret'
    tasks = [task("spy", script, project_id="shop"), task("idle", "true", project_id="blog")]
    done = snap("tasks", "run", plan(host, *tasks, {"task_id": "here", "agent": "look"}), cwd=host)
    assert "provider bwrap" in done.err


class TestAfterARebase:
    @pytest.fixture
    def board(self, project, host):
        write(host, {"mine": "original\n", "a": "1\n2\n3\n4\n5\n"})
        board = TaskBoard(project)
        board.add([task("one", "echo task >>a; echo b >b")])
        board.run()
        project.run().apply(["a"])
        return board

    def rebase(self, board):
        board.add([task("two", "echo c >c")])
        board.run()

    def test_undo_reverses_only_the_paths_of_its_apply(self, board, project, host):
        write(host, {"mine": "abandoned\n"})
        self.rebase(board)
        project.run().undo()
        write(host, {"mine": "original\n"})
        assert [item.path for item in project.run().apply().applied] == ["a", "b", "c"]
        assert read(host)["mine"] == b"original\n"

    @pytest.mark.parametrize("later_line", ["", "later\n"])
    def test_an_undo_that_merges_stages_the_task_again_and_keeps_the_users_lines(
        self, board, project, host, later_line
    ):
        write(host, {"a": "user\n1\n2\n3\n4\n5\ntask\n"})
        self.rebase(board)
        write(host, {"a": f"user\n1\n2\n{later_line}3\n4\n5\ntask\n"})
        project.run().undo(merge=True)
        assert b"task" not in read(host)["a"]
        project.run().apply(merge=True)
        assert (host / "a").read_text() == f"user\n1\n2\n{later_line}3\n4\n5\ntask\n"

    def test_a_result_that_was_reviewed_before_does_not_revert_the_user(self, board, project, host):
        reviewed = project.run().result
        write(host, {"mine": "edited\n"})
        self.rebase(board)
        with pytest.raises(ConflictError, match="has newer work"):
            project.run().apply(result=reviewed)


def test_a_task_that_moves_a_file_into_an_ignored_folder_fails_and_keeps_its_sandbox(project, host):
    write(host, {".gitignore": "build/\n", "gen.py": "code\n"})
    board = TaskBoard(project)
    board.add([task("move", "mkdir build; mv gen.py build")])
    failed = board.run().find("move")
    assert (failed.status, failed.reason, project.run(failed.run).info().has_sandbox) == (
        "failed",
        "incomplete",
        True,
    )


def test_an_ignored_file_of_a_task_is_stored_with_its_run(project, host, store):
    write(host, {".gitignore": "plans/\n"})
    board = TaskBoard(project)
    board.add([task("plan", "mkdir plans; echo plan >plans/design.md; touch code")])
    run = project.run(board.run().find("plan").run)
    project.run().apply()
    store.gc()
    assert not run.info().has_sandbox and b"".join(project.cat(f"{run.name}:plans/design.md")) == b"plan\n"
    run.copy_out(include=["/plans"])
    run.apply()
    assert read(host)["plans/design.md"] == b"plan\n"


def test_a_private_file_of_a_task_arrives_private(project, host):
    board = TaskBoard(project)
    board.add([task("key", "umask 077; echo secret >key")])
    board.run()
    project.run().apply()
    assert (host / "key").stat().st_mode & 0o777 == 0o600


def test_tasks_take_the_flags_that_shape_a_workspace(host, tmp_path):
    commit_all(
        write(host, {".gitignore": "node_modules\n*.gen\n.env\n", "node_modules/x": "x\n", ".env": "e\n"})
    )
    git("add", "--force", write(host, {"kept.gen": "1\n"}) / "kept.gen", cwd=host)
    own = {"dev": True, "with": [".env"], "setup": "echo s > setup.gen"}
    tasks = [
        task(
            "own",
            "cat node_modules/x .env setup.gen >> kept.gen; git log --format=%s >> kept.gen",
            "kept.gen",
            sandbox=own,
        ),
        task("default", "ls -A > listing", "listing"),
    ]
    snap("tasks", "run", plan(tmp_path, *tasks), "--deps", "--yes", "--jobs", "1", cwd=host)
    assert (host / "kept.gen").read_text() == "1\nx\ne\ns\nfirst\n"
    assert (host / "listing").read_text().split() == [".gitignore", "kept.gen", "listing", "node_modules"]
