"""Forgetting and collecting on a remote, beside pushes and pulls from other hosts."""

import itertools
import os
import random
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from snapstore import ConflictError, DamageError, InputError, Store, pause
from snapstore.objects import trees
from snapstore.objects.ids import blob_id
from snapstore.objects.packs import ObjectType
from snapstore.transfer import pack_writer
from snapstore.transfer.foreign_packs import frames_listed
from snapstore.work import Work
from support import needs
from support.files import read, unpack_fixture, write
from support.processes import command, snap
from support.remotes import holds, noise, objects_in, packs_in, pull_everything
from support.sampling import sample

pytestmark = pytest.mark.slow

NO_GRACE = timedelta(0)
SECRET = random.Random(0).randbytes(2000)


@pytest.fixture
def small_packs(monkeypatch):
    monkeypatch.setattr(pack_writer, "PACK_TARGET", 40_000)
    monkeypatch.setattr(pack_writer, "FRAME_TARGET", 8000)
    monkeypatch.setattr("snapstore.transfer.remotes.pack_reader._LARGEST_FETCHED_WHOLE", 1000)


class Fleet:
    """Three hosts around a remote. Its first tree has a secret, and the others are deltas on that."""

    def __init__(self, top, url, stack):
        self.top, self.url = top, url
        self.stores = [stack.enter_context(Store.open(top / f"store{number}")) for number in range(3)]
        self.files = {**noise(1, files=12, size=5000), "secret": SECRET}
        sender = self.stores[0].project(write(top / "host0", self.files))
        self.secret = sender.push(
            sender.folder, url, message="the-secret-message", labels={"is": "secret"}
        ).id
        (top / "host0/secret").unlink()
        self.kept = {sender.push(self.edit(0, "kept"), url, tag="main").id}
        for number in (1, 2):
            self.stores[number].checkout(
                self.project(number).pull(self.secret, url).id, top / f"host{number}"
            )
            (top / f"host{number}/secret").unlink()

    def project(self, number):
        return self.stores[number].project(write(self.top / f"host{number}", {}))

    def edit(self, number, mark):
        edited = {name: self.files[name] + mark.encode() for name in ("d0/1-0", "d1/1-1")}
        return write(self.top / f"host{number}", edited)

    def push(self, number):
        """Its base is the tree with the secret."""
        self.kept.add(
            self.project(number).push(self.edit(number, str(number)), self.url, tag=f"t{number}").id
        )

    def push_unrelated(self, number):
        """It has no base, and so relies on the packs of others."""
        with Store.open(self.top / f"new{number}") as store:
            folder = self.edit(number, f"new{number}")
            self.kept.add(
                store.project(folder).push(write(folder, noise(2, files=8, size=5000)), self.url).id
            )

    def pull(self, number):
        with Store.open(self.top / f"cold{number}") as store:
            assert store.project(self.top).pull("main", self.url).id in self.kept

    def forget(self, number):
        self.stores[number].remote(self.url).forget(labels={"is": "secret"})

    def gc(self, number):
        assert self.stores[number].remote(self.url).gc(grace=NO_GRACE).complete

    def prune(self, number):
        self.forget(number)
        self.gc(number)

    def check(self):
        assert pull_everything(self.url) - {self.secret} == self.kept
        self.prune(0)
        assert pull_everything(self.url) == self.kept
        assert not holds(self.url, SECRET[:100], b"the-secret-message")


@contextmanager
def fleet(top, url):
    top.mkdir()
    with ExitStack() as stack:
        yield Fleet(top, f"{url}/{top.name}", stack)
    shutil.rmtree(top)


@contextmanager
def at_point(number, action):
    """Runs `action` at that pause point, on whichever thread reaches it. Yields the points passed."""
    passed, turn = [], threading.Lock()

    def hook(name):
        with turn:
            if is_ours := len(passed) <= number and name.startswith(("remote", "push", "pull")):
                passed.append(name)
            is_due = is_ours and len(passed) == number + 1
        # A writer holds the folder's lock here, as a server does within one request.
        if is_due and name != "remote.file_written":
            action()

    pause.hook = hook
    try:
        yield passed
    finally:
        pause.hook = None


def first_and_last_of_each(points):
    return sorted(
        {
            place
            for name in points
            for place in (points.index(name), len(points) - 1 - points[::-1].index(name))
        }
    )


RACES = [
    *itertools.product(["push", "push_unrelated", "pull"], ["prune"]),
    *itertools.product(["prune"], ["push", "push_unrelated", "pull", "prune"]),
    ("push", "push"),
]


