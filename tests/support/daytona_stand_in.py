"""A loopback stand-in for the Daytona service. It really stores files and runs commands, under bubblewrap."""

import base64
import json
import os
import re
import shutil
import signal
import subprocess
import threading
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

from support import needs
from support.servers import serving

KEY = "stand-in-key"
PAGE_SIZE = 2
DEFAULT_IMAGE = "daytona-base"
REGISTRY = ("python:3.12", "localhost/busybox")
NOW = "2026-01-01T00:00:00Z"


class Refused(Exception):
    def __init__(self, status, code, message, **details):
        self.status, self.answer = status, {"code": code, "message": message, **details}


class Process:
    def __init__(self, sandbox, body):
        self.evicted = 0
        self.id, self.body, self.frames = uuid.uuid4().hex, body, []
        system = [w for path in ("/usr", "/bin", "/lib", "/lib64") for w in ("--ro-bind-try", path, path)]
        jail = ["bwrap", "--unshare-all", "--die-with-parent", "--bind", sandbox.root, "/", *system]
        jail += ["--proc", "/proc", "--dev", "/dev", "--chdir", body.get("cwd", "/")]
        environment = {"PATH": "/usr/bin:/bin", **body.get("env", {})}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        stdin = subprocess.PIPE if body.get("stdin") == "open" else subprocess.DEVNULL
        started = threading.Event()

        def run():
            self.child = subprocess.Popen([*jail, "--", *body["argv"]], env=environment, stdin=stdin, **pipes)
            started.set()
            errors = threading.Thread(target=self._collect, args=("stderr",))
            errors.start()
            self._collect("stdout")
            errors.join()
            self.child.wait()

        self.thread = threading.Thread(target=run, daemon=True)
        self.thread.start()
        started.wait()

    def _collect(self, channel):
        with getattr(self.child, channel) as pipe:
            while piece := pipe.read1(1 << 16):
                self.frames.append((channel, piece))

    def signal(self, name):
        """To the command, which is two generations below bubblewrap."""
        pids = [self.child.pid]
        for pid in pids:
            pids += map(int, subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout.split())
        for pid in pids[2:]:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.Signals[name])

    def describe(self):
        ended = {} if self.thread.is_alive() else {"reason": "exited", "exitCode": self.child.returncode}
        fixed = {
            "createdAt": NOW,
            "cwd": "/",
            "keepLogs": "on_exit_ttl",
            "kind": "exec",
            "truncatedHead": False,
        }
        state = "terminal" if ended else "running"
        fixed["tag"] = self.body.get("tag")
        return {"id": self.id, "state": state, "stdin": self.body.get("stdin", "closed"), **fixed, **ended}

    def logs(self, query):
        """A frame's cursor is its number, from 1. A page starts after the cursor that is given."""
        has_ended, start = not self.thread.is_alive(), int(query.get("cursor") or self.evicted)
        retention = {"firstAvailableCursor": str(self.evicted + 1)} if self.evicted else {}
        if query.get("cursor") and self.evicted and start <= self.evicted:
            raise Refused(409, "CURSOR_EXPIRED", "the cursor has expired", **retention)
        frames = [
            {
                "channel": channel,
                "cursor": str(number),
                "timestamp": 0,
                "data": base64.b64encode(data).decode()
                if query.get("encoding") == "base64"
                else data.decode(errors="replace"),
            }
            for number, (channel, data) in enumerate(self.frames[start : start + PAGE_SIZE], start + 1)
        ]
        end = start + len(frames)
        page = {"frames": frames, "nextCursor": str(end), "eof": has_ended and end == len(self.frames)}
        return {**page, "truncatedHead": bool(self.evicted), **retention}


