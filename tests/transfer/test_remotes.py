import itertools
import os
import random
import signal
import sys

import pytest

from snapstore import DamageError, InputError, MachineError, Store
from snapstore.transfer import pack_writer
from snapstore.transfer.remotes import aws_profile, s3
from snapstore_bench import s3_server
from support.files import Link, read, write
from support.processes import paused, snap
from support.remotes import noise
from support.sampling import sample

pytestmark = pytest.mark.slow


def test_three_stores_exchange_trees_and_move_only_what_is_missing(url, tmp_path):
    def on(name, *args):
        return snap(
            "--store", tmp_path / f"{name}-store", "-C", write(tmp_path / name, {}), *args, "--json"
        ).json

    write(tmp_path / "a", {**noise(1), "large": random.Random(2).randbytes(6 << 20), "link": Link("d0")})
    first = on("a", "snapshot", "--tag", "main")["id"]
    assert on("a", "push", "main", url)["tag"] == "main"
    assert on("b", "pull", "main", url)["id"] == first == on("b", "log")["entries"][0]["id"]
    on("b", "checkout", first, ".")
    write(tmp_path / "b", {"d1/new": "from b"})
    second = on("b", "snapshot")["id"]
    small = [
        on("b", "push", "@", url, "--tag", "main"),
        on("a", "pull", "main", url),
        on("a", "push", second, url),
    ]
    assert all(
        done["id"] == second and done["transferred_bytes"] < 5000 and done["requests"] < 10 for done in small
    )
    assert on("c", "pull", second[:10], url)["id"] == second
    on("c", "checkout", second, ".")
    assert read(tmp_path / "c") == read(tmp_path / "b") and on("c", "verify")["ok"]

    # This store has never heard of the remote, nor held one of its trees.
    write(tmp_path / "d", {**read(tmp_path / "c"), "other": "from d"})
    assert on("d", "push", ".", url, "--tag", "other")["transferred_bytes"] < 20_000
    on("e", "checkout", on("e", "pull", "other", url)["id"], ".")
    assert read(tmp_path / "e") == read(tmp_path / "d")


def test_a_pull_fetches_only_the_ranges_that_it_lacks(project, host, url, tmp_path):
    write(host, noise(1, files=60))
    id = project.push(host, url).id
    with Store.open(tmp_path / "other") as other:
        other.project(host).snapshot(exclude=["1-7"])
        assert other.project(host).pull(id, url).transferred_bytes < 700_000


@pytest.mark.parametrize("tag_exists", [False, True])
def test_of_two_pushes_that_race_for_a_tag_one_wins(project, host, url, tmp_path, tag_exists):
    if tag_exists:
        project.push(host, url, tag="main")
        snap("--store", tmp_path / "other", "pull", "main", url)
    arguments = (
        "--store",
        tmp_path / "other",
        "push",
        write(tmp_path / "slow", {"f": "slow"}),
        url,
        "--tag",
        "main",
    )
    slow = paused(*arguments, at="remote.before_commit")
    winner = project.push(write(host, {"f": "quick"}), url, tag="main").id
    error = slow.communicate(b"\n")[1].decode()
    assert slow.returncode == 3 and f"another push moved the tag main to {winner[:12]}" in error
    assert project.pull(project.tag("main", tmp_path / "slow"), url).files == 1
    with pytest.raises(InputError, match="the tag main names"):
        project.pull("main", url, tag="main")
    assert project.pull("main", url, tag="main", force=True).id == winner == project.resolve("main")


