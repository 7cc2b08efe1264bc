"""The page's own files, which hold nothing of the project and so need no token."""

import hmac
import secrets
from importlib.resources import files

from starlette.requests import Request
from starlette.responses import Response

_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Page:
    def __init__(self, token: str) -> None:
        self._token = token
        self.ticket: str | None = secrets.token_urlsafe(32)
        """Other users can read a browser's command line, so that holds this, which gives the token once."""
        static = files(__package__) / "static"
        self._files = {f"/{file.name}": file.read_bytes() for file in static.iterdir() if file.is_file()}

    def answer(self, request: Request) -> Response | None:
        """None for a request that is not for the page."""
        path = "/index.html" if request.url.path == "/" else request.url.path
        if request.method in ("GET", "HEAD") and path in self._files:
            return Response(
                self._files[path], headers=_HEADERS, media_type=_MEDIA_TYPES.get(path.rpartition(".")[2])
            )
        shown = request.headers.get("x-ticket", "")
        if path == "/token" and self.ticket and hmac.compare_digest(shown.encode(), self.ticket.encode()):
            self.ticket = None
            return Response(self._token, headers=_HEADERS, media_type="text/plain")
        return None
