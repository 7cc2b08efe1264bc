import io
import json
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import needs
from support.api_server import serving
from support.damage import flip
from support.daytona_stand_in import daytona
from support.files import read, write
from support.processes import command, commit_all, git, snap

pytestmark = pytest.mark.slow

SPECIFICATION = Path(__file__).parents[2] / "docs/openapi.json"


@pytest.fixture(autouse=True)
def no_remote_providers(config):
    write(config, {"settings.toml": "[sandbox.providers]\ndocker.enabled = false\ndaytona.enabled = false"})


@pytest.fixture
def client(host):
    write(host, {"a.txt": "one\n", "page.html": "<script></script>"})
    with serving(host, "--port", "0", "--max-upload", "1M") as started:
        yield started


def round_trip(client, folder, edits, **run):
    path = "/projects/host/runs/" + client.post("/projects/host/runs", 201, **run)["run"]
    subprocess.run(["tar", "-x"], cwd=write(folder, {}), input=client.curl(f"{path}/base"), check=True)
    archive = subprocess.run(["tar", "-cz", "."], cwd=write(folder, edits), capture_output=True).stdout
    return path, client.upload(f"{path}/result", archive)


def make_certificate(folder, *key_options):
    certificate, key = write(folder, {}) / "cert.pem", folder / "key.pem"
    words = [
        "req",
        "-x509",
        "-newkey",
        "ed25519",
        "-subj",
        "/CN=test",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]
    words += ["-out", certificate, "-keyout", key, *(key_options or ["-nodes"])]
    subprocess.run([needs.program("openssl"), *words], check=True, capture_output=True)
    return certificate, key


def test_with_a_certificate_it_serves_https(host, tmp_path):
    certificate, key = make_certificate(tmp_path / "tls")
    with serving(host, "--port", "0", "--tls-cert", certificate, "--tls-key", key) as client:
        assert client.url.startswith("https://127.0.0.1:")
        assert b"host" in client.curl("/projects", "--cacert", certificate)
        client.url = client.url.replace("https", "http")
        client.curl("/projects", status=0)


def test_a_certificate_that_cannot_work_is_refused_before_the_start(host, tmp_path):
    (certificate, _), (_, other) = make_certificate(tmp_path / "a"), make_certificate(tmp_path / "b")
    with_passphrase = make_certificate(tmp_path / "c", "-passout", "pass:word")
    for files, cause in (
        ((certificate, other), "not a certificate and its key"),
        (with_passphrase, "has a passphrase"),
        ((certificate, "missing.pem"), "missing.pem does not exist"),
    ):
        done = snap("serve", host, "--tls-cert", files[0], "--tls-key", files[1], code=2)
        assert cause in done.err and done.out == ""


def test_beyond_loopback_it_needs_tls_or_the_flag(host, tmp_path):
    def start(*flags):
        words = [*needs.loopback_only(), *command(["serve", "--json", host, "--host", "0.0.0.0", *flags])]
        with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
            try:
                return json.loads(process.stdout.readline())
            finally:
                process.kill()

    certificate, key = make_certificate(tmp_path / "tls")
    assert "in clear text" in start()["error"]["message"]
    assert start("--unencrypted")["url"] == "http://0.0.0.0:7627"
    assert start("--tls-cert", certificate, "--tls-key", key)["url"] == "https://0.0.0.0:7627"