def test_a_killed_push_or_pull_is_finished_by_the_next(project, host, url, tmp_path):
    for number, point in enumerate(["remote.pack_sent", "push.packs_sent", "remote.before_commit"]):
        before = project.push(host, url, tag="main").id
        write(host, noise(number, size=450_000))
        id = project.snapshot().id
        snap("push", "@", url, "--tag", "main", cwd=host, at=f"kill:{point}:1", code=-signal.SIGKILL)
        assert project.pull("main", url).id == before
        assert project.push("@", url, tag="main").transferred_bytes < 100_000
    for point in ("remote.range_read:3", "pull.fetched:1"):
        snap("--store", "other", "pull", "main", url, at=f"kill:{point}", code=-signal.SIGKILL)
        assert snap("--store", "other", "verify", "--json").json["trees"] == 0
    snap("--store", "other", "checkout", snap("--store", "other", "pull", id, url).out.strip(), "copy")
    assert read(tmp_path / "copy") == read(host)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(s3, "FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(pack_writer, "PACK_TARGET", 1 << 20)


@pytest.mark.parametrize("fault", ["500", "lost answer", "cut"])
def test_passing_faults_are_retried(project, host, relay, s3_url, tmp_path, impatient, fault):
    relay.faults = itertools.cycle([fault, None])
    id = project.push(write(host, noise(1, files=4)), s3_url, tag="main").id
    with Store.open(tmp_path / "other") as other:
        assert other.project(host).pull("main", s3_url).id == id and other.verify().ok


def test_a_request_without_an_answer_is_retried(
    project, host, relay, s3_url, tmp_path, impatient, monkeypatch
):
    # The real server can itself stall for many seconds, and each of those uses up an attempt.
    monkeypatch.setattr(s3, "ATTEMPTS", 120)
    monkeypatch.setattr(s3, "FIRST_PAUSE_SECONDS", 0)
    relay.faults = itertools.cycle(["silence", None, None])
    id = project.push(write(host, noise(1, files=4)), s3_url, tag="main", timeout=1).id
    with Store.open(tmp_path / "other") as other:
        assert other.project(host).pull("main", s3_url, timeout=1).id == id and other.verify().ok


def test_after_a_lasting_fault_the_next_attempt_goes_on(
    project, host, relay, s3_url, tmp_path, impatient, monkeypatch
):
    monkeypatch.setattr("snapstore.transfer.remotes.pack_reader._LARGEST_REQUEST", 1 << 20)
    write(host, noise(1, files=160))
    id = project.snapshot().id
    with Store.open(tmp_path / "other") as other:
        for transfer, healthy in ((project.push, 20), (other.project(host).pull, 25)):
            relay.faults = itertools.chain([None] * healthy, itertools.repeat("500"))
            with pytest.raises(MachineError, match=r"failed 6 times \(status 500\)"):
                transfer(id, s3_url)
            relay.faults = iter(())
            assert transfer(id, s3_url).transferred_bytes < 14_000_000
        assert other.verify().ok and not other.diff(id, host)


def test_each_mistake_has_its_own_message_and_none_shows_a_credential(project, host, s3_url, tmp_path):
    project.snapshot()
    write(tmp_path, {"without/obstore.py": "raise ImportError"})
    path = os.pathsep.join([str(tmp_path / "without"), *sys.path[1:]])
    mistakes = [
        (s3_url, {"AWS_SECRET_ACCESS_KEY": "wrong-secret"}, "refused the credentials"),
        (s3_url, {"AWS_ACCESS_KEY_ID": "wrong-secret"}, "refused the credentials"),
        (s3_url, {"AWS_ACCESS_KEY_ID": ""}, "there are no S3 credentials"),
        (s3_url, {"PYTHONPATH": path}, "obstore, which s3:// needs, is not installed"),
        ("s3://no-such-bucket/x", {}, "has no bucket no-such-bucket"),
        ("s3://me:wrong-secret@bucket/x", {}, "cannot contain a user, a password"),
        ("https://example.com/x", {}, "is not a remote"),
    ]
    for target, env, said in mistakes:
        for verb in ("push", "pull"):
            result = snap(verb, "@", target, "--json", cwd=host, env=env, code=None)
            assert result.code in (2, 6) and said in result.err
            assert "secret" not in result.out + result.err and s3_server.KEY_ID not in result.out + result.err
    with pytest.raises(InputError, match="nothing has been pushed"):
        project.pull("main", s3_url)
    project.pull(project.push("@", s3_url).id, s3_url)
    with pytest.raises(InputError, match="has no tree or tag main"):
        project.pull("main", s3_url)
    assert s3_server.SECRET.encode() not in (tmp_path / "store/db/data.mdb").read_bytes()


def test_a_damaged_remote_gives_a_refusal_or_the_right_tree(project, host, tmp_path):
    url, rng = f"file://{tmp_path}/remote", random.Random(1)
    for number in range(2):
        id = project.push(write(host, noise(number, files=5, size=50)), url, tag="main").id
    files = sorted(
        path for path in (tmp_path / "remote").rglob("*") if path.is_file() and path.name != "lock"
    )
    refused = 0
    trials = sample(range(80), 20)
    for number in trials:
        path = rng.choice(files)
        good = path.read_bytes()
        at = rng.randrange(len(good))
        path.write_bytes(good[:at] + rng.choice([b"", bytes([good[at] ^ 1]) + good[at + 1 :]]))
        with Store.open(tmp_path / f"store{number}") as other:
            try:
                assert other.project(host).pull("main", url).id == id
            except (DamageError, InputError):
                refused += 1
            assert other.verify().ok
        path.write_bytes(good)
    assert refused > len(trials) * 3 / 8


@pytest.mark.parametrize("value", ["true", "True", "false", ""])
def test_only_a_wish_for_unsigned_requests_stands_in_for_credentials(monkeypatch, value):
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", value)
    if value.lower() == "true":
        assert aws_profile.chosen() is None
    else:
        with pytest.raises(MachineError, match="there are no S3 credentials"):
            aws_profile.chosen()
