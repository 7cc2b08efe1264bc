import base64
import io
import random
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.api_server import serving
from support.files import write

pytestmark = pytest.mark.slow

SPACE = "/namespaces/alice%2Fchat"


@pytest.fixture
def client(host):
    with serving(host, "--port", "0", "--max-upload", "20M") as started:
        yield started


def edit(client, ref, *changes, **files):
    writes = [{"op": "write", "path": path, "content": content} for path, content in files.items()]
    return client.ask("POST", f"{SPACE}/edit", {"ref": ref, "changes": [*writes, *changes]})["id"]


def listed(client, path, field):
    return [item[field] for item in client.ask("GET", path)["data"]]


def tar_of(folder):
    return subprocess.check_output(["tar", "-c", "."], cwd=folder)


def test_an_edit_gives_the_id_of_the_same_folder(client, store, tmp_path):
    start = write(tmp_path / "start", {"a": "1\n", "old": "", "src/b": "2\n"})
    imported = client.ask("POST", f"{SPACE}/import?tag=head&message=first&label=k=v", tar_of(start))
    assert (imported["files"], imported["bytes"], imported["skipped"]) == (3, 4, [])
    id = edit(
        client,
        "head",
        {"op": "write", "path": "bin/run", "content_b64": "AP8=", "executable": True},
        {"op": "write", "path_b64": base64.b64encode("é".encode()).decode(), "content": "é"},
        {"op": "remove", "path": "old"},
        {"op": "move", "path": "src", "to": "lib"},
        {"op": "copy", "path": "a", "to": "lib/a"},
        {"op": "mkdir", "path": "empty"},
        {"op": "symlink", "path": "link", "target": "a"},
    )
    files = {"a": "1\n", "lib/a": "1\n", "lib/b": "2\n", "bin/run": b"\0\xff", "é": "é"}
    folder = write(tmp_path / "end", files)
    (folder / "bin/run").chmod(0o755)
    (folder / "empty").mkdir()
    (folder / "link").symlink_to("a")
    assert id == store.project(folder).snapshot().id
    assert listed(client, f"{SPACE}/log", "id") == [id, imported["id"]]
    assert listed(client, f"{SPACE}/log?label=k=v", "message") == ["first"]
    assert listed(client, f"{SPACE}/tree?ref=@:lib", "path") == ["a", "b"]
    assert listed(client, f"{SPACE}/tree?ref=head&recursive=true", "path") == ["a", "old", "src/b"]
    assert listed(client, f"{SPACE}/diff?from=head&to=@&path=old", "status") == ["deleted"]
    assert listed(client, f"{SPACE}/show?path=link", "status") == ["added"]
    assert b"+++ b/lib/a" in client.send("GET", f"{SPACE}/patch?from=head&to=@").body
    assert client.send("GET", f"{SPACE}/file?ref=@:bin&path=run").body == b"\0\xff"


@pytest.mark.parametrize(
    ("change", "status", "kind"),
    [
        ({"op": "write", "path": "../x", "content": ""}, 400, "bad_path"),
        ({"op": "write", "path": "a/x", "content": ""}, 409, "in_the_way"),
        ({"op": "write", "path": "x"}, 400, "usage"),
        ({"op": "remove", "path": "missing"}, 404, "unknown_path"),
    ],
)
def test_a_bad_change_is_named_and_nothing_is_stored(client, change, status, kind):
    changes = [{"op": "write", "path": "a", "content": ""}, change]
    error = client.ask("POST", f"{SPACE}/edit", {"ref": "", "changes": changes}, status)["error"]
    assert error["kind"] == kind and error["message"].startswith("changes[1]: ")
    assert listed(client, "/namespaces", "namespace") == []


def test_the_limits_of_an_edit_and_an_upload(client, store):
    def refusal(*changes):
        return client.refusal("POST", f"{SPACE}/edit", {"ref": "", "changes": changes})

    assert refusal(*[{"op": "mkdir", "path": "a"}] * 10_001) == (400, "usage")
    doubling = [{"op": "write", "path": f"a/file{number}", "content": ""} for number in range(500)]
    for number in range(60):
        doubling += [{"op": "copy", "path": "a", "to": "b"}, {"op": "move", "path": "b", "to": f"a/{number}"}]
    assert refusal(*doubling) == (400, "limit")
    for method, route, size in (("POST", "edit", 16 << 20), ("PUT", "file?ref=&path=a", 20 << 20)):
        headers = {"Content-Length": str(size + 1)}
        assert client.refusal(method, f"{SPACE}/{route}", headers=headers) == (413, "too_large")
    client.upload(f"{SPACE}/file?ref=&path=a", bytes((20 << 20) + 1), 413)
    cut = b"".join(store.export(store.path.parent / "host"))[:100] + b"x"
    assert client.refusal("POST", f"{SPACE}/import", cut) == (400, "bad_tar")
    assert store.namespaces() == []
    edit(client, "", large="x" * (2 << 20))


def test_of_the_writers_that_expect_one_tree_one_moves_the_tag(client):
    base, tag = edit(client, "", a="0"), f"{SPACE}/tags/heads%2Fmain"
    assert client.ask("PUT", tag, {"ref": base}) == {"name": "heads/main", "id": base}
    ids = [edit(client, "heads/main", a=str(number)) for number in range(1, 5)]
    assert client.refusal("PUT", tag, {"ref": ids[0]}) == (409, "tag_exists")
    with ThreadPoolExecutor(4) as writers:
        answers = list(writers.map(lambda id: client.send("PUT", tag, {"ref": id, "expect": base}), ids))
    statuses = [answer.status for answer in answers]
    assert sorted(statuses) == [200, 409, 409, 409] and b"tag_moved" in answers[statuses.index(409)].body
    assert listed(client, f"{SPACE}/tags", "id") == [ids[statuses.index(200)]]
    client.ask("DELETE", tag)
    assert client.ask("POST", f"{SPACE}/forget", {"keep_last": 2})["entries"] == [1, 2, 3]
    assert client.refusal("GET", f"{SPACE}/tree?ref={base}") == (404, "unknown_ref")


