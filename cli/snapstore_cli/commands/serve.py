"""`serve`."""

import os
import re
import secrets
import socket
import stat
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from snapstore import InputError, MachineError, Project
from snapstore_cli import arguments, exits, text
from snapstore_cli.context import Command, Context, require_folder
from snapstore_cli.server.served_projects import ServedProjects

_DEFAULT_PORT = 7627
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_BACKLOG = 512


def _serve_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folders", metavar="DIR", nargs="*", help="the projects (default: the enclosing one)")
    parser.add_argument(
        "--allow-root", metavar="DIR", action="append", default=[], help="let clients add projects below DIR"
    )
    parser.add_argument("--host", metavar="ADDRESS", help="default: 127.0.0.1")
    parser.add_argument(
        "--port", type=arguments.natural, help=f"0 is any free one (default: {_DEFAULT_PORT})"
    )
    parser.add_argument("--socket", metavar="PATH", help="listen on a unix socket instead")
    parser.add_argument("--token-file", metavar="FILE", help="default: $SNAPSTORE_TOKEN, or a new token")
    parser.add_argument(
        "--allow-host", metavar="NAME", action="append", default=[], help="accept this name as the Host too"
    )
    parser.add_argument(
        "--max-upload", metavar="SIZE", type=arguments.size, default=4 << 30, help="of a tar (default: 4G)"
    )


def _serve(context: Context) -> int:
    args, console = context.args, context.console
    if args.socket and (args.host or args.port is not None):
        raise arguments.usage_error("serve", "--socket takes no --host or --port")
    if not all(map(find_spec, ("starlette", "uvicorn"))):
        hint = "install snapstore with its extra: `pip install '.[serve]'`"
        raise MachineError("missing_extra", "the HTTP server's libraries are not installed", hint)
    from snapstore_cli.server import app

    for root in args.allow_root:
        require_folder(root)
    given_projects = _projects(context)
    served = ServedProjects(context.store, [Path(root).resolve() for root in args.allow_root])
    projects = list(dict.fromkeys(map(served.add, given_projects)))
    given = _given_token(args.token_file)
    token = given or secrets.token_urlsafe(32)
    names = {
        name.lower().strip("[]") for name in (*_LOOPBACK_NAMES, args.host or "localhost", *args.allow_host)
    }
    settings = app.Settings(context.store, served, token, frozenset(names), args.max_upload)
    with _unix_listener(args.socket) if args.socket else _tcp_listener(args.host, args.port) as listener:
        url = _url(listener)
        if args.json:
            console.print_json({"url": url, "token": None if given else token, "projects": projects})
        else:
            console.notice(f"Serving {text.safe(', '.join(projects)) or 'no project yet'}; Ctrl-C stops it")
            console.print([text.safe(url), *([] if given else [f"token: {token}"])], page=False)
        if args.host and args.host.lower().strip("[]") not in _LOOPBACK_NAMES:
            console.warn("the token and the files travel unencrypted; put a TLS proxy in front")
        app.serve(settings, listener)
    return exits.DONE


def _projects(context: Context) -> list[Project]:
    args = context.args
    if args.project and (len(args.folders) > 1 or args.allow_root):
        raise arguments.usage_error("serve", "--project names one project")
    return (
        list(map(context.project_at, args.folders)) if args.folders or args.allow_root else [context.project]
    )


def _given_token(path: str | None) -> str | None:
    token, source = os.environ.get("SNAPSTORE_TOKEN"), "SNAPSTORE_TOKEN"
    if path is not None:
        try:
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                token, source = file.read(4096), path
        except FileNotFoundError:
            raise InputError(
                "unknown_path", f"{path} does not exist", "put a long random token in it"
            ) from None
    if token is not None and not re.fullmatch(r"[!-~]+", token.strip()):
        raise InputError(
            "usage", f"{source} does not hold a token", "a token is printable ASCII without spaces"
        )
    return token and token.strip()


def _tcp_listener(host: str | None, port: int | None) -> socket.socket:
    address = ((host or "127.0.0.1").strip("[]"), _DEFAULT_PORT if port is None else port)
    try:
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        return socket.create_server(address, family=family, backlog=_BACKLOG)
    except (OSError, OverflowError, TypeError) as error:
        message = f"cannot listen on {address[0]}, port {address[1]}: {getattr(error, 'strerror', error)}"
        raise MachineError("io", message, "choose another `--host` or `--port`") from None


@contextmanager
def _unix_listener(path: str) -> Iterator[socket.socket]:
    # A server that was killed leaves its socket behind.
    with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        if stat.S_ISSOCK(os.lstat(path).st_mode) and probe.connect_ex(path) != 0:
            os.unlink(path)
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(path)
        except OSError as error:
            message = f"cannot listen on {path}: {error.strerror or error}"
            raise MachineError("io", message, "choose another `--socket`") from None
        try:
            os.chmod(path, 0o600)
            listener.listen(_BACKLOG)
            yield listener
        finally:
            with suppress(FileNotFoundError):
                os.unlink(path)


def _url(listener: socket.socket) -> str:
    if listener.family == socket.AF_UNIX:
        return f"unix:{os.path.abspath(listener.getsockname())}"
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


COMMANDS = {"serve": Command(_serve, _serve_arguments, "snap serve web api --token-file token.txt")}
