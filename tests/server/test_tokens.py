import subprocess

import pytest

from support.api_server import serving
from support.files import write
from support.processes import commit_all, git, snap

pytestmark = pytest.mark.slow


def test_a_token_outlasts_the_server_as_a_hash_until_it_is_revoked(host, store):
    with serving(host, "--port", "0") as first:
        made = first.ask("POST", "/tokens", {"access": "read", "project": "host", "label": "ci"})
        token = made.pop("token")
        assert first.refusal("DELETE", f"/tokens/{token}") == (404, "unknown_token")
    assert snap("gc", "--json").json["failures"] == [] and snap("verify", "--json").json["ok"]
    with serving(host, "--port", "0") as second, serving(host, "--port", "0") as third:
        assert second.ask("GET", "/tokens")["data"] == [made]
        assert third.ask("GET", "/projects/host/log", token=token)["data"] == []
        assert second.ask("DELETE", f"/tokens/{made['id']}") == made
        assert third.refusal("GET", "/projects/host/log", token=token) == (401, "unauthorized")
        token = second.new_token("write", namespaces="a")
    assert token not in first.printed + second.printed + third.printed
    for path in store.path.rglob("*"):
        assert token not in path.name and not (path.is_file() and token.encode() in path.read_bytes())


def test_a_prefix_ends_at_a_slash(host):
    with serving(host, "--port", "0") as client:
        names = ["ali", "alice", "alice/x", "alice/x/y", "alice2/x", "bob/alice"]
        paths = {name: f"/namespaces/{name.replace('/', '%2F')}/file?ref=&path=f" for name in names}
        for path in paths.values():
            client.ask("PUT", path, b"")
        for prefix, reached in (("alice", names[1:4]), ("alice/", names[2:4])):
            token = client.new_token("write", namespaces=prefix)
            assert [
                n for n in names if client.send("PUT", paths[n], b"", token=token).status == 201
            ] == reached
            listed = client.ask("GET", "/namespaces", token=token)["data"]
            assert [each["namespace"] for each in listed] == reached
        climbing = "/namespaces/alice%2F..%2Fbob%2Falice/log"
        assert client.refusal("GET", climbing, token=token) == (400, "bad_name")


def test_a_token_needs_exactly_one_limit(host):
    with serving(host, "--port", "0") as client:
        for limit, refusal in (
            ({}, (400, "usage")),
            ({"project": "host", "namespaces": "a"}, (400, "usage")),
            ({"namespaces": ""}, (400, "bad_name")),
            ({"namespaces": "/"}, (400, "bad_name")),
            ({"project": "other"}, (404, "unknown_project")),
        ):
            assert client.refusal("POST", "/tokens", {"access": "read", **limit}) == refusal
        assert client.ask("GET", "/tokens")["data"] == []


def test_a_name_means_one_folder_after_a_restart(tmp_path):
    root = write(tmp_path / "root", {"alice/web/a": "", "bob/web/b": "", "carol/web/c": ""})

    def add(client, *owners):
        return [client.ask("POST", "/projects", {"folder": f"{root}/{o}/web"})["project"] for o in owners]

    with serving("--allow-root", root, "--port", "0") as client:
        assert add(client, "alice", "bob") == ["web", "web-2"]
        token = client.new_token("write", project="web")
    with serving("--allow-root", root, "--port", "0") as client:
        assert client.ask("POST", "/projects/web/snapshots", token=token)["project"] == f"{root}/alice/web"
        assert add(client, "bob", "alice") == ["web-2", "web"]
    (root / "alice").rename(root / "gone")
    with serving(root / "carol/web", "--port", "0") as client:
        assert [each["project"] for each in client.ask("GET", "/projects")["data"]] == ["web-3"]
        assert client.refusal("GET", "/projects/web/log", token=token) == (404, "unknown_project")


def test_a_token_does_not_reach_another_history_of_its_folder(host):
    with serving(host, "--project", "one", "--port", "0") as client:
        token = client.new_token("read", project="host")
    with serving(host, "--project", "two", "--port", "0") as client:
        assert client.refusal("GET", "/projects/host/log", token=token) == (403, "forbidden")


def test_a_damaged_token_opens_nothing_and_only_the_owner_hears_why(host, store):
    with serving(host, "--port", "0") as client:
        token = client.new_token("read", project="host")
        (saved,) = (store.path / "server/tokens").iterdir()
        saved.write_text("{")
        answer = client.send("GET", "/projects", token=token)
        assert answer.status == 500 and str(store.path).encode() not in answer.body
        assert str(saved) in client.ask("GET", "/tokens", status=500)["error"]["message"]


def test_a_projects_token_does_not_reach_the_repository_around_it(tmp_path):
    top = tmp_path / "repository"
    write(top, {"alice/a": "old", "bob/b": "his"})
    git("branch", "release", cwd=commit_all(top))
    write(tmp_path / "box", {"a": "new"})
    result = subprocess.check_output(["tar", "-c", "-C", tmp_path / "box", "."])
    runs, delivery = "/projects/alice/runs", {"branch": "release", "force": True}
    with serving(top / "alice", "--port", "0") as client:
        token, before = client.new_token("write", project="alice"), git("show-ref", cwd=top)
        assert client.refusal("POST", runs, {"from": "release"}, token=token) == (404, "unknown_ref")
        client.ask("POST", runs, {"name": "r"}, token=token)
        client.ask("PUT", f"{runs}/r/result", result, token=token)
        assert client.refusal("POST", f"{runs}/r/apply", delivery, token=token) == (403, "forbidden")
        assert git("show-ref", cwd=top) == before
        client.ask("POST", f"{runs}/r/apply", delivery)
        delivered = git("show-ref", cwd=top)
        for path in (f"{runs}/r/undo", "/projects/alice/undo"):
            assert client.refusal("POST", path, token=token) == (403, "forbidden")
        assert git("show-ref", cwd=top) == delivered != before
        client.ask("POST", runs, {"from": "release"})
