"""Alice sends the same requests to a store in which Bob has things, and to one in which he has none."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple
from urllib.parse import quote, urlencode

import pytest

from snapstore import Store
from snapstore_cli.server import app, openapi
from support.api_server import serving
from support.files import write
from support.processes import commit_all, git

pytestmark = pytest.mark.slow

OWN, BOBS = {"project": "alice", "namespace": "alice/x"}, {"project": "bob", "namespace": "alice2/x"}
SHARED = {"key": "both have this\n", "sub/more": "and this\n"}
SECRET = {"secret": "only Bob has this\n" * 50}
# What a field needs for its request to get past the checks, if that is not `@`.
VALID = {
    "access": "write",
    "changes": [{"op": "write", "path": "note", "content": "hers"}],
    "event": "turn_start",
    "id": "r",
    "keep_last": 1,
    "line": 1,
    "name": "started",
    "path": "key",
    "revisions": {"r": 1},
}
SPECIFICATION = openapi.document()


class Request(NamedTuple):
    method: str
    route: str
    path: str
    body: object = None


def operations():
    """Taken from the app. A route that the OpenAPI file does not describe fails here."""
    for route in app.application(app.Service(None, None, "", frozenset(), 0)).routes:
        for method in sorted(route.methods - {"HEAD"}):
            is_the_file = route.path == "/api/v1/openapi.json"
            described = (
                {"parameters": []} if is_the_file else SPECIFICATION["paths"][route.path][method.lower()]
            )
            yield method, route.path.removeprefix("/api/v1"), described


def variants(schemas, required, probes, valid):
    """Valid values for the fields, and then each probe in each field that takes text."""
    least = {name: valid.get(name, "@") for name in schemas if name in required or name in valid}
    yield least
    for name, schema in schemas.items():
        for option in schema.get("anyOf", [schema]):
            if option.get("type") == "string" and name not in ("message", "name"):
                yield from ({**least, name: probe} for probe in probes)
            elif option.get("items") == {"type": "string"}:
                yield {**least, name: probes[:1]}
            elif option.get("type") == "integer" and name == "max_size":
                yield {**least, name: 1}


def requests(names, probes=(), uploads=(b"",)):
    probes = list(probes)
    for method, route, operation in operations():
        values = {"run": "r", "tag": "v", "id": "r", **names}
        path = route.format_map({key: quote(value, safe="") for key, value in values.items()})
        in_query = {each["name"]: each for each in operation["parameters"] if each["in"] == "query"}
        required = [name for name, each in in_query.items() if each.get("required")]
        valid = {"path": "key"} if route.endswith("/file") else {}
        queries = list(variants({n: p["schema"] for n, p in in_query.items()}, required, probes, valid))
        content, bodies = operation.get("requestBody", {}).get("content", {}), [None]
        if "application/json" in content:
            name = content["application/json"]["schema"]["$ref"].rpartition("/")[2]
            schema = SPECIFICATION["components"]["schemas"][name]
            bodies = list(variants(schema["properties"], schema["required"], probes, VALID))
        elif content:
            bodies = uploads
        for number, body in enumerate(bodies):
            fresh = {**body, "name": f"run{number}"} if isinstance(body, dict) and "name" in body else body
            yield Request(method, route, f"{path}?{urlencode(queries[0], doseq=True)}", fresh)
        for query in queries[1:]:
            yield Request(method, route, f"{path}?{urlencode(query, doseq=True)}", bodies[0])
        for key in {"run", "tag"}.intersection(re.findall(r"{(\w+)}", route)) if probes else ():
            other = route.format_map({k: quote(v, safe="") for k, v in {**values, key: "bobs"}.items()})
            yield Request(method, route, other, bodies[0])


def last_if_it_removes(request):
    return (
        request.method == "DELETE",
        request.route.endswith(("/discard", "/forget")),
        request.method != "GET",
    )


def fill(client, names, files, run="r"):
    project, space = f"/projects/{names['project']}", f"/namespaces/{quote(names['namespace'], safe='')}"
    client.ask("POST", f"{project}/snapshots", {"tag": run if run != "r" else "v"})
    client.ask("POST", f"{project}/runs", {"name": run})
    client.ask("PUT", f"{project}/runs/{run}/result", tar_of(files))
    client.ask("POST", f"{space}/import?tag={run if run != 'r' else 'v'}", tar_of(files))


def tar_of(folder):
    return subprocess.check_output(["tar", "-c", "--sort=name", "--mtime=@0", "."], cwd=folder)


@contextmanager
def world(top, *, has_bob):
    """Both worlds are in the same place, one after the other, so that their answers can be equal."""
    shutil.rmtree(top, ignore_errors=True)
    alice, result = write(top / "alice", SHARED), write(top / "result", {**SHARED, "new": "1\n"})
    with serving("--allow-root", top, "--store", top / "store", "-C", top, "--port", "0") as client:
        if has_bob:
            bob = write(top / "bob", SHARED)
            (bob / "key").chmod(0o600)
            client.ask("POST", "/projects", {"folder": str(bob)})
            client.ask("POST", "/projects/bob/snapshots")
            write(bob, SECRET)
            fill(client, BOBS, bob, run="bobs")
            write(top, {"bob.tar": tar_of(bob)})
            client.new_token("write", project="bob")
        client.ask("POST", "/projects", {"folder": str(alice)})
        fill(client, OWN, result)
        yield client


def comparable(answer):
    headers = {key: value for key, value in answer.headers.items() if key not in ("date", "content-length")}
    # A comment's revisions count from the time of its creation.
    times = rb'"\d{4}-\d\d-\d\dT[0-9:.]+Z"|(?<="revision":)\d+|(?<="revisions":)\{[^}]*\}'
    return answer.status, headers, re.sub(times, b"TIME", answer.body)


def test_another_tenants_token_learns_nothing_from_any_route(tmp_path, monkeypatch):
    for who in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{who}_DATE", "2020-01-01T00:00:00Z")
    top, copy = tmp_path / "world", write(tmp_path / "copy", SHARED | SECRET)
    with Store.open(tmp_path / "elsewhere") as store:
        id = store.project(copy).snapshot().id
        # It carries no object at all.
        bundle = b"".join(store.export(id, format="bundle", since=id))
    probes = [
        id,
        id[:8],
        f"{id}:secret",
        "bobs",
        "bobs@result",
        "bob",
        f"{top}/bob",
        "bob.tar",
        "HEAD:../bob",
    ]
    beside = list(requests(BOBS))
    own = sorted(requests(OWN, probes, [bundle]), key=last_if_it_removes)
    # Only now does she come to have Bob's tree herself.
    same_content = [
        Request("POST", "", "/projects/alice/snapshots"),
        Request("GET", "", "/projects/alice/tar"),
        Request("POST", "", "/namespaces/alice%2Fy/import", tar_of(copy)),
        Request("GET", "", "/namespaces/alice%2Fy/tar"),
        Request("POST", "", "/namespaces/alice%2Fy/edit", {"ref": "", "changes": []}),
        Request("POST", "", "/namespaces/alice%2Fy/forget", {"keep_last": 1}),
    ]

    def walk(*, has_bob):
        with world(top, has_bob=has_bob) as client:
            commit_all(top / "alice")
            git("branch", id[:8], cwd=top / "alice")
            tokens = client.new_token("write", project="alice"), client.new_token("write", namespaces="alice")

            def answers(requests):
                return [
                    (each, comparable(client.send(each.method, each.path, each.body, token=token)))
                    for each in requests
                    for token in tokens
                ]

            refused, seen = answers(beside), answers(own)
            write(top / "alice", SECRET)
            seen += answers(same_content)
            if has_bob:
                assert client.ask("GET", "/projects/bob/log")["data"][0]["id"] == id
                assert client.ask("GET", "/namespaces/alice2%2Fx/log")["data"][0]["id"] == id
        return refused, seen

    refused, seen = walk(has_bob=True)
    for with_bob, without in zip(refused + seen, chain(*walk(has_bob=False)), strict=True):
        assert with_bob == without
    assert {each.route for each, answer in refused if answer[0] != 403} == {
        "/openapi.json",
        "/projects",
        "/namespaces",
    }
    assert all(answer[0] < 500 for _, answer in seen)
    # Equal refusals would prove little, so each of her own routes must have got to its handler.
    served = {
        each[:2] for each, answer in seen if answer[0] in (200, 201, 404, 409) or b"bad_tar" in answer[2]
    }
    assert served >= {
        (method, route) for method, route, _ in operations() if re.search("{(proj|names)", route)
    }


def test_a_read_token_changes_nothing_through_any_route(tmp_path):
    top = tmp_path / "world"

    def everything():
        # A scan refreshes the stat cache in `db`. All history is in `records` too.
        paths = (path for path in top.rglob("*") if path.parent.name not in ("db", "locks"))
        return {path: path.is_file() and path.read_bytes() for path in paths}

    with world(top, has_bob=False) as client:
        client.ask("POST", "/projects/alice/runs/r/apply", {"paths": ["new"]})
        write(top / "alice", SECRET)
        tokens = client.new_token("read", project="alice"), client.new_token("read", namespaces="alice")
        before = everything()
        for each in requests(OWN, ["r@base", ".", str(top / "result")], [tar_of(top / "result")]):
            statuses = {
                client.send(each.method, each.path, each.body, token=token).status for token in tokens
            }
            assert each.method == "GET" or statuses == {403}, each
        changes = client.ask("GET", "/projects/alice/diff", token=tokens[0])["data"]
        assert "secret" in json.dumps(changes)
        after = everything()
        assert [path for path in before | after if before.get(path) != after.get(path)] == []
