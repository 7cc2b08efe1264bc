"""Slow links, refusals and profiles, against a small S3 on loopback that answers as a test tells it to."""

import json
import random
import re
import sys
import threading
import time
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

import pytest

from snapstore import MachineError
from snapstore.transfer import pack_writer
from snapstore.transfer.remotes import s3
from snapstore.transfer.remotes.urls import open_storage
from support.files import write
from support.servers import serving

URL = "s3://bucket/project"
MIB = 1 << 20


def e_tag(content):
    return f'"{zlib.crc32(content)}"'


class SmallS3(BaseHTTPRequestHandler):
    """It stores objects, and lists none. `server.interfere` may answer a request in its place."""

    def do_GET(self):
        with suppress(OSError):
            self.server.seen.append(self.headers)
            self.size = int(self.headers.get("Content-Length", 0))
            if self.server.interfere(self):
                return
            if "list-type" in self.path:
                self.answer(200, b"<ListBucketResult></ListBucketResult>")
            elif self.command == "PUT":
                self.store(self.rfile.read(self.size))
            elif self.path in self.server.objects:
                self.answer(200, self.server.objects[self.path])
            else:
                self.refuse(404, "NoSuchKey")

    do_PUT = do_GET

    def store(self, content):
        present = self.server.objects.get(self.path)
        is_unmet = present is not None and (
            "If-None-Match" in self.headers or self.headers.get("If-Match", e_tag(present)) != e_tag(present)
        )
        if is_unmet and self.server.checks_conditions:
            self.answer(412, b"<Error><Code>PreconditionFailed</Code></Error>")
        elif len(content) == self.size:
            self.server.objects[self.path] = content
            self.answer(200, b"")

    def refuse(self, status, code):
        self.rfile.read(self.size)
        self.answer(status, f"<Error><Code>{code}</Code><Token-0>a-secret</Token-0></Error>".encode())
        return True

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", e_tag(body))
        self.send_header("Last-Modified", self.date_time_string())
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(s3, "FIRST_PAUSE_SECONDS", 0)
    monkeypatch.setattr(pack_writer, "PACK_TARGET", MIB)
    with serving(SmallS3) as started:
        started.objects, started.seen, started.interfere = {}, [], lambda _: False
        started.ending, started.checks_conditions = threading.Event(), True
        monkeypatch.setenv("AWS_ENDPOINT_URL", started.url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "from-variables")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-secret")
        # Whatever goes wrong, no client may ask a real metadata service.
        monkeypatch.setenv("AWS_METADATA_ENDPOINT", started.url)
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", started.url)
        yield started
        started.ending.set()