@pytest.mark.parametrize(("slow", "quick"), RACES)
def test_any_command_may_happen_at_any_step_of_another(url, tmp_path, small_packs, slow, quick):
    with fleet(tmp_path / "count", url) as hosts, at_point(10_000, None) as points:
        getattr(hosts, slow)(1)
    steps = [step for step in first_and_last_of_each(points) if points[step] != "remote.file_written"]
    assert len(steps) > 2
    for step in steps if url.startswith("file") else sample(steps, 3):
        with fleet(tmp_path / str(step), url) as hosts:
            with at_point(step, lambda: getattr(hosts, quick)(2)) as passed:
                getattr(hosts, slow)(1)
            assert len(passed) == step + 1
            hosts.check()


@pytest.mark.parametrize("verb", ["push", "pull", "forget", "gc"])
def test_a_command_may_be_killed_at_any_step(url, tmp_path, verb):
    def run(hosts, at, code):
        if verb == "gc":
            hosts.forget(0)
        words = {
            "push": ("push", hosts.edit(1, "killed"), hosts.url, "--tag", "killed"),
            "pull": ("pull", "main", hosts.url),
            "forget": ("remote", "forget", hosts.url, hosts.secret),
            "gc": ("remote", "gc", hosts.url),
        }[verb]
        done = snap("--store", hosts.top / "store1", *words, cwd=hosts.top / "host1", at=at, code=code)
        hosts.kept.update(hosts.stores[0].remote(hosts.url).tags().values())
        return done

    with fleet(tmp_path / "count", url) as hosts:
        points = [
            line[6:] for line in run(hosts, "list:*:0", 0).err.splitlines() if line.startswith("point ")
        ]
    steps = first_and_last_of_each(points)
    assert len(steps) > 2
    for step in steps if url.startswith("file") else sample(steps, 4):
        with fleet(tmp_path / str(step), url) as hosts:
            run(hosts, f"kill:*:{step + 1}", -signal.SIGKILL)
            hosts.check()
            assert hosts.stores[1].verify().ok and len(objects_in(hosts.url)) == 3


def test_an_upgrade_may_be_killed_at_any_step(tmp_path):
    url = f"file://{tmp_path}/remote"
    for step in itertools.count(1):
        unpack_fixture(Path(__file__).parents[1] / "fixtures/exchange-1.tar.xz")
        ids = pull_everything(url)
        code = snap("remote", "gc", url, at=f"kill:*:{step}", code=None).code
        assert pull_everything(url) == ids and snap("pull", "Release 1", url).out.strip() in ids
        snap("remote", "gc", url)
        assert pull_everything(url) == ids and len(objects_in(url)) == 3
        shutil.rmtree(tmp_path / "remote")
        if code == 0:
            break
    assert step > 10


def test_hosts_that_all_work_at_once_lose_nothing(url, tmp_path, small_packs):
    def pusher(number):
        with Store.open(tmp_path / f"store{number}") as store:
            project = store.project(write(tmp_path / f"host{number}", files))
            for round in range(5):
                write(project.folder, {"d0/1-0": files["d0/1-0"] + f"{number} {round}".encode()})
                id = project.push(project.folder, url, tag=f"host{number}", labels={"round": str(round)}).id
            return id

    def pruner(number):
        with Store.open(tmp_path / f"pruner{number}") as store:
            while not all(each.done() for each in pushers):
                store.remote(url).forget(labels={"round": str(number)})
                store.remote(url).gc(grace=NO_GRACE)
                stop.wait(0.2)

    files, stop = noise(1, files=12, size=5000), threading.Event()
    with Store.open(tmp_path / "first") as first, ThreadPoolExecutor(8) as threads:
        first.project(tmp_path).push(write(tmp_path / "start", files), url)
        pushers = [threads.submit(pusher, number) for number in range(6)]
        list(threads.map(pruner, range(2)))
        remote = first.remote(url)
        assert remote.tags() == {f"host{number}": each.result() for number, each in enumerate(pushers)}
        assert all(len(remote.log(labels={"round": round})) == 6 for round in "234")
    pull_everything(url)


def test_of_many_pushes_from_one_value_exactly_one_moves_the_tag(store, url, tmp_path):
    def push(number):
        project = store.project(write(tmp_path / str(number), {"f": str(number)}))
        start.wait()
        try:
            return project.push(project.folder, url, tag="head", expect=first).id
        except ConflictError:
            return None

    first = store.project(tmp_path).push(write(tmp_path / "start", {}), url, tag="head").id
    start = threading.Barrier(8)
    with ThreadPoolExecutor(8) as threads:
        assert list(filter(None, threads.map(push, range(8)))) == [store.remote(url).tags()["head"]]


