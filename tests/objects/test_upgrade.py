"""The first release, taken from Git, writes stores for this one to upgrade, and reads what this one sends."""

import json
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from snapstore import Store
from support import needs
from support.damage import fill
from support.files import read, stats, write
from support.processes import paused, snap
from support.unfinished_work import UnfinishedWork

pytestmark = pytest.mark.slow


@pytest.fixture
def release(first_release):
    return {"PYTHONPATH": f"{first_release}/store:{first_release}/cli"}


@pytest.fixture
def work(release, tmp_path):
    return UnfinishedWork(tmp_path, release)


def marked_format(store):
    return json.loads(Path(store, "snapstore.json").read_text())["format"]


def upgrade_steps(work):
    """The pause points of a snapshot of another folder, up to the end of the upgrade that it begins with."""
    other = write(work.top / "other", {"f": "1"})
    command = ["snapshot", other, "--store", work.store]
    points = re.findall("point (.+)", snap(*command, at="list:*:0").err)
    assert "upgrade.marked" in points
    for step in range(1, points.index("compact.swapped") + 2):
        work.put_back()
        yield command, step


def test_reading_changes_nothing_and_the_first_write_upgrades(work):
    before = work.history()
    for command in (["log"], ["diff", "v1", "@"], ["verify"], ["du"], ["checkout", "v1", "../copy"]):
        snap(*command, cwd=work.project)
    assert marked_format(work.store) == 1
    snap("gc")
    assert marked_format(work.store) == 2 and work.history() == before
    shutil.rmtree(work.store / "db")
    snap("verify", "--repair")
    assert work.history() == before
    work.finish()


def test_the_work_can_be_finished_with_nothing_done_first(work):
    work.finish()
    assert marked_format(work.store) == 2


def test_an_upgrade_that_is_killed_at_any_step_loses_nothing(work):
    before = work.history()
    for command, step in upgrade_steps(work):
        snap(*command, at=f"kill:*:{step}", code=-9)
        assert work.history() == before
        work.finish()
        assert marked_format(work.store) == 2


def test_the_release_can_go_on_after_an_upgrade_that_was_killed_early(work, release):
    snap("gc", at="kill:records.replaced:1", code=-9)
    snap("tag", "later", "v1", cwd=work.project, env=release)
    snap("gc")
    shutil.rmtree(work.store / "db")
    snap("verify", "--repair")
    assert set(work.history()[1]) == {"v1", "later"}


def test_an_upgrade_that_meets_a_full_disk_at_any_step_loses_nothing(release, tmp_path):
    formats = set()
    with needs.tmpfs(tmp_path / "small", "96m") as small:
        work = UnfinishedWork(small, release)
        for command, step in upgrade_steps(work):
            process = paused(*command, at="*", occurrence=step)
            fill(small)
            _, errors = process.communicate(b"\n")
            assert process.returncode == 0 or (process.returncode == 6 and b"No space left" in errors), errors
            formats.add(marked_format(work.store))
            (small / "filler").unlink()
            work.finish()
    assert formats == {1, 2}


def test_a_store_stays_in_format_1_while_the_release_has_it_open(work, release, host):
    script = "import snapstore; store = snapstore.Store.open(); print(); input(); print(store.verify().ok)"
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", script], env={**release, "SNAPSTORE_DIR": work.store}, **options
    ) as older:
        older.stdout.readline()
        for ending in "12":
            snap("snapshot", write(host, {"f": "text " * 100 + ending}))
        snap("gc")
        assert marked_format(work.store) == 1
        assert older.communicate("\n")[0] == "True\n"
    assert snap("cat", "@:f", cwd=host, env=release).out.endswith("text 2")
    snap("snapshot", host)
    assert marked_format(work.store) == 2


def test_the_release_refuses_an_upgraded_store_untouched(work, release):
    snap("gc")
    before = stats(work.store)
    for command in (["log"], ["snapshot"], ["gc"], ["verify", "--repair"]):
        assert "needs format 2" in snap(*command, cwd=work.project, env=release, code=2).err
    assert stats(work.store) == before


def test_the_release_reads_bundles_and_remotes_made_from_deltas(release, host, tmp_path):
    large, remote = random.Random(0).randbytes(5 << 20), f"file://{tmp_path}/remote"
    since = None
    with Store.open() as store:
        project = store.project(host)
        write(host, {f"d/{number}": str(number) for number in range(50)})
        for version in (b"1", b"2"):
            write(host, {"large": large + version, "d/small": large[:9000] + version})
            taken = project.snapshot()
            bundle = b"".join(project.export(taken.id, format="bundle", since=since))
            (tmp_path / "bundle").write_bytes(bundle)
            project.push(taken.id, remote, tag="latest")
            since = taken.id
            for place, command in (("a", ["import", "bundle"]), ("b", ["pull", "latest", remote])):
                snap(*command, "--store", place, env=release)
                snap("checkout", taken.id, "copy", "--store", place, env=release)
                assert read(tmp_path / "copy") == read(host) and marked_format(place) == 1
                shutil.rmtree(tmp_path / "copy")
    assert taken.stored_bytes < 3000