def test_a_merge_says_whether_it_is_complete(client):
    base = edit(client, "", a="1\n2\n3\n4\n5\n")
    ours = edit(client, base, a="one\n2\n3\n4\n5\n")

    def merge(text, **more):
        sides = {"base": base, "ours": ours, "theirs": edit(client, base, a=text)}
        done = client.ask("POST", f"{SPACE}/merge", sides | more)
        return done, client.send("GET", f"{SPACE}/file?ref={done['id']}&path=a").body

    done, text = merge("1\n2\n3\n4\nfive\n")
    assert (done["complete"], done["merged"], text) == (True, [{"path": "a"}], b"one\n2\n3\n4\nfive\n")
    done, text = merge("uno\n2\n3\n4\n5\n", markers=True)
    assert not done["complete"] and done["conflicts"][0]["path"] == "a" and b"<<<<<<<" in text


def test_names_with_slashes_stay_apart_and_can_be_deleted(client):
    for name in ("a", "a%2Ftags%2Fb", "a%252Fb", "%C3%A9%20%3F"):
        client.ask("PUT", f"/namespaces/{name}/file?ref=&path=f", name.encode())
    assert listed(client, "/namespaces", "namespace") == ["a", "a%2Fb", "a/tags/b", "é ?"]
    assert listed(client, "/namespaces?prefix=a/", "namespace") == ["a/tags/b"]
    assert client.ask("DELETE", "/namespaces/a%2Ftags%2Fb") == {"namespace": "a/tags/b"}
    assert listed(client, "/namespaces?prefix=a", "namespace") == ["a", "a%2Fb"]
    assert client.refusal("GET", "/namespaces/a%2F..%2Fb/log") == (400, "bad_name")


@pytest.mark.parametrize("route", ["file?path=large", "tar"])
def test_ranges_and_conditions(client, route):
    content = random.Random(1).randbytes(9 << 20)
    client.ask("PUT", f"{SPACE}/file?ref=&path=large", content)

    def get(method="GET", **headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return client.send(method, f"{SPACE}/{route}", headers=named)

    whole = get()
    etag, size = whole.headers["ETag"], len(whole.body)
    assert content in whole.body and whole.headers["Content-Length"] == str(size)
    assert (get("HEAD").headers["Content-Length"], get("HEAD").headers["ETag"]) == (str(size), etag)
    for words, start, end in (
        ("0-0", 0, 1),
        ("3000000-6000000", 3_000_000, 6_000_001),
        (f"{size - 5}-", size - 5, size),
        (f"{size - 5}-{size + 5}", size - 5, size),
        ("-2000", size - 2000, size),
    ):
        part = get(Range=f"bytes={words}", If_Range=etag)
        assert (part.status, part.headers["Content-Range"]) == (206, f"bytes {start}-{end - 1}/{size}")
        assert part.body == whole.body[start:end]
    for words in (f"{size}-", "-0"):
        refused = get(Range=f"bytes={words}")
        assert (refused.status, refused.headers["Content-Range"]) == (416, f"bytes */{size}")
    assert {get(Range=words).status for words in ("bytes=5-1", "bytes=0-1,4-5", "lines=1-2")} == {200}
    for words in (etag, f'"other", W/{etag}', "*"):
        assert get(If_None_Match=words, Range="bytes=0-0")[::2] == (304, b"")

    client.ask("PUT", f"{SPACE}/file?ref=@&path=large", b"shorter")
    for answer in (get(If_None_Match=etag), get(Range="bytes=1-2", If_Range=etag)):
        assert answer.status == 200 and b"shorter" in answer.body and answer.headers["ETag"] != etag
    assert get(If_Match=etag).status == 412


def test_an_empty_file_and_a_folder(client):
    edit(client, "", {"op": "mkdir", "path": "d"}, empty="")
    assert client.send("GET", f"{SPACE}/file?path=empty")[::2] == (200, b"")
    assert client.send("GET", f"{SPACE}/file?path=empty", headers={"Range": "bytes=0-"}).status == 416
    assert client.refusal("GET", f"{SPACE}/file?path=d") == (400, "not_a_file")


def test_a_tar_of_one_id_with_other_modes_has_another_etag(client, tmp_path):
    folder, seen = write(tmp_path / "box", {"key": "k"}), []
    for mode in (0o644, 0o600):
        (folder / "key").chmod(mode)
        id = client.ask("POST", f"{SPACE}/import", tar_of(folder))["id"]
        answer = client.send("GET", f"{SPACE}/tar")
        seen.append((id, answer.body, answer.headers["ETag"]))
    assert [first == second for first, second in zip(*seen, strict=True)] == [True, False, False]


def test_an_exact_import_comes_back_with_git_and_modes(client, tmp_path):
    folder = write(tmp_path / "box", {".git/HEAD": "ref\n", "key": "k"})
    (folder / "key").chmod(0o640)
    assert client.ask("POST", f"{SPACE}/import", tar_of(folder))["skipped"][0]["path"] == ".git"
    assert client.ask("POST", f"{SPACE}/import?exact=true", tar_of(folder))["skipped"] == []
    assert client.send("GET", f"{SPACE}/file?path=key").body == b"k"
    with tarfile.open(fileobj=io.BytesIO(client.send("GET", f"{SPACE}/tar").body)) as tar:
        assert (tar.extractfile(".git/HEAD").read(), tar.getmember("key").mode) == (b"ref\n", 0o640)