@pytest.mark.parametrize("direction", [1, -1])
def test_a_host_with_a_wrong_clock_neither_loses_nor_deletes_anything(
    store, project, host, url, tmp_path, direction
):
    # S3 refuses a request that is signed more than 15 minutes off.
    offset = direction * (600 if url.startswith("s3") else 400 * 86400)

    def wrong(*words):
        prefix = [needs.program("faketime"), "-m", "-f", f"{offset:+}"]
        env = {**os.environ, "NO_FAKE_STAT": "1", "SNAPSTORE_DIR": str(tmp_path / "wrong-store")}
        subprocess.run(prefix + command(words), cwd=tmp_path / "wrong", env=env, check=True, timeout=120)

    right = project.push(write(host, {"f": "right"}), url).id
    write(tmp_path / "wrong", {"f": "wrong"})
    wrong("snapshot")
    wrong("push", "@", url)
    write(host, noise(1, size=450_000))
    snap("push", ".", url, cwd=host, at="kill:push.packs_sent:1", code=-signal.SIGKILL)
    last = project.push(write(tmp_path / "last", {}), url).id
    remote = store.remote(url)
    entry = remote.log()[1]
    assert (
        abs(entry.time - datetime.now(UTC)) < timedelta(minutes=4) < direction * (entry.recorded - entry.time)
    )
    wrong("remote", "forget", url, "--older-than", "5m")
    wrong("remote", "gc", url, "--grace", "5m")
    remote.forget(older_than=timedelta(minutes=5))
    assert pull_everything(url) == {right, entry.id, last}
    assert (
        remote.gc(dry_run=True).unfinished_bytes > 9_000_000 > project.push(host, url).transferred_bytes * 100
    )
    wrong("remote", "forget", url, "--older-than", "0s")
    assert len(remote.log()) == 1


def test_forget_follows_its_rules_and_spares_tags(store, project, host, url):
    ids = []
    for number in range(6):
        write(host, {"f": random.Random(number).randbytes(10_000)})
        ids.append(
            project.push(host, url, tag="old" if number == 0 else None, labels={"odd": str(number % 2)}).id
        )

    def forget(*words):
        return snap("remote", "forget", url, *words, "--json").json["entries"]

    assert "--tag old" in snap("remote", "forget", url, ids[0], code=2).err
    snap("remote", "forget", url, code=2)
    assert forget("--keep-last", "0", "--dry-run") == [2, 3, 4, 5]
    assert forget("--max-size", "35k", "--dry-run") == [2, 3, 4]
    assert forget("--label", "odd=1", "--keep-last", "1") == [2, 4]
    assert forget("old", "--tag", "old", "@6") == [1, 6]
    assert "has no tree or tag" in snap("pull", ids[0], url, code=2).err
    planned, done = (snap("remote", "gc", url, "--json", *flag).json for flag in (["--dry-run"], []))
    assert 39_000 < planned["freed_bytes"] < 43_000 and 39_000 < done["freed_bytes"] < 43_000
    assert pull_everything(url) == {ids[2], ids[4]} and len(packs := packs_in(url)) == done["packs"] == 1
    assert store.remote(url).gc().freed_bytes == 0 and packs_in(url) == packs
    project.push(host, url)
    assert [entry.entry for entry in store.remote(url).log()] == [7, 5, 3]


def test_an_open_tree_follows_gc_and_says_when_it_was_forgotten(url, tmp_path, small_packs):
    with fleet(tmp_path / "fleet", url) as hosts:
        remote = hosts.stores[1].remote(hosts.url)
        kept, forgotten = remote.tree("main"), remote.tree(hosts.secret)
        hosts.prune(0)
        assert dict(kept.read_many(expected := read(hosts.top / "host0"))) == expected
        with pytest.raises(InputError, match="was forgotten"):
            forgotten.read("secret")


def test_gc_deletes_nothing_while_a_tree_is_damaged_or_that_is_not_its_own(store, project, host, tmp_path):
    url, remote = f"file://{tmp_path}/remote", store.remote(f"file://{tmp_path}/remote")
    lost = project.push(write(host, {"f": "lost"}), url).id
    [pack] = packs_in(url)
    kept = project.push(write(host, {"f": "kept"}), url).id
    (tmp_path / "remote" / pack).unlink()
    write(
        tmp_path / "remote",
        foreign := {"packs/notes.txt": b"mine", "trees/oak": b"mine", "tags/2027/a": b"mine"},
    )
    before = read(tmp_path / "remote")
    with pytest.raises(DamageError, match=f"the tree {lost[:12]} is not whole"):
        remote.gc()
    assert read(tmp_path / "remote") == before
    remote.forget(lost)
    remote.gc()
    assert pull_everything(url) == {kept} and foreign.items() <= read(tmp_path / "remote").items()