def of_size(host, mebibytes):
    rng = random.Random(1)
    return write(host, {f"file{number}": rng.randbytes(MIB // 4) for number in range(4 * mebibytes)})


def has_tag(store, server):
    server.interfere = lambda _: False
    return "main" in store.remote(URL).tags()


def test_a_push_finishes_on_a_link_too_slow_for_one_pack_within_the_timeout(store, project, host, server):
    link = threading.Lock()

    def read_slowly(request):
        if request.size <= MIB:
            return False
        pieces = []
        for start in range(0, request.size, 1 << 16):
            with link:
                time.sleep(0.6 * (1 << 16) / request.size)
            pieces.append(request.rfile.read(min(1 << 16, request.size - start)))
        request.store(b"".join(pieces))
        return True

    server.interfere = read_slowly
    project.push(of_size(host, 4), URL, tag="main", timeout=0.5)
    assert has_tag(store, server)
    assert sum(len(content) for path, content in server.objects.items() if "/packs/" in path) > 4 * MIB


@pytest.mark.parametrize("stalls", ["everything", "large requests"])
def test_a_stalled_link_ends_the_push_without_trying_each_pack_in_turn(
    store, project, host, server, monkeypatch, stalls
):
    monkeypatch.setattr(s3, "ATTEMPTS", 3)
    packs_tried = []

    def stall(request):
        if request.size > MIB:
            packs_tried.append(request.path)
        is_stalled = request.size > MIB or (packs_tried and stalls == "everything")
        return is_stalled and server.ending.wait()

    server.interfere = stall
    with pytest.raises(MachineError, match=r"failed 3 times \(no answer in time\)") as raised:
        project.push(of_size(host, 4), URL, tag="main", timeout=0.4)
    assert "--timeout" in raised.value.command_hint and not has_tag(store, server)
    assert len(packs_tried) - len(set(packs_tried)) <= (0 if stalls == "everything" else 2)


def test_a_connection_works_again_after_an_outage(server, monkeypatch):
    monkeypatch.setattr(s3, "ATTEMPTS", 1)
    monkeypatch.setattr(s3, "_SECONDS_GIVEN_UP", 0)
    storage = open_storage(URL, None, float("inf"), None)
    server.interfere = lambda request: request.refuse(400, "RequestTimeout")
    with pytest.raises(MachineError, match="no answer in time"):
        storage.get("key", 2 * MIB)
    server.interfere = lambda _: False
    assert storage.get("key", 2 * MIB) is None


def test_a_request_that_the_server_timed_out_is_retried(store, project, host, server):
    refused = set()

    def refuse_once(request):
        if request.command == "PUT" and request.path not in refused:
            refused.add(request.path)
            return request.refuse(400, "RequestTimeout")
        return False

    server.interfere = refuse_once
    project.push(of_size(host, 2), URL, tag="main")
    assert has_tag(store, server) and refused == set(server.objects)


def test_an_expired_token_is_named_and_not_retried(project, host, server):
    server.interfere = lambda request: request.refuse(400, "ExpiredToken")
    with pytest.raises(MachineError, match=r"^the session token for [\d.:]+ has expired$") as raised:
        project.push(host, URL)
    assert raised.value.kind == "remote_denied" and len(server.seen) == 1


def test_a_server_without_conditional_puts_is_named(project, host, server):
    server.interfere = lambda request: (
        "If-None-Match" in request.headers and request.refuse(501, "NotImplemented")
    )
    with pytest.raises(MachineError, match="does not support conditional puts"):
        project.push(host, URL)


def test_a_server_that_ignores_conditions_gets_no_push(project, host, server):
    server.checks_conditions = False
    with pytest.raises(MachineError, match="ignores the conditions of puts"):
        project.push(host, URL)
    assert list(server.objects) == ["/bucket/project/snapstore-clock"]


def test_a_wrong_clock_is_named(project, host, server):
    server.interfere = lambda request: request.refuse(403, "RequestTimeTooSkewed")
    with pytest.raises(MachineError, match="this machine's clock is too far"):
        project.push(host, URL)


def test_the_credentials_of_a_handle_take_nothing_from_the_environment(
    store, project, host, server, monkeypatch
):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "from-variables")
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    monkeypatch.setenv("AWS_REGION", "from-variables")
    key = {"access_key_id": "first", "secret_access_key": "a-secret", "region": "own-region"}
    remote = store.remote(URL, credentials=lambda: key)
    project.push(host, remote)
    key = {**key, "access_key_id": "renewed", "session_token": "own-token"}
    remote.tags()
    assert not any("from-variables" in str(headers) for headers in server.seen)
    assert re.search("first/.*/own-region/", server.seen[0]["Authorization"])
    assert (
        "renewed/" in server.seen[-1]["Authorization"]
        and server.seen[-1]["x-amz-security-token"] == "own-token"
    )


@pytest.fixture
def aws(server, tmp_path, monkeypatch):
    """The folder `~/.aws`, with no key in the environment."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    keys = "".join(
        f"[{name}]\naws_access_key_id = key-of-{name}\naws_secret_access_key = a-secret\n"
        for name in ("default", "work")
    )
    config = f"[profile work]\nregion = eu-north-1\nendpoint_url = {server.url}\n[profile empty]\n"
    return write(tmp_path / "home/.aws", {"credentials": keys, "config": config})


def signers(server):
    """The key and the region of each request."""
    return {re.search(r"Credential=(.*?)/\d+/(.*?)/", seen["Authorization"]).groups() for seen in server.seen}


@pytest.mark.parametrize(
    ("variables", "signer"),
    [
        ({}, ("key-of-default", "us-east-1")),
        ({"AWS_PROFILE": "work", "AWS_ENDPOINT_URL": None}, ("key-of-work", "eu-north-1")),
        ({"AWS_PROFILE": "work", "AWS_REGION": "eu-west-3"}, ("key-of-work", "eu-west-3")),
        ({"AWS_PROFILE": "work", "AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}, ("a", "us-east-1")),
    ],
)
def test_a_profile_gives_what_the_variables_do_not(
    store, project, host, server, aws, monkeypatch, variables, signer
):
    for name, value in variables.items():
        monkeypatch.delenv(name) if value is None else monkeypatch.setenv(name, value)
    project.push(host, URL, tag="main")
    assert has_tag(store, server) and signers(server) == {signer}


def test_short_lived_credentials_of_a_profile_are_renewed(project, host, server, aws, monkeypatch):
    soon = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 300))
    key = {
        "Version": 1,
        "AccessKeyId": "KEY",
        "SecretAccessKey": "s",
        "SessionToken": "t",
        "Expiration": soon,
    }
    script = f"echo '{json.dumps(key)}' | sed s/KEY/$(cat {aws}/current)/"
    config = f"[profile helper]\ncredential_process = sh {aws}/helper\n"
    write(aws, {"helper": script, "current": "first", "config": config})
    monkeypatch.setenv("AWS_PROFILE", "helper")

    def rotate(request):
        if len(server.seen) == 1:
            write(aws, {"current": "second"})
            # obstore asks for credentials at most ten times a second.
            time.sleep(0.2)

    server.interfere = rotate
    project.push(host, URL)
    assert {key for key, _ in signers(server)} == {"first", "second"}
    assert all(seen["x-amz-security-token"] == "t" for seen in server.seen)


@pytest.mark.parametrize(
    ("name", "files", "said"),
    [
        ("typo", {}, "have no profile 'typo'"),
        ("empty", {}, "no S3 credentials in the AWS profile 'empty'"),
        ("work", {"credentials": "a-secret"}, r"from the AWS profile 'work' \(ConfigParseError\)"),
        (
            "helper",
            {"config": "[profile helper]\ncredential_process = sh -c 'echo a-secret >&2; exit 1'"},
            r"from the AWS profile 'helper' \(CredentialRetrievalError\)",
        ),
    ],
)
def test_an_unusable_profile_is_named_and_nothing_is_asked(
    project, host, server, aws, monkeypatch, name, files, said
):
    write(aws, files)
    monkeypatch.setenv("AWS_PROFILE", name)
    with pytest.raises(MachineError, match=said) as raised:
        project.push(host, URL)
    assert "a-secret" not in raised.value.message and server.seen == []


def test_only_a_profile_needs_botocore(store, project, host, server, aws, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.session", None)
    with pytest.raises(
        MachineError, match=r"botocore, which reads the profiles in ~/\.aws, is not installed"
    ):
        project.push(host, URL)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "from-variables")
    project.push(host, URL, tag="main")
    assert has_tag(store, server)
