"""`serve`."""

import os
import re
import secrets
import ssl
from functools import partial

from snapstore import InputError, Project
from snapstore_cli.context import Context, require_folder
from snapstore_cli.declarations import command, option, positional, repeated, switch
from snapstore_cli.hooks import gaps
from snapstore_cli.output import text
from snapstore_cli.server import listeners
from snapstore_cli.server.served_projects import ServedProjects

_DEFAULT_PORT = 7627


@command(
    "snap serve web api --token-file token.txt",
    positional("folders", "[DIR...]", "the projects (default: the enclosing one)"),
    repeated("--allow-root DIR", "let clients add projects below DIR"),
    option("--host ADDRESS", "the address to listen on (default: 127.0.0.1)"),
    option("--tls-cert FILE", "serve HTTPS with the certificate chain in FILE"),
    option("--tls-key FILE", "the certificate's private key (default: in the same file)"),
    switch("--unencrypted", "let the token and the files travel in clear text beyond this machine"),
    option("--port PORT", f"the port, or 0 for any free one (default: {_DEFAULT_PORT})"),
    option("--socket PATH", "listen on a unix socket instead"),
    option("--token-file FILE", "read the token from FILE (default: $SNAPSTORE_TOKEN, or make a new token)"),
    repeated("--allow-host NAME", "also accept requests whose Host header is NAME"),
    option("--max-upload SIZE", "the largest tar or file to accept (default: 4G)", default=4 << 30),
)
def snap_serve(context: Context) -> None:
    args, console = context.args, context.console
    if args.socket and (args.host or args.port is not None or args.tls_cert is not None):
        raise context.usage_error("--socket cannot be combined with --host, --port or --tls-cert")
    tls = _tls(context)
    listeners.require_libraries()
    from snapstore_cli.server import app

    for root in args.allow_root:
        require_folder(root)
    given_projects = _projects(context)
    roots = [context.store.project(root).folder for root in args.allow_root]
    served = ServedProjects(context.store, roots, partial(gaps.deliver, context), saves_names=True)
    for project in given_projects:
        served.add(project)
    served.add_earlier()
    projects = list(served.by_name())
    given = _given_token(args.token_file)
    token = given or secrets.token_urlsafe(32)
    names = {
        name.lower().strip("[]")
        for name in (*listeners.LOOPBACK_NAMES, args.host or "localhost", *args.allow_host)
    }
    service = app.Service(context.store, served, token, frozenset(names), args.max_upload)
    port = _DEFAULT_PORT if args.port is None else args.port
    with (
        listeners.on_unix_socket(args.socket)
        if args.socket
        else listeners.on_tcp(args.host, port) as listener
    ):
        url = listeners.url(listener, "https" if tls else "http")
        document = {"url": url, "token": None if given else token, "projects": projects}
        lines = [text.safe(url), *([] if given else [f"token: {token}"])]
        news = f"Serving {', '.join(projects) or 'no project yet'}; Ctrl-C stops it"
        console.result(document, lines, notice=news, page=False)
        app.serve(service, listener, tls)


def _tls(context: Context) -> ssl.SSLContext | None:
    args = context.args
    if args.tls_cert is not None:
        if args.unencrypted:
            raise context.usage_error("--unencrypted cannot be combined with --tls-cert")
        return listeners.tls_context(args.tls_cert, args.tls_key)
    if args.tls_key is not None:
        raise context.usage_error("--tls-key needs --tls-cert")
    if args.host and not listeners.is_loopback(args.host) and not args.unencrypted:
        message = f"on {args.host}, the token and the files would travel over the network in clear text"
        hint = "pass `--tls-cert FILE --tls-key FILE`, or `--unencrypted` if a proxy or a VPN encrypts them"
        raise InputError("usage", message, hint)
    return None


def _projects(context: Context) -> list[Project]:
    args = context.args
    if args.project and (len(args.folders) > 1 or args.allow_root):
        raise context.usage_error(
            "--project names one project, so it cannot be combined with several folders or --allow-root",
        )
    if args.folders or args.allow_root:
        return list(map(context.project_at, args.folders))
    return [context.project]


def _given_token(path: str | None) -> str | None:
    token, source = os.environ.get("SNAPSTORE_TOKEN"), "SNAPSTORE_TOKEN"
    if path is not None:
        try:
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                token, source = file.read(4096), path
        except FileNotFoundError:
            message = f"{path} does not exist"
            raise InputError("unknown_path", message, "put a long random token in it") from None
    if token is not None and not re.fullmatch(r"[!-~]+", token.strip()):
        message = f"{source} does not hold a token"
        raise InputError("usage", message, "a token is printable ASCII without spaces")
    return token and token.strip()