@pytest.mark.parametrize("damaged", [0, 1])
@pytest.mark.parametrize("part", ["file", "delta", "folder", "chunk", "chunk list", "frame"])
def test_gc_keeps_the_undamaged_copy_of_what_was_sent_twice(store, tmp_path, at_point, damaged, part):
    url, rng = f"file://{tmp_path}/remote", random.Random(3)
    old, added, new, large = (rng.randbytes(size) for size in (20_000, 200, 2000, 5 << 20))
    projects = [store.project(write(tmp_path / name, {"edited": old})) for name in "ab"]
    ids = {projects[0].push(projects[0].folder, url).id}

    def push(project, files):
        ids.add(project.push(write(project.folder, files), url).id)

    # Neither push sees the other. The names keep the two trees apart.
    files = {"edited": old + added, "shared/new": new, "large": large}
    at_point("push.packs_sent", lambda: push(projects[1], {**files, "b": old}))
    push(projects[0], {**files, "a": old})
    # An edit and its reversal make a circle of deltas, with the file at its start.
    for number, edit in enumerate((b"x", b"xy", b"x")):
        push(projects[0], {"shared/new": new + edit, "large": old, str(number): old})

    packs = sorted((tmp_path / "remote/packs").iterdir(), key=lambda pack: pack.stat().st_mtime_ns)
    copies = [pack for pack in packs if added[-100:] in pack.read_bytes()]
    assert len(copies) == 2
    content = bytearray(copies[damaged].read_bytes())
    frames = {frame.objects[0].type: frame for frame in frames_listed(bytes(content))}
    at = {
        "file": lambda: content.index(new[:100]),
        "delta": lambda: content.index(added[-100:]),
        "folder": lambda: content.index(blob_id(new), frames[ObjectType.TREE].offset),
        "chunk": lambda: content.index(large[-100:]),
        "chunk list": lambda: frames[ObjectType.CHUNK_LIST].end - 1,
        "frame": lambda: frames[ObjectType.BLOB].offset,
    }[part]()
    content[at] ^= 1
    copies[damaged].write_bytes(content)
    assert store.remote(url).gc().complete
    assert pull_everything(url) == ids


def test_trees_of_every_shape_outlast_the_tree_that_they_were_made_from(store, project, host, tmp_path):
    url, large = f"file://{tmp_path}/remote", random.Random(1).randbytes(5 << 20)
    first = project.push(write(host, {"large": large, "secret": SECRET}), url).id
    (host / "secret").unlink()
    (host / "hollow").mkdir()
    write(host, {"large": large[:999] + b"!" + large[999:], "a/twin": large, "b/twin": large, "empty": b""})
    unreadable, encoded = trees.build_tree(b"", [trees.unreadable_entry(b"locked")])
    with Work() as work, store._session.ingest(work) as ingest:
        ingest.add_tree(unreadable.id, encoded)
        ingest.commit()
    refs = host, project.snapshot(exact=True).id, write(tmp_path / "nothing", {}), unreadable.id.hex()
    pushed = [project.push(ref, url) for ref in refs]
    assert [each.path for each in pushed[-1].skipped] == ["locked"]
    store.remote(url).forget(first)
    assert store.remote(url).gc().bytes < len(large) * 1.01 and not holds(url, SECRET[:100])
    assert pull_everything(url) == {each.id for each in pushed}


@pytest.mark.parametrize("seed", sample(range(12), 3))
def test_any_history_stays_whole_and_gc_leaves_only_what_it_needs(store, tmp_path, small_packs, seed):
    rng, url = random.Random(seed), f"file://{tmp_path}/remote"
    remote, versions = store.remote(url), [noise(seed, files=16, size=3000)]
    for _ in range(70):
        files = dict(rng.choice([versions[-1]] * 8 + [rng.choice(versions)]))
        for name in ["d0/hot", *rng.sample(sorted(files), 2)]:
            earlier = rng.choice(versions).get(name, b"")
            files[name] = rng.choice(
                [files.get(name, SECRET) + rng.randbytes(9)] * 6 + [earlier, rng.randbytes(3000)]
            )
        versions.append(files)
        space = store.namespace(rng.choice("aaab"))
        with space.edit() as edit:
            for name, content in files.items():
                edit.write(name, content)
        space.push(edit.tree, url)
        if rng.random() < 0.15:
            remote.forget(entries=[rng.choice(remote.log()).entry for _ in range(rng.randrange(1, 4))])
        if rng.random() < 0.05:
            remote.gc()
    assert remote.gc().complete
    trees = [store.tree(id) for id in pull_everything(url)]
    needed = {tree.id for tree in trees} | {entry.id for tree in trees for entry in tree.glob("**/*")}
    packs = [content for key, content in objects_in(url).items() if key.startswith("packs/")]
    bases = [
        (item.id, frame.base) for pack in packs for frame in frames_listed(pack) for item in frame.objects
    ]
    assert sorted(id.hex() for id, _ in bases) == sorted(needed)
    base_of = dict(bases)
    for id in base_of:
        chain = itertools.accumulate(range(17), lambda link, _: base_of.get(link), initial=id)
        assert list(chain)[-1] is None
