"""The routes of a run's review comments."""

import os
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct

from snapstore import Comment, CommentPrompt, Comments
from snapstore_cli.server import schemas
from snapstore_cli.server.routes import Call, Route

_RUN = "/projects/{project}/runs/{run}"

Id: TypeAlias = Annotated[
    str, Meta(description="Up to 64 letters, digits, - and _. It makes a retry harmless")
]
Result: TypeAlias = Annotated[str, Meta(description="The id of one of the run's results")]
Base: TypeAlias = Annotated[str, Meta(description="The id of the tree on the old side of the diff")]


class CommentsQuery(schemas.Request):
    result: Result = ""
    base: Base = ""


class _Remark(schemas.Request, kw_only=True):
    text: str
    path: str | None = None
    path_b64: Annotated[bytes, Meta(description="In place of a path that is not UTF-8")] = b""
    side: Literal["new", "old"] = "new"


class NewComment(_Remark, kw_only=True):
    result: Result
    base: Base | None = None
    line: schemas.Count | None = None
    id: Id | None = None


class ImportedComment(_Remark, kw_only=True):
    id: Id
    line: schemas.Count
    quote: Annotated[str, Meta(description="The text of its line")]


class CommentEdit(schemas.Request):
    text: str | None = None
    resolved: bool | None = None
    resend: bool = False
    expect: Annotated[schemas.Count, Meta(description="The revision that it must still have")] | None = None


class SentComments(schemas.Request):
    revisions: Annotated[dict[str, int], Meta(description="As they came with the prompt")]


class MarkedComments(Struct):
    marked: tuple[str, ...]


def _with_path(call: Call) -> dict[str, Any]:
    options = call.options
    return options | {"path": os.fsdecode(exact)} if (exact := options.pop("path_b64")) else options


def _list_comments(call: Call) -> Comments:
    return call.run.comments(result=call.query.result or None, base=call.query.base or None)


def _add_comment(call: Call) -> Comment:
    return call.run.add_comment(**_with_path(call))


def _import_comment(call: Call) -> Comment:
    return call.run.import_comment(**_with_path(call))


def _edit_comment(call: Call) -> Comment:
    return call.run.edit_comment(call.parameters["id"], **call.options)


def _delete_comment(call: Call) -> Comment:
    return call.run.delete_comment(call.parameters["id"])


def _get_comment_prompt(call: Call) -> CommentPrompt:
    return call.run.comment_prompt()


def _mark_comments_sent(call: Call) -> MarkedComments:
    return MarkedComments(call.run.mark_comments_sent(call.body.revisions))


ROUTES = (
    Route(f"GET {_RUN}/comments", _list_comments, CommentsQuery),
    Route(f"POST {_RUN}/comments", _add_comment, body=NewComment, status=201),
    Route(f"PATCH {_RUN}/comments/{{id}}", _edit_comment, body=CommentEdit),
    Route(f"DELETE {_RUN}/comments/{{id}}", _delete_comment),
    Route(f"POST {_RUN}/comment-imports", _import_comment, body=ImportedComment, status=201),
    Route(f"GET {_RUN}/comment-prompt", _get_comment_prompt),
    Route(f"POST {_RUN}/comment-prompt/sent", _mark_comments_sent, body=SentComments),
)
