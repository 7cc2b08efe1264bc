"""Between HTTP and the routes: who may ask, how a request is read, and how an answer or an error is sent."""

import asyncio
import hmac
import io
import logging
import signal
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import msgspec
import uvicorn
from starlette import routing
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from snapstore import ConflictError, DamageError, InputError, SnapstoreError, Store
from snapstore_cli.output import documents, text
from snapstore_cli.server import comment_routes, downloads, openapi, schemas
from snapstore_cli.server.review import routes as review_routes
from snapstore_cli.server.review.page import Page
from snapstore_cli.server.routes import PREFIX, ROUTES, Call, Route
from snapstore_cli.server.served_projects import ServedProjects
from snapstore_cli.server.tokens import Access, Tokens

_IDLE_SECONDS = 60
_SHUTDOWN_SECONDS = 10
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "X-Content-Type-Options": "nosniff",
}
_STATUS_KINDS = {
    401: ("unauthorized",),
    403: ("wrong_host", "wrong_origin", "folder_not_allowed", "forbidden"),
    404: (
        "unknown_project",
        "unknown_run",
        "unknown_ref",
        "unknown_path",
        "unknown_sandbox",
        "unknown_route",
        "unknown_token",
        "unknown_comment",
    ),
    405: ("wrong_method",),
    409: (
        *("ambiguous_sandbox", "run_exists", "tag_exists", "running", "released", "interrupted"),
        *("nothing_staged", "nothing_to_undo", "empty_result", "missing_folder", "unstable"),
        *("two_folders", "unsupported_file_system", "in_the_way", "comment_exists"),
    ),
    412: ("etag_changed",),
    413: ("too_large",),
    416: ("bad_range",),
    502: ("provider_down",),
    507: ("disk_full",),
}
_STATUS_BY_KIND = {kind: status for status, kinds in _STATUS_KINDS.items() for kind in kinds}


class Service(NamedTuple):
    store: Store
    projects: ServedProjects
    token: str
    host_names: frozenset[str]
    largest_upload: int
    page: Page | None = None


