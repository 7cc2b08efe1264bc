"""The routes of namespaces. Those that projects have too use the same handlers."""

import io
import os
from typing import Annotated, Any, TypeAlias

from msgspec import Meta, Struct, field, structs

from snapstore import Conflict, Editor, InputError, Skipped, Tree
from snapstore_cli.output.documents import AtPath
from snapstore_cli.server import routes, schemas
from snapstore_cli.server.downloads import Download
from snapstore_cli.server.routes import BYTES, TAR, Call, Route
from snapstore_cli.server.schemas import Ref

_NAMESPACE = "/namespaces/{namespace}"
_LARGEST_EDIT = 16 << 20
_MOST_CHANGES = 10_000

Start: TypeAlias = Annotated[Ref, Meta(title="The tree to change; empty to begin with nothing")]
NewLabels: TypeAlias = Annotated[
    list[Annotated[str, Meta(pattern="^[^=]+=")]], Meta(description="KEY=VALUE, for the new log entry")
]
ExactPath: TypeAlias = Annotated[bytes, Meta(description="In place of a path that is not UTF-8")]


class NamespacesQuery(schemas.Paging):
    prefix: Annotated[str, Meta(description="Only the names that begin with this text")] = ""


class TreesQuery(schemas.Comparison, kw_only=True):
    new: Annotated[Ref, Meta(min_length=1)] = field(name="to")


class TreesDiffQuery(schemas.DiffQuery, kw_only=True):
    new: Annotated[Ref, Meta(min_length=1)] = field(name="to")


class WholeTarQuery(schemas.Request):
    ref: Ref = "@"


class ImportQuery(schemas.Request):
    exact: Annotated[bool, Meta(description="Keep .git, modes, mtimes and hard links too")] = False
    strip_components: schemas.Count = 0
    message: str = ""
    tag: Annotated[str, Meta(description="A tag to create; it must not name another tree")] = ""
    label: NewLabels = field(default_factory=list)


class NewFileQuery(schemas.Request, kw_only=True):
    ref: Start
    path: str = ""
    path_b64: ExactPath = b""
    executable: Annotated[bool | None, Meta(description="By default as it was")] = None
    message: str = ""
    label: NewLabels = field(default_factory=list)


class _Step(schemas.Request, tag_field="op"):
    path: str = ""
    path_b64: ExactPath = b""


class WriteFile(_Step, tag="write"):
    content: Annotated[str, Meta(description="Text, which is stored as UTF-8")] | None = None
    content_b64: Annotated[bytes, Meta(description="In place of content: any bytes")] | None = None
    executable: Annotated[bool | None, Meta(description="By default as it was")] = None


class MakeLink(_Step, tag="symlink", kw_only=True):
    target: str


class MakeFolder(_Step, tag="mkdir"):
    pass


class RemovePath(_Step, tag="remove"):
    pass


class MovePath(_Step, tag="move", kw_only=True):
    to: str


class CopyPath(_Step, tag="copy", kw_only=True):
    to: str


Step: TypeAlias = WriteFile | MakeLink | MakeFolder | RemovePath | MovePath | CopyPath


class Edit(schemas.Request):
    ref: Start
    changes: Annotated[list[Step], Meta(max_length=_MOST_CHANGES, description="They are made in this order")]
    message: str = ""
    labels: dict[str, str] = field(default_factory=dict)


class Merge(schemas.Request):
    base: Ref
    ours: Ref
    theirs: Ref
    markers: Annotated[bool, Meta(description="Give conflicting lines both versions, and not ours")] = False
    message: str = ""
    labels: dict[str, str] = field(default_factory=dict)


class Namespace(Struct):
    namespace: str


class StoredTree(Struct):
    id: str
    files: int
    bytes: int
    skipped: tuple[Skipped, ...]


class MergedTree(StoredTree):
    complete: bool
    conflicts: tuple[Conflict, ...]
    merged: list[AtPath]


def _stored(tree: Tree) -> StoredTree:
    return StoredTree(tree.id, tree.files, tree.bytes, tree.skipped)


def _path(given: Any) -> str:
    return os.fsdecode(given.path_b64) or str(given.path)


def _list_namespaces(call: Call) -> schemas.Page[Namespace]:
    names = (space.name for space in call.store.namespaces(call.query.prefix))
    return routes.page_of(map(Namespace, filter(call.access.reaches_namespace, names)), call.query)


def _delete_namespace(call: Call) -> Namespace:
    call.namespace.delete()
    return Namespace(call.namespace.name)


