import base64
import os

import pytest

from support.api_server import serving
from support.files import write

pytestmark = pytest.mark.slow
RUN = "/projects/host/runs/fix"


@pytest.fixture
def result(project, host):
    write(host, {"f": "a\nb\n"})
    run = project.copy_in(name="fix")
    write(run.workspace, {"f": "a\nB\n", os.fsdecode(b"\xff"): "x\n"})
    return run.copy_out().result


def test_a_client_comments_copies_the_prompt_and_marks_what_it_copied(host, result):
    odd = base64.b64encode(b"\xff").decode()
    with serving(host, "--port", "0") as client:
        body = {"id": "k", "text": "one", "result": result, "path": "f", "line": 2}
        added = client.ask("POST", f"{RUN}/comments", body, 201)
        assert client.ask("POST", f"{RUN}/comments", body) == added and added["quote"] == "B"
        assert client.refusal("POST", f"{RUN}/comments", {**body, "line": 1}) == (409, "comment_exists")
        held = {"id": "old", "text": "two", "path_b64": odd, "line": 1, "quote": "x"}
        imported = client.ask("POST", f"{RUN}/comment-imports", held, 201)
        assert (imported["path_b64"], imported["outdated"]) == (odd, False)
        assert client.ask("GET", f"{RUN}/comments?result={result}")["comments"] == [added, imported]
        prompt = client.ask("GET", f"{RUN}/comment-prompt")
        assert prompt["text"].endswith("f:2\n> B\none\n\n\\xff:1\n> x\ntwo")
        client.ask("PATCH", f"{RUN}/comments/k", {"text": "ONE", "expect": added["revision"]})
        stale = {"text": "uno", "expect": added["revision"]}
        assert client.refusal("PATCH", f"{RUN}/comments/k", stale) == (409, "unexpected_comment")
        marked = client.ask("POST", f"{RUN}/comment-prompt/sent", {"revisions": prompt["revisions"]})
        assert marked == {"marked": ["old"]}
        assert client.ask("DELETE", f"{RUN}/comments/k")["text"] == "ONE"
        assert client.refusal("DELETE", f"{RUN}/comments/k") == (404, "unknown_comment")


def test_a_limited_token_reads_or_writes_only_its_own_projects_comments(host, result, store, tmp_path):
    other = store.project(write(tmp_path / "other", {"f": "secret\n"}))
    foreign = other.snapshot().id
    with serving(host, other.folder, "--port", "0") as client:
        reader, writer = (client.new_token(access, project="host") for access in ("read", "write"))
        stranger, body = client.new_token("write", project="other"), {"text": "one", "result": result}
        added = client.ask("POST", f"{RUN}/comments", body, token=writer)
        assert client.ask("GET", f"{RUN}/comments", token=reader)["comments"] == [added]
        assert client.refusal("GET", f"{RUN}/comment-prompt", token=stranger) == (403, "forbidden")
        for method, path in [
            ("POST", "comments"),
            ("POST", "comment-imports"),
            ("POST", "comment-prompt/sent"),
            ("PATCH", f"comments/{added['id']}"),
            ("DELETE", f"comments/{added['id']}"),
        ]:
            assert client.refusal(method, f"{RUN}/{path}", {}, token=reader) == (403, "forbidden")
        quoting = {**body, "side": "old", "base": foreign, "path": "f", "line": 1}
        assert client.refusal("POST", f"{RUN}/comments", quoting, token=writer) == (404, "unknown_ref")
