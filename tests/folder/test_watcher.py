import mmap
import os
import random
import shlex
import shutil
import signal
import subprocess
import tempfile
from datetime import timedelta
from pathlib import Path

import pytest

from snapstore import MachineError, Store, WatcherInfo
from support import needs
from support.edits import random_edit
from support.files import changes, let_clock_move, unpack_fixture, write
from support.processes import SNAP, has_ended, snap, stopped
from support.sampling import sample

pytestmark = pytest.mark.slow


class WatchmanServer:
    def __init__(self, folder):
        self.socket = folder / "socket"
        names = ("sockname", "socket"), ("statefile", "state"), ("logfile", "log"), ("pidfile", "pid")
        files = [f"--{option}={folder / name}" for option, name in names]
        self._command = [needs.program("watchman"), "--foreground", *files]

    def start(self):
        self._process = subprocess.Popen(self._command)
        ask = ["watchman", "--no-spawn", "--no-local", f"--sockname={self.socket}", "version"]
        while subprocess.run(ask, capture_output=True).returncode:
            assert self._process.poll() is None

    def stop(self):
        self._process.kill()
        self._process.wait()


@pytest.fixture
def watchman(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:
        server = WatchmanServer(Path(folder))
        monkeypatch.setenv("WATCHMAN_SOCK", str(server.socket))
        server.start()
        yield server
        server.stop()


@pytest.fixture(params=["inotify", "watchman"])
def backend(request):
    if request.param == "watchman":
        request.getfixturevalue("watchman")
    return request.param


@pytest.fixture
def project(project, host):
    write(host, {"a/b/f": "1", "c/f": "1", "node_modules/x/f": "1", ".gitignore": "node_modules/\n"})
    yield project
    if host.exists():
        project.stop_watcher()


def settle(project, **options):
    """Afterwards a scan checks no folder unless the watcher reports it."""
    let_clock_move()
    return [project.snapshot(**options) for _ in range(3)][-1]


def watch(project, backend=None):
    watcher = project.start_watcher(backend=backend)
    assert settle(project).watched
    return watcher


def overflow_queue(pid, folder):
    with stopped(pid):
        for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 2 + 1):
            (folder / "flood").mkdir()
            (folder / "flood").rmdir()


@pytest.mark.parametrize("seed", sample(range(int(os.environ.get("SNAPSTORE_TEST_SEEDS", "6"))), 1))
def test_a_watched_scan_equals_a_full_one_after_any_edits(project, host, tmp_path, backend, seed):
    rng, narrowed = random.Random(seed), 0
    for _ in range(30):
        random_edit(rng, host)
    pid = watch(project, backend).pid
    with Store.open(tmp_path / "oracle") as other:
        for _ in range(25):
            options = rng.choice(
                [{}, {}, {}, {"exclude": ["b"]}, {"include": ["a/c.o"]}, {"no_ignore": True}]
            )
            if rng.random() < 0.7:
                settle(project, **options)
            accident = rng.choices([None, "overflow", "stop", "kill"], [30, 1, 1, 1])[0]
            if accident == "overflow" and backend == "inotify":
                overflow_queue(pid, host)
            elif accident == "kill":
                os.kill(pid, signal.SIGKILL)
            with stopped(*([pid] if accident == "stop" else [])):
                for _ in range(rng.randint(1, 5)):
                    random_edit(rng, host)
                if accident == "kill" and rng.random() < 0.5:
                    project.start_watcher(backend=backend)
                if rng.random() < 0.3:
                    project.status()
                watched = project.snapshot(**options)
            full = other.project(host).snapshot(rehash=True, **options)
            assert (watched.id, watched.skipped) == (full.id, full.skipped)
            narrowed += watched.watched
            if accident == "kill":
                pid = project.start_watcher(backend=backend).pid
    assert narrowed >= 15


def test_only_what_the_watcher_reports_is_checked_but_a_restore_checks_all(project, host, tmp_path):
    os.link(host / "c/f", tmp_path / "elsewhere")
    watch(project)
    (tmp_path / "elsewhere").write_text("unseen")
    assert changes(project.status()) == []
    project.restore("@")
    assert (host / "c/f").read_text() == "1"
    project.undo_last()
    assert (host / "c/f").read_text() == "unseen"


def test_a_write_through_another_link_in_the_project_is_seen(project, host, backend):
    os.link(host / "c/f", host / "a/link")
    watch(project, backend)
    (host / "a/link").write_text("22")
    assert changes(project.status()) == [("modified", "a/link"), ("modified", "c/f")]


