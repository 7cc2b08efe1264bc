"""The routes that make, list and revoke limited tokens. They need the server's own token."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from snapstore import InputError
from snapstore_cli.server import schemas
from snapstore_cli.server.routes import Call, Route, page_of
from snapstore_cli.server.tokens import Grant, history_of


class NewToken(schemas.Request):
    access: Literal["read", "write"]
    project: Annotated[str, Meta(description="The name of the one project that it reaches")] | None = None
    namespaces: Annotated[str, Meta(description="`alice` reaches `alice` and `alice/...`")] | None = None
    label: Annotated[str, Meta(max_length=200, description="A note for the list of tokens")] = ""


class Token(Struct):
    id: str
    access: Literal["read", "write"]
    project: str | None
    namespaces: str | None
    label: str
    created: datetime


class IssuedToken(Token):
    token: str


def _described(id: str, grant: Grant) -> Token:
    return Token(id, grant.access, grant.project, grant.namespaces, grant.label, grant.created)


def _create_token(call: Call) -> IssuedToken:
    wanted, history = call.body, None
    if (wanted.project is None) == (wanted.namespaces is None):
        message = "a token is limited to one project or to one prefix of namespaces"
        raise InputError("usage", message, "give either `project` or `namespaces`")
    if wanted.project is None:
        # Only to check the name.
        call.store.namespace(wanted.namespaces.removesuffix("/"))
    else:
        history = history_of(call.projects.get(wanted.project))
    grant = Grant(**call.options, created=datetime.now(UTC), history=history)
    id, token = call.tokens.create(grant)
    return IssuedToken(**structs.asdict(_described(id, grant)), token=token)


def _list_tokens(call: Call) -> schemas.Page[Token]:
    return page_of((_described(*each) for each in call.tokens.by_id().items()), call.query)


def _revoke_token(call: Call) -> Token:
    id = call.parameters["id"]
    return _described(id, call.tokens.revoke(id))


ROUTES = (
    Route("GET /tokens", _list_tokens, schemas.Paging),
    Route("POST /tokens", _create_token, body=NewToken, status=201),
    Route("DELETE /tokens/{id}", _revoke_token),
)