def serve(service: Service, listener: socket.socket, tls: ssl.SSLContext | None = None) -> None:
    config = uvicorn.Config(
        _guarded(application(service), service),
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_level="warning",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    config.load()
    config.ssl = tls
    # Once it has shut down, uvicorn raises the signal again. That is the usual end, and no failure.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def _guarded(inside: ASGIApp, service: Service) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        request, answer = Request(scope), None
        try:
            if (answer := _answer_at_the_door(request, service)) is None:
                request.state.access = _access(request, service)
                scope["path"] = _path_to_route(scope["raw_path"])
        except InputError as refusal:
            answer = _failure(refusal)
        except SnapstoreError as error:
            answer = _failure(_without_details(error))
        await (answer or inside)(scope, receive, send)

    return guard


def _path_to_route(raw: bytes) -> str:
    """A `%2F` is part of a name, so it stays encoded until the route has been found."""
    return "/".join(unquote(part).replace("%", "%25").replace("/", "%2F") for part in raw.split(b"/"))


def _answer_at_the_door(request: Request, service: Service) -> Response | None:
    """None leaves it to the token."""
    host = None
    with suppress(ValueError):
        named = request.headers.get("host", "")
        host = None if set(named) & set("@/?#") else urlsplit(f"//{named}").hostname
    # A web page can point a name of its own at this machine, and would then be of the same origin.
    if host not in service.host_names:
        message = "the Host is not one of this server's names"
        raise InputError("wrong_host", message, "use a name that it was started with")
    if service.page is not None:
        if request.headers.get("origin", f"http://{named}") != f"http://{named}":
            raise InputError("wrong_origin", "the request comes from another site", "use the page itself")
        return service.page.answer(request)
    return None


def _access(request: Request, service: Service) -> Access:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        if hmac.compare_digest(token.strip().encode(), service.token.encode()):
            return Access(None)
        if service.page is None and (grant := Tokens(service.store).grant_of(token.strip())):
            return Access(grant)
    hint = "send `Authorization: Bearer TOKEN`"
    raise InputError("unauthorized", "the bearer token is missing or wrong", hint)


def application(service: Service) -> Starlette:
    async def specification(_: Request) -> Response:
        return Response(openapi.text(), headers=_HEADERS, media_type="application/json")

    async def unrouted(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        kind = "wrong_method" if error.status_code == 405 else "unknown_route"
        hint = f"GET {PREFIX}/openapi.json lists them"
        response = _failure(InputError(kind, "there is no such route", hint))
        response.headers.update(error.headers or {})
        return response

    routes = [routing.Route(f"{PREFIX}/openapi.json", specification)]
    offered = (*ROUTES, *comment_routes.ROUTES, *review_routes.ROUTES) if service.page else openapi.ROUTES
    for path in dict.fromkeys(route.path for route in offered):
        by_method = {route.method: route for route in offered if route.path == path}
        routes.append(routing.Route(path, _endpoint(by_method, service), methods=list(by_method)))
    app = Starlette(routes=routes, exception_handlers={HTTPException: unrouted})
    app.router.redirect_slashes = False
    return app


def _endpoint(by_method: dict[str, Route], service: Service) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        route = by_method["GET" if request.method == "HEAD" else request.method]
        access, named = request.state.access, {key: unquote(v) for key, v in request.path_params.items()}
        try:
            _check_access(access, route, named, service.projects)
            query = _query(request, route)
            body = _Body(
                request, service.largest_upload if isinstance(route.body, str) else route.largest_json
            )
            call = partial(Call, service.store, service.projects, Tokens(service.store), access, named, query)
            return await run_in_threadpool(_answer, request, route, call, body)
        except SnapstoreError as error:
            is_private = isinstance(error, DamageError) and not access.is_owner
            return _failure(_without_details(error) if is_private else error, for_people=bool(service.page))

    return endpoint


def _check_access(access: Access, route: Route, named: dict[str, str], projects: ServedProjects) -> None:
    """It comes first, and its refusal is the same whether or not the thing exists."""
    if access.is_owner:
        return
    if "namespace" in named:
        is_reached = access.reaches_namespace(named["namespace"])
    elif "project" in named:
        is_reached = access.reaches_project(named["project"], projects.by_name().get(named["project"]))
    else:
        is_reached = route.is_for_all
    if not is_reached:
        hint = f"GET {PREFIX}/projects and {PREFIX}/namespaces list what it reaches"
        raise InputError("forbidden", "the token does not reach this", hint)
    if route.method != "GET" and not access.may_write:
        raise InputError("forbidden", "the token is only for reading", "use one with the access `write`")


def _without_details(error: SnapstoreError) -> SnapstoreError:
    """What is wrong with the store may name the content of others, so only the server's owner is told."""
    logging.getLogger("uvicorn.error").error("%s", text.safe(error.message))
    return SnapstoreError(error.kind, "the server cannot read its store", "tell whoever runs the server")


def _invalid(part: str, error: Exception) -> InputError:
    return InputError("usage", f"the {part} is not valid: {error}", f"GET {PREFIX}/openapi.json describes it")


def _query(request: Request, route: Route) -> object:
    lists = {f.encode_name for f in msgspec.structs.fields(route.query) if f.default_factory is list}
    given: dict[str, object] = {}
    for name in request.query_params:
        values = request.query_params.getlist(name)
        given[name] = values if name in lists or len(values) > 1 else values[0]
    try:
        return msgspec.convert(given, route.query, strict=False)
    except msgspec.ValidationError as error:
        raise _invalid("query", error) from None


class _Body(io.RawIOBase):
    """The request's body, for a worker thread to read."""

    def __init__(self, request: Request, limit: int) -> None:
        self._pieces = request.stream()
        self._loop = asyncio.get_running_loop()
        self._limit = limit
        self._received = 0
        self._pending = memoryview(b"")
        self._check(int(request.headers.get("content-length", 0)))

    def _check(self, size: int) -> None:
        if size > self._limit:
            message = f"the body is larger than the limit of {self._limit:,} bytes"
            raise InputError(
                "too_large", message, "the limit for a tar or a file is set when the server starts"
            )

    async def _next_piece(self) -> bytes:
        try:
            return await asyncio.wait_for(anext(self._pieces, b""), _IDLE_SECONDS)
        except (ClientDisconnect, TimeoutError):
            raise InputError("usage", "the body did not arrive in full", "send it again") from None

    def readable(self) -> bool:
        return True

    def _receive(self) -> bytes:
        piece = asyncio.run_coroutine_threadsafe(self._next_piece(), self._loop).result()
        self._received += len(piece)
        self._check(self._received)
        return piece

    def readinto(self, buffer: Any) -> int:
        if not self._pending:
            self._pending = memoryview(self._receive())
        size = min(len(self._pending), len(buffer))
        buffer[:size], self._pending = self._pending[:size], self._pending[size:]
        return size


def _answer(request: Request, route: Route, call: Callable[[object], Call], stream: _Body) -> Response:
    body: object = stream
    if isinstance(route.body, type):
        try:
            body = msgspec.json.decode(stream.readall() or b"{}", type=route.body)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise _invalid("body", error) from None
    answer = route.handler(call(body))
    if isinstance(answer, dict | msgspec.Struct):
        return _json(answer, route.status)
    headers = {**_HEADERS, "Content-Disposition": "attachment"}
    if isinstance(answer, downloads.Download):
        return _download(request, answer, headers, route.media_type)
    return StreamingResponse(_begun(answer), headers=headers, media_type=route.media_type)


def _download(
    request: Request, download: downloads.Download, usual: dict[str, str], media_type: str | None
) -> Response:
    status, part, own = downloads.choose(download, request.headers, is_head=request.method == "HEAD")
    if refusal := downloads.REFUSALS.get(status):
        response = _failure(InputError(*refusal))
        response.headers.update(own)
        return response
    pieces = _begun(downloads.pieces(download, part))
    return StreamingResponse(pieces, status, {**usual, **own}, media_type)


def _begun(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """An early failure still gets its status. A later one cuts the connection, which every client notices."""
    remaining = iter(pieces)
    return chain([next(remaining, b"")], remaining)


def _json(document: object, status: int) -> Response:
    return Response(documents.encode(document), status, _HEADERS, "application/json")


def _failure(error: SnapstoreError, *, for_people: bool = False) -> Response:
    document = documents.failure(error, error.command_hint if for_people else error.hint)
    if isinstance(error, ConflictError):
        return _json(schemas.Conflicted(document.error, error.conflicts), 409)
    response = _json(document, _STATUS_BY_KIND.get(error.kind, 400 if isinstance(error, InputError) else 500))
    if error.kind == "unauthorized":
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