def test_a_write_through_a_memory_map_is_seen_once_it_is_closed(project, host):
    watch(project)
    with open(host / "c/f", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[0:1] = b"2"
    assert changes(project.status()) == [("modified", "c/f")]


def test_a_folder_that_was_renamed_and_back_is_still_watched(project, host, backend):
    watch(project, backend)
    (host / "a").rename(host / "node_modules/a")
    (host / "node_modules/a").rename(host / "a")
    settle(project)
    write(host, {"a/b/f": "22"})
    assert changes(project.status()) == [("modified", "a/b/f")]


def test_an_edit_in_a_new_folder_before_it_is_watched_is_seen(project, host, backend, at_point):
    watch(project, backend)
    write(host, {"new/f": "1"})
    let_clock_move()
    at_point("scan.walked", lambda: write(host, {"new/f": "22"}))
    project.snapshot()
    assert changes(project.status()) == [("modified", "new/f")]


def test_the_rules_and_the_private_paths_of_unchanged_folders_are_still_recorded(project, host, tmp_path):
    write(host, {"a/b/.gitignore": "*.log\n", "a/b/x.log": ""})
    (host / "a/b/f").chmod(0o600)
    watch(project)
    write(host, {"c/f": "22"})
    assert project.snapshot().watched
    project.checkout("@", tmp_path / "copy")
    assert (tmp_path / "copy/a/b/f").stat().st_mode & 0o777 == 0o600
    assert [item.path for item in project.ignored()] == ["a/b/x.log", "node_modules"]


def test_ignored_folders_are_watched_only_once_a_scan_enters_them(project, host):
    assert watch(project).folders == 4
    assert settle(project, no_ignore=True).watched and project.watcher().folders == 6
    write(host, {"node_modules/x/f": "22"})
    assert changes(project.status()) == [("modified", "node_modules/x/f")]


def test_after_an_overflow_one_scan_is_a_full_one(project, host):
    overflow_queue(watch(project).pid, host)
    assert not project.snapshot().watched and settle(project).watched


def test_a_mount_inside_the_project_is_seen(project, host):
    watch(project)
    shutil.rmtree(host / "c")
    with needs.tmpfs(host / "c", "1M") as point:
        settle(project)
        write(point, {"mounted": "1"})
        assert changes(project.status()) == [("added", "c/mounted")]
        settle(project)
    assert changes(project.status()) == [("deleted", "c/mounted")]


def test_a_restart_of_watchman_costs_one_full_scan(project, host, watchman):
    watch(project, "watchman")
    watchman.stop()
    write(host, {"c/f": "22"})
    watchman.start()
    taken = project.snapshot()
    assert (taken.watched, taken.read_files) == (False, 1) and settle(project).watched


def test_without_watchman_the_error_says_so(project, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(MachineError, match="Watchman: it is not installed"):
        project.start_watcher(backend="watchman")
    assert project.watcher() == WatcherInfo(running=False)


def test_too_few_watches_is_a_clear_message_and_a_full_scan(project, host):
    script = f"""
        snap() {{ {shlex.join(SNAP)} "$@"; }}
        echo 3 > /proc/sys/user/max_inotify_watches
        snap watch start; echo "start $?"
        echo 4 > /proc/sys/user/max_inotify_watches
        snap watch start && mkdir d && snap snapshot -q
        echo 22 > d/f && snap snapshot --json; snap watch status; snap watch stop
    """
    done = subprocess.run(
        [*needs.own_namespaces(), "sh", "-c", script], cwd=host, capture_output=True, text=True
    )
    assert "start 6" in done.stdout and '"watched":false' in done.stdout and "is not working" in done.stdout
    assert done.stderr.count("hint: raise `sysctl fs.inotify.max_user_watches`") == 3
    assert b"".join(project.cat("@:d/f")) == b"22\n"


def test_it_ends_when_stopped_when_idle_and_when_its_project_goes(project, host):
    pid = project.start_watcher().pid
    assert project.start_watcher().pid == pid
    project.stop_watcher()
    assert has_ended(pid) and not project.watcher().running
    assert has_ended(project.start_watcher(idle=timedelta(seconds=2)).pid)
    pid = project.start_watcher().pid
    with stopped(pid):
        project.stop_watcher()
    assert has_ended(pid)
    pid = project.start_watcher().pid
    shutil.rmtree(host)
    assert has_ended(pid)


def test_it_keeps_nothing_from_gc_or_a_repair_and_a_lost_database_costs_a_full_scan(host, tmp_path):
    write(host, {"d/f": "1"})
    snap("snapshot", cwd=host)
    snap("watch", "start", cwd=host)
    try:
        snap("gc", cwd=host)
        shutil.rmtree(tmp_path / "store/db")
        snap("verify", "--repair")
        write(host, {"d/f": "22"})
        assert snap("status", "--name-status", cwd=host).out == "M\td/f\n"
        assert snap("watch", "status", "--json", cwd=host).json["running"]
    finally:
        snap("watch", "stop", cwd=host)


def test_it_upgrades_an_old_store_and_works_in_one_with_a_long_path(tmp_path):
    unpack_fixture(Path(__file__).parents[1] / "fixtures/format-1.tar.xz")
    with Store.open((tmp_path / "store").rename(tmp_path / ("s" * 200))) as store:
        project = store.project(tmp_path / "project", id="fixture")
        watch(project)
        project.stop_watcher()
        assert (store.path / "watchers").stat().st_mode & 0o777 == 0o700 and store.verify().ok


def test_a_folder_whose_changes_may_go_unreported_is_refused(store, folding_disk):
    with pytest.raises(MachineError, match="does not report every change"):
        store.project(folding_disk).start_watcher()


def test_another_idle_time_takes_effect_and_the_same_keeps_the_watcher(project):
    first = project.start_watcher(idle=timedelta(hours=1))
    assert project.start_watcher(idle=timedelta(hours=1)).pid == first.pid
    assert project.start_watcher(idle=timedelta(hours=2)).pid != first.pid
    assert has_ended(first.pid)


def test_a_watcher_that_does_not_answer_is_told_from_none(project):
    with stopped(project.start_watcher().pid):
        assert "does not answer" in project.watcher().problem