def _import_tar(call: Call) -> StoredTree:
    query, space, upload = call.query, call.namespace, io.BufferedReader(call.body)
    tree = space.import_tar(
        upload,
        exact=query.exact,
        strip_components=query.strip_components,
        message=query.message,
        tag=query.tag or None,
        labels=routes.labels_of(query),
    )
    return _stored(tree)


def _make(edit: Editor, step: Step) -> None:
    path = _path(step)
    match step:
        case WriteFile(content=str() as content, content_b64=None):
            edit.write(path, content, executable=step.executable)
        case WriteFile(content=None, content_b64=bytes() as data):
            edit.write(path, data, executable=step.executable)
        case WriteFile():
            raise InputError("usage", "a write needs one content", "give `content` or `content_b64`")
        case MakeLink():
            edit.symlink(path, step.target)
        case MakeFolder():
            edit.mkdir(path)
        case RemovePath():
            edit.remove(path)
        case MovePath():
            edit.move(path, step.to)
        case CopyPath():
            edit.copy(path, step.to)


def _edit_tree(call: Call) -> StoredTree:
    wanted = call.body
    with call.namespace.edit(wanted.ref or None, message=wanted.message, labels=wanted.labels) as edit:
        for index, step in enumerate(wanted.changes):
            try:
                _make(edit, step)
            except InputError as error:
                raise InputError(error.kind, f"changes[{index}]: {error.message}", *error.remedies) from None
    return _stored(edit.tree)


def _put_file(call: Call) -> StoredTree:
    query = call.query
    with call.namespace.edit(
        query.ref or None, message=query.message, labels=routes.labels_of(query)
    ) as edit:
        edit.write(_path(query), io.BufferedReader(call.body), executable=query.executable)
    return _stored(edit.tree)


def _merge_trees(call: Call) -> MergedTree:
    done = call.namespace.merge(**call.options)
    return MergedTree(
        **structs.asdict(_stored(done.tree)),
        complete=not done.conflicts,
        conflicts=done.conflicts,
        merged=list(map(AtPath, done.merged)),
    )


def _get_file(call: Call) -> Download:
    word, _, sub_path = call.query.ref.partition(":")
    tree, path = call.namespace.tree(word), "/".join(filter(None, (sub_path, _path(call.query))))
    return Download(tree.open(path), str(tree.stat(path).id))


def _get_tree_as_tar(call: Call) -> Download:
    tar = call.namespace.tree(call.query.ref).open_tar()
    return Download(tar, tar.fingerprint)


ROUTES = (
    Route("GET /namespaces", _list_namespaces, NamespacesQuery, is_for_all=True),
    Route(f"DELETE {_NAMESPACE}", _delete_namespace),
    Route(f"POST {_NAMESPACE}/import", _import_tar, ImportQuery, BYTES, status=201),
    Route(f"POST {_NAMESPACE}/edit", _edit_tree, body=Edit, status=201, largest_json=_LARGEST_EDIT),
    Route(f"POST {_NAMESPACE}/merge", _merge_trees, body=Merge, status=201),
    Route(f"GET {_NAMESPACE}/log", routes.list_log, schemas.LogQuery),
    Route(f"GET {_NAMESPACE}/show", routes.show_entry, schemas.ShowQuery),
    Route(f"GET {_NAMESPACE}/tags", routes.list_tags, schemas.Paging),
    Route(f"PUT {_NAMESPACE}/tags/{{tag}}", routes.set_tag, body=schemas.NewTag),
    Route(f"DELETE {_NAMESPACE}/tags/{{tag}}", routes.delete_tag),
    Route(f"POST {_NAMESPACE}/forget", routes.forget_history, body=schemas.ForgetEntries),
    Route(f"GET {_NAMESPACE}/tree", routes.list_folder_of_tree, schemas.TreeQuery),
    Route(f"GET {_NAMESPACE}/diff", routes.get_diff, TreesDiffQuery),
    Route(f"GET {_NAMESPACE}/patch", routes.get_patch, TreesQuery, media_type=BYTES),
    Route(f"GET {_NAMESPACE}/file", _get_file, schemas.FileQuery, media_type=BYTES),
    Route(f"PUT {_NAMESPACE}/file", _put_file, NewFileQuery, BYTES, status=201),
    Route(f"GET {_NAMESPACE}/tar", _get_tree_as_tar, WholeTarQuery, media_type=TAR),
)
