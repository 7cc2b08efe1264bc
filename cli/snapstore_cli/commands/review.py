"""`review`."""

import secrets
import socket
import threading
import webbrowser
from contextlib import suppress
from functools import partial
from urllib.parse import urlencode

from snapstore import MachineError
from snapstore_cli.context import Context
from snapstore_cli.declarations import command, option, positional, switch
from snapstore_cli.hooks import gaps
from snapstore_cli.server import listeners
from snapstore_cli.server.served_projects import ServedProjects

# The browser keeps drafts and marks for each port, so they last longer if that stays the same.
_USUAL_PORT = 7628
_LARGEST_UPLOAD = 0


@command(
    "snap review small fast",
    positional("runs", "[NAME...]", "a run to open, or several to compare"),
    switch("--no-open", "print the address, and do not open a browser"),
    option("--port PORT", f"the port to use (default: {_USUAL_PORT}, or a free one if that is taken)"),
)
def snap_review(context: Context) -> None:
    args = context.args
    listeners.require_libraries()
    from snapstore_cli.server import app
    from snapstore_cli.server.review.page import Page

    context.look_for_workspace()
    names = [context.project.run(name).name for name in args.runs]
    served, token = (
        ServedProjects(context.store, [], partial(gaps.deliver, context), saves_names=False),
        secrets.token_urlsafe(32),
    )
    place = {"project": served.add(context.project), "run": names}
    page = Page(token)
    service = app.Service(
        context.store, served, token, frozenset(listeners.LOOPBACK_NAMES), _LARGEST_UPLOAD, page
    )
    with _listener(args.port) as listener:
        address = f"{listeners.url(listener)}/#{urlencode(place, doseq=True)}"
        url, news = (
            f"{address}&token={token}",
            f"Reviewing {context.project.name}; Ctrl-C stops it",
        )
        context.console.result({"url": url}, [url], notice=news, page=False)
        if not args.no_open:
            # Some browsers keep their starter waiting.
            threading.Thread(
                target=webbrowser.open, args=[f"{address}&ticket={page.ticket}"], daemon=True
            ).start()
        app.serve(service, listener)


def _listener(port: int | None) -> socket.socket:
    if port is None:
        with suppress(MachineError):
            return listeners.on_tcp(None, _USUAL_PORT)
    return listeners.on_tcp(None, port or 0)