class Image:
    """A registered image has a name. One that is pulled is ready, or has failed, at the second look."""

    def __init__(self, name=None, ref=None):
        self.id, self.name, self.ref = f"img_{uuid.uuid4().hex[:20]}", name, ref
        self.status = "ready" if ref is None else "pending"

    def look(self):
        flags = dict.fromkeys(("default", "deprecated", "format_outdated", "platform"), False)
        described = {
            **flags,
            "id": self.id,
            "name": self.name,
            "anonymous": self.name is None,
            "retention": "permanent" if self.name else "idle",
            "status": self.status,
            "error": "manifest unknown" if self.status == "failed" else None,
            "class": "linux",
            "origin": "registry",
            "format_version": 2,
            "region_id": "local",
            "region_ids": ["local"],
            "created_at": NOW,
            "updated_at": NOW,
        }
        if self.status == "pending":
            self.status = "ready" if self.ref in REGISTRY else "failed"
        return described


class Sandbox:
    def __init__(self, service, request):
        wanted = request.get("image", DEFAULT_IMAGE)
        self.image = next((image for image in service.images if wanted in (image.id, image.name)), None)
        if self.image is None:
            raise Refused(404, "IMAGE_NOT_FOUND", f"no image is registered as {wanted}")
        if self.image.status != "ready":
            raise Refused(409, "IMAGE_NOT_READY", "the image is not ready")
        self.id, self.request, self.processes = f"sbx_{uuid.uuid4().hex[:20]}", request, {}
        self.root = service.folder / self.id
        (self.root / "tmp").mkdir(parents=True)
        self.looks_until_start = service.slow_start
        self.status = "pending" if service.slow_start else "running"
        self.toolbox = f"{service.url}/toolbox"

    def look(self):
        self.looks_until_start -= 1
        if self.status == "pending" and self.looks_until_start <= 0:
            self.status = "running"
        return self.describe()

    def describe(self):
        sizes = {"cores_max": 1, "cpu": 1, "disk_mib": 1024, "memory_mib": 1024, "port_map": []}
        return {
            "id": self.id,
            "name": self.id,
            "class": "linux",
            "image": {"id": self.image.id, "name": self.image.name},
            "region_id": "local",
            "status": self.status,
            "labels": self.request.get("labels", {}),
            "created_at": NOW,
            "persistent": True,
            **sizes,
            "toolbox_proxy_url": self.toolbox,
            "cursor": self.id,
        }

    def path(self, query):
        return self.root / query["path"].lstrip("/")

    def end(self):
        for process in self.processes.values():
            process.child.kill()
            process.thread.join()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_request(self):
        service, url = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        line = f"{self.command} {url.path}"
        if service.hanging:
            service.closing.wait()
        if any(re.search(pattern, line) for pattern in service.failing):
            status, answer = 400, {"message": "it failed on purpose", "code": "BAD_REQUEST"}
        elif self.headers["Authorization"] != f"Bearer {KEY}":
            status, answer = 401, {"message": "the key is wrong", "code": "UNAUTHORIZED"}
        else:
            try:
                status, answer = 200, self.answer(url.path.split("/")[1:], dict(parse_qsl(url.query)), body)
            except Refused as refusal:
                status, answer = refusal.status, refusal.answer
            except ConnectionAbortedError:
                self.close_connection = True
                return
            except (KeyError, FileNotFoundError):
                status, answer = 404, {"message": f"not found: {line}", "code": "NOT_FOUND"}
        is_raw = isinstance(answer, bytes)
        content = answer if is_raw else json.dumps(answer).encode()
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Type", "application/octet-stream" if is_raw else "application/json")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_DELETE = do_PATCH = handle_request

    def answer(self, parts, query, body):
        sandboxes, images = self.server.sandboxes, self.server.images
        match self.command, *parts:
            case "POST", "images":
                ref = json.loads(body)["source"]["ref"]
                if not any(image.ref == ref for image in images):
                    images.append(Image(ref=ref))
                return next({"id": image.id, "status": image.status} for image in images if image.ref == ref)
            case "GET", "images", id:
                return {image.id: image for image in images}[id].look()
            case "POST", "sandboxes":
                sandbox = Sandbox(self.server, json.loads(body))
                sandboxes[sandbox.id] = sandbox
                return sandbox.describe()
            case "GET", "sandboxes", "search":
                wanted, start = json.loads(query["labels"]).items(), int(query.get("cursor", 0))
                found = [s.describe() for s in sandboxes.values() if wanted <= s.request["labels"].items()]
                cursor = str(start + PAGE_SIZE) if start + PAGE_SIZE < len(found) else None
                page = {"sandboxes": found[start : start + PAGE_SIZE], "next_cursor": cursor}
                return {**page, "total": len(found), "total_relation": "eq"}
            case "GET", "sandboxes", "batch-wait":
                return {
                    "sandboxes": [sandboxes[id].look() for id in query["ids"].split(",") if id in sandboxes]
                }
            case "GET", "sandboxes", id:
                return sandboxes[id].look()
            case "POST", "sandboxes", id, "access-token":
                return {
                    "token_type": "Bearer",
                    "access_token": KEY,
                    "expires_at": "2100-01-01T00:00:00Z",
                    "operations": [],
                }
            case "POST", "sandboxes", id, "start":
                sandboxes[id].status = "running"
                return sandboxes[id].describe()
            case "PATCH", "sandboxes", id, "lifecycle-policy":
                policy = sandboxes[id].request["lifecycle_policy"] = json.loads(body)
                return {"id": id, "lifecycle_policy": {**policy, "wake_on_request": False}}
            case "DELETE", "sandboxes", id:
                sandbox = sandboxes.pop(id)
                sandbox.end()
                shutil.rmtree(sandbox.root)
                return {**sandbox.describe(), "status": "deleted"}
            case _, "toolbox", id, *rest if sandboxes[id].status == "running":
                return self.toolbox(sandboxes[id], rest, query, body)
        raise KeyError

    def toolbox(self, sandbox, parts, query, body):
        processes = sandbox.processes
        match parts:
            case "processes", id, ("logs" | "wait") as route if processes[id].body.get("tag"):
                self.server.before_read(processes[id], route, query)
        match self.command, *parts:
            case "POST", "files", "upload":
                closing = b"\r\n--" + self.headers["Content-Type"].partition("boundary=")[2].encode()
                sandbox.path(query).write_bytes(body.partition(b"\r\n\r\n")[2].rpartition(closing)[0])
                return {}
            case "GET", "files", "download":
                return sandbox.path(query).read_bytes()
            case "POST", "processes":
                process = Process(sandbox, json.loads(body))
                processes[process.id] = process
                return process.describe()
            case "GET", "processes":
                tagged = (p.describe() for p in list(processes.values()) if p.body.get("tag") == query["tag"])
                return {"items": [item for item in tagged if item["state"] == query["state"]]}
            case "GET", "processes", id:
                return processes[id].describe()
            case "GET", "processes", id, "wait":
                processes[id].thread.join()
                return {"reason": "exited", "exitCode": processes[id].child.returncode}
            case "GET", "processes", id, "logs":
                return processes[id].logs(query)
            case "POST", "processes", id, "signals":
                return processes[id].signal(json.loads(body)["signal"]) or {}
            case "POST", "processes", id, "stdin":
                sent, pipe = json.loads(body), processes[id].child.stdin
                with suppress(BrokenPipeError):
                    pipe.write(base64.b64decode(sent["data"]))
                    pipe.close() if sent["eof"] else pipe.flush()
                return {}
        raise KeyError

    def log_message(self, *_):
        pass


@contextmanager
def daytona(folder):
    """Set `slow_start`, `failing` (patterns of request lines) or `hanging` on what it yields.

    `before_read(process, route, query)` runs before a command's log or exit code is read. It may raise
    `Refused`, or `ConnectionAbortedError` to drop the connection.
    """
    needs.bubblewrap()
    with serving(Handler) as service:
        service.folder, service.sandboxes, service.closing = folder, {}, threading.Event()
        service.slow_start, service.failing, service.hanging = 0, [], False
        service.images, service.before_read = [Image(DEFAULT_IMAGE), Image("registered")], lambda *_: None
        service.variables = {
            "DAYTONA_API_KEY": KEY,
            "DAYTONA_V2_API_URL": service.url,
            "DAYTONA_SANDBOX_EVENTS": "0",
        }
        try:
            yield service
        finally:
            service.closing.set()
            for sandbox in service.sandboxes.values():
                sandbox.end()
