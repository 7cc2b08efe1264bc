"""A real S3 server on loopback, SeaweedFS, and a relay in front of it that counts what passes."""

import http.client
import json
import os
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from snapstore import MachineError

BUCKET = "snapstore"
KEY_ID, SECRET = "loopback-key-id", "loopback-secret"

_SERVICES = ("master", "volume", "filer", "s3")
_START_SECONDS = 120


def variables_for(port: int) -> dict[str, str]:
    return {
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
    }


@contextmanager
def seaweed(folder: Path) -> Iterator[int]:
    """Yields the port of a server that has one bucket."""
    (folder / "data").mkdir(parents=True)
    credentials = {"accessKey": KEY_ID, "secretKey": SECRET}
    identity = {"name": "owner", "credentials": [credentials], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    flags = [f"-{service}.port{kind}" for kind in ("", ".grpc") for service in _SERVICES]
    with ExitStack() as stack:
        listeners = {flag: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for flag in flags}
        ports = {flag: listener.getsockname()[1] for flag, listener in listeners.items()}
    command = ["weed", "server", "-s3", f"-dir={folder}/data", f"-s3.config={folder}/s3.json"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none"]
    command += ["-s3.port.iceberg=0", "-master.volumeSizeLimitMB=256", "-volume.max=64"]
    command += [f"{flag}={port}" for flag, port in ports.items()]
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            _make_bucket(server, ports["-s3.port"], folder)
            yield ports["-s3.port"]
        finally:
            server.kill()


def _make_bucket(server: "subprocess.Popen[bytes]", port: int, folder: Path) -> None:
    """Also stores 1 MiB, since the first put can stall for many seconds."""
    curl = ["curl", "--silent", "--noproxy", "*", "--max-time", "20", "--output", os.devnull, "-X", "PUT"]
    curl += ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{KEY_ID}:{SECRET}"]
    curl += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
    url, deadline = f"http://127.0.0.1:{port}/{BUCKET}", time.monotonic() + _START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        subprocess.run([*curl, url])
        put = subprocess.run([*curl, "--fail", "--data-binary", "@-", f"{url}/warm"], input=bytes(1 << 20))
        if put.returncode == 0:
            return
        time.sleep(0.3)
    message = f"SeaweedFS did not start: {(folder / 'log').read_text()[-500:]}"
    raise MachineError("bench_failed", message, "run it again")


class Relay(ThreadingHTTPServer):
    """`requests` and `moved_bytes` count both directions, headers included."""

    upstream: int
    requests = moved_bytes = 0
    counting = threading.Lock()


class Relayed(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Relay

    def forwarded(self, body: bytes) -> bytes:
        """The server's whole answer."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream)) as upstream:
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            content = response.read()
        framing = ("content-length", "transfer-encoding", "connection")
        lines = [f"{name}: {value}" for name, value in response.getheaders() if name.lower() not in framing]
        head = [f"HTTP/1.1 {response.status} {response.reason}", *lines, f"Content-Length: {len(content)}"]
        answer = "\r\n".join(head).encode("latin-1") + b"\r\n\r\n" + content
        with self.server.counting:
            self.server.requests += 1
            self.server.moved_bytes += len(self.headers.as_bytes()) + len(body) + len(answer)
        return answer

    def answer(self, body: bytes) -> None:
        self.wfile.write(self.forwarded(body))

    def do_GET(self) -> None:
        with suppress(OSError):
            size = int(self.headers.get("Content-Length", 0))
            if len(body := self.rfile.read(size)) == size:
                self.answer(body)

    do_PUT = do_POST = do_DELETE = do_GET

    def log_message(self, *_: Any) -> None:
        """It keeps no log."""


@contextmanager
def relay(server_port: int, handler: type[Relayed] = Relayed) -> Iterator[Relay]:
    with Relay(("127.0.0.1", 0), handler) as started:
        started.upstream = server_port
        threading.Thread(target=started.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield started
        finally:
            started.shutdown()