def test_a_whole_round_trip_with_curl(client, host, tmp_path):
    before = client.post("/projects/host/snapshots", 201, message="before")["id"]
    run, staged = round_trip(client, tmp_path / "box", {"a.txt": "two\n", "new": ""}, name="r")
    assert staged["pending"] == 2 and client.get(run)["state"] == "staged"
    query = "from=r@base&to=r@result"
    first = client.get(f"/projects/host/diff?{query}&limit=1&hunks=true")
    assert first["data"][0]["hunks"][0]["lines"][1]["text"] == "two\n"
    rest = client.get(f"/projects/host/diff?{query}&cursor={first['meta']['next_cursor']}")
    assert ([change["path"] for change in rest["data"]], rest["meta"]["next_cursor"]) == (["new"], None)
    assert client.curl(f"/projects/host/patch?{query}") == snap("diff", "--patch", cwd=host).raw

    write(host, {"a.txt": "mine\n"})
    assert client.post(f"{run}/apply", 409)["conflicts"] == [{"path": "a.txt", "reason": "edited_both"}]
    client.post("/projects/host/restore", ref=before)
    assert client.post(f"{run}/apply", 409, expect=before)["error"]["kind"] == "unexpected_result"
    assert len(client.post(f"{run}/apply", expect=staged["result"])["applied"]) == 2
    assert (host / "a.txt").read_text() == "two\n"
    client.post(f"{run}/undo")
    assert sorted(read(host)) == ["a.txt", "page.html"] and client.get("/projects/host/diff")["data"] == []
    client.post(f"{run}/release")
    assert client.post(f"{run}/discard")["state"] == "discarded"

    page = client.get("/projects/host/log?limit=2")
    older = client.get(f"/projects/host/log?cursor={page['meta']['next_cursor']}")
    assert page["data"] + older["data"] == snap("log", "--json", cwd=host).json["entries"]
    assert [entry["path"] for entry in client.get("/projects/host/tree")["data"]] == ["a.txt", "page.html"]


def test_a_tar_of_changes_does_not_hide_a_deletion(client, host):
    before = client.post("/projects/host/snapshots", 201)["id"]
    (write(host, {"new": "added"}) / "a.txt").unlink()
    client.post("/projects/host/snapshots", 201)
    tar = f"/projects/host/tar?since={before}"
    assert "a.txt" in client.get(tar, status=400)["error"]["message"]
    assert b"added" in client.curl(f"{tar}&skip_deletions=true")


def test_every_write_takes_the_reasons_to_accept(client, project, host, tmp_path):
    commit_all(host)
    project.snapshot()
    write(host, {"b.txt": ""})
    project.snapshot()
    run, _ = round_trip(client, tmp_path / "box", {"a.txt": "two\n"})

    def on_another_branch(name, path, **body):
        git("switch", "--quiet", "--create", name, cwd=host)
        git("commit", "--quiet", "--allow-empty", "--message", name, cwd=host)
        before = read(host)
        (conflict,) = client.post(path, 409, **body)["conflicts"]
        assert (conflict["reason"], conflict["can_accept"], read(host)) == ("other_branch", True, before)
        client.post(path, 400, accept=["edited_both"], **body)
        client.post(path, accept=["other_branch"], **body)

    on_another_branch("apply", f"{run}/apply")
    assert (host / "a.txt").read_text() == "two\n"
    on_another_branch("undo", f"{run}/undo")
    on_another_branch("revert", "/projects/host/revert", ref="@2")
    assert not (host / "b.txt").exists()
    on_another_branch("last", "/projects/host/undo")
    assert (host / "a.txt").read_text() == "one\n" and (host / "b.txt").exists()
    on_another_branch("restore", "/projects/host/restore", ref="@1")
    assert not (host / "b.txt").exists()


@pytest.mark.parametrize(
    ("old", "new", "mine", "reason"),
    [
        ("launch.json", ".vscode/launch.json", {}, "needs_skipped"),
        ("api/.gitignore", "server/.gitignore", {"api/.env": ""}, "exposes_ignored"),
        ("util.py", "helpers.py", {"helpers.py": "mine\n"}, "move_blocked"),
    ],
)
def test_half_of_a_move_is_not_applied(client, project, host, old, new, mine, reason):
    write(host, {old: ".env\n"})
    run = project.copy_in(name="r")
    (write(run.workspace, {new: ".env\n"}) / old).unlink()
    run.copy_out()
    before = read(write(host, mine))
    conflicts = client.post("/projects/host/runs/r/apply", 409)["conflicts"]
    assert reason in [item["reason"] for item in conflicts] and read(host) == before


