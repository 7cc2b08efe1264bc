"""Each release, taken from Git, writes stores for this one to upgrade, and reads what this one sends."""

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
from support.processes import command, paused, snap
from support.sampling import sample
from support.unfinished_work import UnfinishedWork

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=needs.RELEASES)
def old_format(request):
    return request.param


@pytest.fixture(scope="module")
def release(old_format, tmp_path_factory):
    source = needs.release(old_format, tmp_path_factory.mktemp("release"))
    return {"PYTHONPATH": f"{source}/store:{source}/cli"}


@pytest.fixture
def work(release, tmp_path):
    return UnfinishedWork(tmp_path, release)


def marked_format(store):
    return json.loads(Path(store, "snapstore.json").read_text())["format"]


def upgrade_steps(work, count):
    """The pause points of a command that does nothing but open the store and read it."""
    words = ["tag", "-C", work.project, "--store", work.store]
    points = re.findall("point (.+)", snap(*words, at="list:*:0").err)
    marked = points.index("upgrade.marked") + 1
    for step in {*sample(range(1, len(points) + 1), count), marked}:
        work.put_back()
        yield words, step


def test_the_work_is_finished_after_the_upgrade(work, release):
    def listed(**options):
        runs = snap("ps", "--all", "--json", cwd=work.project, **options).json["runs"]
        return [(run["run"], run["state"], run["base"], run["result"]) for run in runs]

    assert listed(env=release) == listed() and marked_format(work.store) == 3
    work.finish()


@pytest.mark.parametrize("way", ["--continue", "--fork"])
def test_a_follow_up_never_drops_the_flags_of_an_old_run(release, old_format, host, way):
    def run(name, *flags, **options):
        return snap("run", *flags, "--", "sh", "-c", f"echo $COLOR > {name}", cwd=host, **options)

    write(host, {"base": ""})
    run("first", "--name", "job", "--env", "COLOR", env={**release, "COLOR": "red"})
    again = ["--env", "COLOR"] if old_format == 1 else []
    if again:
        assert "`snap run --network block`" in run("x", way, "job", "--no-dev", code=125).err
        assert "did not keep its sandbox flags" in snap("in", way, "job", cwd=host, code=2).err
        snap("exec", "job", "--", "touch", "x", cwd=host, code=125)
    run("second", way, "job", "--yes", *again, env={"COLOR": "blue"})
    assert read(host) == {"base": b"", "first": b"red\n", "second": b"blue\n"}


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_the_work_is_finished_after_the_database_is_lost(work, old_format, is_upgraded):
    if is_upgraded:
        snap("tag", cwd=work.project)
    shutil.rmtree(work.store / "db")
    if old_format == 1 and not is_upgraded:
        assert "format 1 has no other copy" in snap("verify", "--repair", code=5).err
    else:
        snap("ps", cwd=work.project, code=5)
        snap("verify", "--repair")
        work.finish()


def test_an_upgrade_that_is_killed_at_any_step_loses_nothing(work):
    for words, step in upgrade_steps(work, 2):
        snap(*words, at=f"kill:*:{step}", code=-9)
        work.finish()
        assert marked_format(work.store) == 3


def test_the_release_can_go_on_after_an_upgrade_that_was_killed_early(work, release, old_format):
    snap("gc", at=f"kill:{'records.replaced' if old_format == 1 else 'upgrade.converted'}:1", code=-9)
    snap("tag", "later", "v1", cwd=work.project, env=release)
    assert set(work.history()[1]) == {"v1", "later"}


@pytest.mark.exhaustive
def test_an_upgrade_that_meets_a_full_disk_at_any_step_loses_nothing(release, tmp_path):
    with needs.tmpfs(tmp_path / "small", "96m") as small:
        work = UnfinishedWork(small, release)
        for words, step in upgrade_steps(work, 2):
            process = paused(*words, at="*", occurrence=step)
            fill(small)
            _, errors = process.communicate(b"\n")
            assert process.returncode == 0 or (process.returncode == 6 and b"No space left" in errors), errors
            (small / "filler").unlink()
            work.finish()


def test_an_upgrade_is_refused_while_the_release_has_the_store_open(work, release, old_format):
    script = (
        "import snapstore; s = snapstore.Store.open(); s.projects(); print(); input(); print(s.verify().ok)"
    )
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-uc", script], env={**release, "SNAPSTORE_DIR": work.store}, **options
    ) as older:
        older.stdout.readline()
        assert "an earlier version of snapstore has it open" in snap("log", cwd=work.project, code=2).err
        assert older.communicate("\n")[0] == "True\n" and marked_format(work.store) == old_format
    first = paused("log", at="upgrade.converted", cwd=work.project)
    second = subprocess.Popen(command(["log"]), cwd=work.project, stdout=subprocess.DEVNULL)
    first.communicate(b"\n")
    assert (first.returncode, second.wait(), marked_format(work.store)) == (0, 0, 3)


def test_the_release_refuses_an_upgraded_store_untouched(work, release):
    snap("gc")
    before = stats(work.store)
    for words in (["log"], ["snapshot"], ["gc"], ["verify", "--repair"]):
        assert "needs format 3" in snap(*words, cwd=work.project, env=release, code=2).err
    assert stats(work.store) == before


def test_the_bundles_and_remotes_of_a_release_are_read_and_it_refuses_new_ones(release, host, tmp_path):
    def released(*words, code=0):
        return snap("--store", tmp_path / "old", *words, cwd=host, env=release, code=code)

    def check(store, id):
        store.checkout(id, tmp_path / "copy")
        assert read(tmp_path / "copy") == read(host)
        shutil.rmtree(tmp_path / "copy")

    large, url, since = random.Random(0).randbytes(5 << 20), f"file://{tmp_path}/remote", ()
    with Store.open(tmp_path / "a") as importer, Store.open(tmp_path / "b") as puller:
        for version in (b"1", b"2"):
            write(host, {"large": large + version, "d/small": large[:9000] + version})
            id = released("snapshot").out.strip()
            released("export", id, "--format", "bundle", *since, "-o", tmp_path / "bundle")
            released("push", id, url, "--tag", "latest")
            check(importer, importer.project(host).import_tree(tmp_path / "bundle").id)
            check(puller, puller.project(host).pull("latest", url).id)
            since = ("--since", id)
        puller.remote(url).gc()
        (tmp_path / "bundle").write_bytes(b"".join(puller.export(id, format="bundle")))
    with Store.open(tmp_path / "c") as newcomer:
        check(newcomer, newcomer.project(host).pull("latest", url).id)
    for words in (("import", tmp_path / "bundle"), ("pull", "latest", url), ("push", id, url)):
        assert "has format 2, which this version does not know" in released(*words, code=2).err