def test_a_dry_run_explains_a_conflict_and_the_write_insists_on_it(client, host, tmp_path):
    run, _ = round_trip(client, tmp_path / "box", {"a.txt": "two\n"})
    write(host, {"a.txt": b"caf\xe9\n"})
    preview = client.post(f"{run}/apply", on_conflict="skip", dry_run=True, explain=True)
    [conflict] = preview["conflicts"]
    assert (conflict["choices"], conflict["together"]) == (["ours", "theirs", "markers"], [{"path": "a.txt"}])
    assert [(each["ours_b64"], each["theirs"]) for each in conflict["overlaps"]] == [("Y2Fm6Qo=", "two\n")]
    choice = {"on_conflict": "theirs", "seen": preview["seen"]}
    write(host, {"a.txt": "later\n"})
    assert client.post(f"{run}/apply", 409, **choice)["error"]["kind"] == "unexpected_result"
    write(host, {"a.txt": b"caf\xe9\n"})
    assert client.post(f"{run}/apply", **choice)["resolved"] and (host / "a.txt").read_text() == "two\n"


def test_what_an_apply_skips_stays_staged(client, tmp_path):
    run, _ = round_trip(client, tmp_path / "box", {".mcp.json": "{}"})
    assert client.post(f"{run}/apply")["complete"] is False
    client.post(f"{run}/release")
    assert [(run["state"], run["held_back"]) for run in client.get("/projects/host/runs")["data"]] == [
        ("staged", 1)
    ]


@pytest.mark.parametrize(("force", "pending"), [(False, 1), (True, 0)])
def test_a_release_stages_the_work_in_a_workspace_unless_forced(client, project, force, pending):
    write(project.copy_in(name="r").workspace, {"new": ""})
    released = client.post("/projects/host/runs/r/release", force=force)
    assert (released["has_sandbox"], released["pending"]) == (False, pending)


def test_a_file_comes_as_bytes_that_no_browser_renders(client):
    client.post("/projects/host/snapshots", 201)
    head, _, body = client.curl("/projects/host/file?path=page.html", "-i").partition(b"\r\n\r\n")
    assert body == b"<script></script>"
    for line in (b"content-type: application/octet-stream", b"disposition: attachment", b"options: nosniff"):
        assert line in head


def test_who_and_what_is_refused(client, host, store, tmp_path):
    for token in ("", "wrong", "é"):
        assert client.get("/projects", token=token, status=401)["error"]["kind"] == "unauthorized"
    for name in ("example.com", "localhost.example.com", "example.com@localhost", "[::1"):
        client.get("/projects", "-H", f"Host: {name}", status=403)
    other = store.project(write(tmp_path / "other", {"secret": "canary"}))
    id = other.snapshot().id
    other.copy_in()
    write(tmp_path, {"other.tar": b"".join(store.export(id))})
    client.post("/projects/host/snapshots", 201)
    client.get("/projects/other/log", status=404)
    for ref in (id, id[:8].upper(), tmp_path / "other", "../other", "other", "other.tar", ".", "@:../other"):
        for query in (f"tree?ref={ref}", f"tar?ref={ref}", f"diff?to={ref}", f"file?ref={ref}&path=secret"):
            client.get(f"/projects/host/{query}", status=404)
        client.post("/projects/host/runs", 404, **{"from": str(ref)})
    assert client.get("/sandboxes")["data"] == []


def test_bodies_are_limited_and_a_cut_archive_stages_nothing(client):
    run = "/projects/host/runs/" + client.post("/projects/host/runs", 201)["run"]
    archive = client.curl(f"{run}/base")
    assert client.upload(f"{run}/result", archive[:1024], 400)["error"]["kind"] == "bad_tar"
    client.upload(f"{run}/result", archive + bytes(1 << 20), 413)
    client.get("/projects/host/snapshots", "--json", "@-", input=b" " * (2 << 20), status=413)
    assert client.get(run)["result"] is None


def test_sixteen_clients_at_once(client, host, tmp_path):
    def work(number):
        run, _ = round_trip(client, tmp_path / f"box{number}", {f"file{number}": str(number)})
        client.post(f"{run}/apply")
        client.post("/projects/host/snapshots", 201)

    with ThreadPoolExecutor(16) as clients:
        list(clients.map(work, range(16)))
    assert all((host / f"file{number}").read_text() == str(number) for number in range(16))
    assert snap("verify", "--json").json["ok"]


def test_a_unix_socket_and_a_token_file(host, tmp_path):
    write(tmp_path, {"token": "\ufeffsecret-token\r\n"})
    with serving(host, "--socket", "api.sock", "--token-file", "token") as client:
        assert client.token is None and (tmp_path / "api.sock").stat().st_mode & 0o777 == 0o600
        assert client.get("/projects", token="secret-token")["data"] == [
            {"project": "host", "folder": str(host)}
        ]
    assert not (tmp_path / "api.sock").exists()


def test_the_statuses_of_the_inventory(project, host, config, tmp_path, monkeypatch):
    write(config, {"settings.toml": "sandbox.providers.docker.enabled = false"})
    with daytona(tmp_path / "cloud") as cloud:
        for name, value in cloud.variables.items():
            monkeypatch.setenv(name, value)
        for name in ("one", "two"):
            snap("run", "--provider", "daytona", "--keep", "--name", name, "--", "true", cwd=host)
        with serving(host, "--port", "0") as client:
            listed = client.get("/sandboxes")
            assert listed["meta"]["provider_errors"] == [] and len(listed["data"]) == 2
            assert client.get(f"/sandboxes/{listed['data'][0]['id']}")["data"] == listed["data"][0]
            client.get("/sandboxes/none", status=404)
            client.get("/sandboxes/sbx_", status=409)
            cloud.failing = ["search"]
            client.get("/sandboxes/none", status=502)
            assert client.get("/sandboxes")["meta"]["provider_errors"][0]["provider"] == "daytona"


@pytest.mark.exhaustive
def test_schemathesis_finds_nothing(client, tmp_path):
    client.post("/projects/host/snapshots", 201)
    round_trip(client, tmp_path / "box", {"new": ""}, name="r")
    write(tmp_path, {"schemathesis.toml": '[parameters]\n"path.project" = "host"\n"path.run" = "r"\n'})
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = [
        "--url",
        client.url,
        "-H",
        f"Authorization: Bearer {client.token}",
        "--checks",
        f"{checks},ignored_auth",
    ]
    options += [
        "--phases",
        "fuzzing",
        "--max-examples",
        "25",
        "--seed",
        "1",
        "--generation-database",
        "none",
    ]
    program = Path(sys.executable).with_name("schemathesis")
    done = subprocess.run([program, "run", SPECIFICATION, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr


def test_an_upload_that_moves_a_file_into_an_ignored_folder_is_not_complete(client, host, tmp_path):
    write(host, {".gitignore": "build/\n"})
    run = "/projects/host/runs/" + client.post("/projects/host/runs", 201)["run"]
    result = write(tmp_path / "box", {".gitignore": "build/\n", "page.html": "", "build/a.txt": "one\n"})
    staged = client.upload(f"{run}/result", subprocess.check_output(["tar", "-c", "."], cwd=result))
    assert not staged["complete"] and "may be a.txt" in staged["skipped"][0]["detail"]


def test_an_uploaded_ignored_file_can_be_read_after_the_release(client, host, tmp_path):
    write(host, {".gitignore": "plans/\n"})
    name = client.post("/projects/host/runs", 201)["run"]
    result = write(tmp_path / "box", {".gitignore": "plans/\n", "plans/design.md": "plan\n"})
    archive = subprocess.check_output(["tar", "-c", "."], cwd=result)
    assert client.upload(f"/projects/host/runs/{name}/result", archive)["stored_ignored"] == [
        {"path": "plans"}
    ]
    client.post(f"/projects/host/runs/{name}/release")
    assert client.curl(f"/projects/host/file?ref={name}&path=plans/design.md") == b"plan\n"


@pytest.mark.parametrize("path", ["n" * 300, "new/" + "n" * 300, "n" * 300 + "/inside"])
def test_a_name_that_is_too_long_for_the_disk_is_refused_and_nothing_is_written(client, host, path):
    before = read(host)
    run = "/projects/host/runs/" + client.post("/projects/host/runs", 201)["run"]
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name in ("a.txt", "added.txt", path):
            tar.addfile(tarfile.TarInfo(name))
    client.upload(f"{run}/result", archive.getvalue())
    error = client.post(f"{run}/apply", 409)["error"]
    assert error["kind"] == "unsupported_file_system" and "n" * 70 in error["message"]
    assert "the name is too long" in error["message"]
    assert read(host) == before and client.get(run)["state"] == "staged"


def test_tags_labels_show_revert_forget_and_gc(client, host):
    top = "/projects/host"
    first = client.post(f"{top}/snapshots", 201)["id"]
    write(host, {"new": "1\n"})
    client.post(f"{top}/snapshots", 201, labels={"by": "a=b"})
    assert client.get(f"{top}/tags/v1", "-X", "PUT", "--json", '{"ref": "@1"}') == {"name": "v1", "id": first}
    assert (
        client.get(f"{top}/tags/v1", "-X", "PUT", status=409)["error"]["hint"]
        == "`tag('v1', 'REF', force=True)` moves it"
    )
    assert client.get(f"{top}/tags")["data"] == [client.get(f"{top}/tags/v1", "-X", "DELETE")]
    for query in ("label=by=a=b", "path=new"):
        assert [entry["entry"] for entry in client.get(f"{top}/log?{query}")["data"]] == [2]
    shown = client.get(f"{top}/show?ref=@2")
    assert (shown["meta"]["entry"]["entry"], [change["path"] for change in shown["data"]]) == (2, ["new"])
    assert client.post(f"{top}/revert", ref="@2")["applied"] == [{"path": "new", "status": "deleted"}]
    client.post(f"{top}/undo")
    assert (host / "new").exists()
    assert client.post(f"{top}/forget", entries=[1])["entries"] == [1]
    assert client.post("/gc")["failures"] == []
    client.post(f"{top}/runs", 201, labels={"k": "v"})
    assert [len(client.get(f"{top}/runs?label=k={value}")["data"]) for value in "vw"] == [1, 0]


def test_projects_are_added_only_below_an_allowed_root(tmp_path):
    root = write(tmp_path / "root", {"a/web/f": "", "b/web/f": ""})
    (root / "out").symlink_to(write(tmp_path / "root-not", {"secret": ""}))
    with serving("--allow-root", root, "--port", "0") as client:
        names = [client.post("/projects", 201, folder=f"{root}/{each}/web")["project"] for each in "aba"]
        assert names == ["web", "web-2", "web"] and len(client.get("/projects")["data"]) == 2
        for folder in (f"{root}/out", f"{root}/../root-not", f"{root}-not", f"{root}-missing", "/"):
            assert client.post("/projects", 403, folder=folder)["error"]["kind"] == "folder_not_allowed"
        (root / "a/web").rename(root / "moved")
        (root / "a/web").symlink_to(tmp_path / "root-not")
        client.post("/projects/web/snapshots", 403)


TYPESCRIPT_USE = """
import { writeFileSync } from "node:fs";
import { openCheckpoints } from "./checkpoints.js";

const [url, token, folder] = process.argv.slice(2);
const checkpoints = await openCheckpoints(url, token, folder);
const before = await checkpoints.record("before");
for (const name of ["a", "b"]) writeFileSync(`${folder}/${name}`, "new\\n");
const after = await checkpoints.record("after");
const files = await Array.fromAsync(checkpoints.files(before, after));
await checkpoints.restore(before, ["a"]);
const left = (await Array.fromAsync(checkpoints.changes(before))).map((change) => change.path);
const patch = await checkpoints.patch(before);
await checkpoints.restore(before);
const chat = { agent: "mine", conversation: "1" };
await checkpoints.report({ ...chat, event: "turn_start", message: "write c" });
await checkpoints.report({ ...chat, event: "tool_start", files: ["c"] });
writeFileSync(`${folder}/c`, "");
await checkpoints.report({ ...chat, event: "tool", files: ["c"] });
const rewound = await checkpoints.rewind(async (preview) => preview.turns[0].prompt === "write c");
console.log(JSON.stringify({ files, left, patch, rewound }));
"""


def test_the_typescript_example(host, tmp_path):
    node, packages = needs.node_packages()
    example = (SPECIFICATION.parent / "examples/checkpoints.ts").read_text()
    sources = {"checkpoints.ts": example, "use.ts": TYPESCRIPT_USE, "package.json": '{"type": "module"}'}
    folder = write(tmp_path / "tool", sources)
    (folder / "node_modules").symlink_to(packages)

    def run(*words):
        done = subprocess.run([node, *words], cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(
        packages / ".bin/openapi-typescript",
        SPECIFICATION,
        "--default-non-nullable=false",
        "-o",
        "snapstore.d.ts",
    )
    run(
        packages / ".bin/tsc",
        *[
            "--strict",
            "--skipLibCheck",
            "--module",
            "nodenext",
            "--target",
            "esnext",
            "--types",
            "node",
            "use.ts",
        ],
    )
    with serving("--allow-root", write(host, {"a": "old\n"}), "--port", "0") as client:
        seen = json.loads(run("use.js", client.url, client.token, host))
    assert seen["files"][0] == {"path": "a", "added": 1, "removed": 1, "before": "old\n", "after": "new\n"}
    assert seen["left"] == ["b"] and "+++ b/b\n" in seen["patch"] and read(host) == {"a": b"old\n"}
    assert seen["rewound"]["applied"] == [{"path": "c", "status": "deleted"}]


class TestCheckpoints:
    @pytest.fixture
    def post(self, client, host):
        return lambda route, status=200, **body: client.post(f"/projects/{host.name}/{route}", status, **body)

    @pytest.fixture
    def report(self, post):
        return lambda event, **more: post("checkpoints", event=event, agent="a", conversation="c", **more)

    def test_a_rewind_keeps_to_the_evidence_and_to_its_preview(self, host, post, report):
        assert post("rewind", 409)["error"]["kind"] == "nothing_to_undo"
        report("turn_start", turn="1", message="edit")
        assert report("task_start", task="sub") == {"checkpoint": None, "warnings": []}
        call = {"task": "sub", "call": "x", "files": ["a.txt"]}
        assert report("tool_start", **call)["checkpoint"]["entry"] is None
        write(host, {"a.txt": "two\n", "mine": ""})
        assert report("tool", **call)["checkpoint"]["entry"] == 2
        report("turn_end", background=[])
        stale = post("rewind", dry_run=True)
        assert stale["turns"] == [{"agent": "a", "conversation": "c", "id": "1", "prompt": "edit"}]
        before = read(write(host, {"mine": "more"}))
        assert post("rewind", 409, expect=stale["result"])["error"]["kind"] == "unexpected_result"
        assert read(host) == before
        post("rewind", expect=post("rewind", dry_run=True)["result"])
        assert read(host) == before | {"a.txt": b"one\n"}

    def test_a_scan_that_the_agent_did_not_wait_for_is_a_conflict(self, host, post, report):
        report("turn_start")
        report("tool_start")
        write(host, {"late": ""})
        report("tool", timeout=0)
        (conflict,) = post("rewind", 409)["conflicts"]
        assert (conflict["path"], conflict["reason"]) == ("late", "unknown_author")
        assert not post("rewind", on_conflict="skip")["complete"] and "late" in read(host)
        assert post("rewind", accept=["unknown_author"])["complete"] and "late" not in read(host)

    def test_a_rewind_hears_of_an_event_that_a_hook_has_lost(self, host, tmp_path, post, report):
        report("turn_start")
        (notebook,) = (tmp_path / "store/turns").iterdir()
        aside = notebook.rename(tmp_path / "aside")
        notebook.mkdir()
        event = {"hook_event_name": "PreToolUse", "session_id": "lost", "tool_name": "Bash"}
        snap("hook", "run", cwd=host, input=json.dumps(event).encode())
        notebook.rmdir()
        aside.rename(notebook)
        write(host, {"damage": ""})
        assert "some events were lost" in post("rewind", 409, conversation="lost")["error"]["message"]

    def test_they_stay_within_the_budget(self, host, client, config, report):
        write(config, {"settings.toml": '[checkpoints]\nmax_size = "1"\n'})
        for number in range(6):
            report("turn_start")
            write(host, {"a.txt": str(number)})
            report("tool")
        assert len(client.get(f"/projects/{host.name}/log")["data"]) <= 3
        write(config, {"settings.toml": "not toml"})
        assert "could not be deleted" in report("turn_end")["warnings"][0]

    def test_bad_requests(self, post, report):
        for body in (
            {"event": "begin"},
            {"event": "tool", "files": "a.txt"},
            {"event": "tool", "timeout": -1},
        ):
            assert post("checkpoints", 400, agent="a", conversation="c", **body)["error"]["kind"] == "usage"
        assert "turns" in post("rewind", 400, turns=0)["error"]["message"]


def test_gc_needs_a_loss_of_history_to_be_accepted(host, tmp_path):
    snap("snapshot", "-m", "doomed", cwd=write(host, {"f": "only copy"}))
    snap("snapshot", cwd=write(host, {"f": "later"}))
    flip(records := tmp_path / "store/records", records.read_bytes().index(b"doomed"))
    (tmp_path / "store/db/data.mdb").unlink()
    snap("verify", "--repair", code=5)
    with serving("--port", "0", host) as client:
        assert client.post("/gc", 500)["error"]["kind"] == "lost_history"
        assert client.post("/gc", accept=["lost_history"])["blobs"] == 1


def test_a_run_goes_from_a_revision_to_a_branch_and_back(host, client, tmp_path):
    commit_all(host)
    write(host, {"a.txt": "mine\n"})
    runs = f"/projects/{host.name}/runs"
    for source in (str(tmp_path), "nope"):
        assert client.post(runs, status=404, **{"from": source})["error"]["kind"] == "unknown_ref"
    client.post(runs, status=201, name="fix", **{"from": "main"})
    with tarfile.open(fileobj=io.BytesIO(client.curl(f"{runs}/fix/base"))) as base:
        assert base.extractfile("a.txt").read() == b"one\n"
    box = write(tmp_path / "box", {"a.txt": "two\n"})
    archive = subprocess.run(["tar", "-c", "-C", box, "."], capture_output=True, check=True).stdout
    assert client.upload(f"{runs}/fix/result?partial=true", archive)["refs"] == []
    client.post(f"{runs}/fix/apply", status=400, message="No branch")
    client.post(f"{runs}/fix/apply", status=409, branch="main")
    done = client.post(f"{runs}/fix/apply", branch="topic", message="Two")
    assert git("log", "--format=%H %s", "main..topic", cwd=host).decode() == f"{done['commit']} Two\n"
    assert client.get(f"{runs}/fix")["branches"] == ["topic"]
    assert client.get(f"/projects/{host.name}/show")["meta"]["entry"]["kind"] == "branch"

    snap("run", "--git", "--name", "aside", "--", "git", "stash", cwd=host)
    assert [ref["name"] for ref in client.get(f"{runs}/aside")["refs"]] == ["stash@{0}"]
    snap("run", "--git", "--name", "own", "--", "git", "commit", "-am", "Own", cwd=host)
    client.post(f"{runs}/own/apply", status=404, branch="topic", ref="nope")
    client.post(f"{runs}/own/apply", status=409, branch="topic", ref="main")
    client.post(f"{runs}/own/apply", branch="topic", ref="main", force=True)
    assert git("log", "--format=%s", "main..topic", cwd=host) == b"Own\n"
    assert client.post(f"/projects/{host.name}/undo")["commit"] == done["commit"]
    client.post(f"{runs}/fix/undo")
    assert (git("branch", "--list", "topic", cwd=host), read(host)["a.txt"]) == (b"", b"mine\n")


def test_a_run_gets_a_secret_only_if_it_is_included(client, host):
    write(host, {".env": "TOKEN=1\n"})
    for options, copied in (({}, False), ({"include": [".env"]}, True)):
        started = client.post("/projects/host/runs", 201, **options)
        assert started["secrets"] == [{"path": ".env", "reason": "env_file", "copied": copied}]
        with tarfile.open(
            fileobj=io.BytesIO(client.curl(f"/projects/host/runs/{started['run']}/base"))
        ) as base:
            assert (".env" in base.getnames()) == copied
