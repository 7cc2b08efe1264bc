"""The routes of projects and of the store. A handler calls the library, on a worker thread."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct, structs

from snapstore import (
    Applied,
    Collected,
    Diff,
    Entry,
    InputError,
    Inventory,
    LogEntry,
    Namespace,
    Project,
    Restored,
    Reverted,
    Run,
    RunInfo,
    SnapstoreError,
    Store,
    parse_duration,
)
from snapstore_cli.output import documents
from snapstore_cli.output.documents import Document
from snapstore_cli.server import schemas
from snapstore_cli.server.downloads import Download
from snapstore_cli.server.schemas import Page, PageMeta
from snapstore_cli.server.served_projects import ServedProjects
from snapstore_cli.server.tokens import Access, Tokens

T = TypeVar("T")

PREFIX = "/api/v1"
BYTES = "application/octet-stream"
TAR = "application/x-tar"

_PROJECT = "/projects/{project}"
_RUN = _PROJECT + "/runs/{run}"


class Call(NamedTuple):
    store: Store
    projects: ServedProjects
    tokens: Tokens
    access: Access
    parameters: dict[str, str]
    query: Any
    body: Any

    @property
    def project(self) -> Project:
        return self.projects.get(self.parameters["project"]).confined(git=self.access.is_owner)

    @property
    def namespace(self) -> Namespace:
        return self.store.namespace(self.parameters["namespace"])

    @property
    def history(self) -> Project | Namespace:
        return self.namespace if "namespace" in self.parameters else self.project

    @property
    def run(self) -> Run:
        return self.project.run(self.parameters["run"])

    @property
    def options(self) -> dict[str, Any]:
        """The fields of the body, which are named as the library's arguments are."""
        return structs.asdict(self.body)


class Route(NamedTuple):
    """The handler's name and return type are also the operation's in the OpenAPI file."""

    request_line: str
    handler: Callable[[Call], Struct | Document | Download | Iterable[bytes]]
    query: type[Struct] = schemas.Request
    body: type[Struct] | str | None = None
    status: int = 200
    media_type: str | None = None
    """For a handler that returns raw bytes."""
    is_for_all: bool = False
    """Whether a limited token may use it although it names no project or namespace."""
    largest_json: int = 1 << 20

    @property
    def name(self) -> str:
        own = self.handler.__name__.lstrip("_")
        return f"{own}_in_namespace" if "{namespace}" in self.path and "namespace" not in own else own

    @property
    def method(self) -> str:
        return self.request_line.split()[0]

    @property
    def path(self) -> str:
        return PREFIX + self.request_line.split()[1]


def page_of(items: Iterable[T], query: Any) -> Page[T]:
    end = query.cursor + query.limit
    taken = list(islice(items, query.cursor, end + 1))
    return Page(taken[: query.limit], PageMeta(end if len(taken) > query.limit else None))


def _inventory(call: Call) -> Inventory:
    served = {project.name for project in call.projects.by_name().values()}
    found = call.store.sandboxes()
    shown = (s for s in found.sandboxes if s.project is None or s.project in served)
    return Inventory(tuple(shown), found.failures)


def _list_sandboxes(call: Call) -> schemas.Sandboxes:
    found = _inventory(call)
    page = page_of(found.sandboxes, call.query)
    return schemas.Sandboxes(page.data, schemas.InventoryPageMeta(found.failures, page.meta.next_cursor))


def _get_sandbox(call: Call) -> schemas.OneSandbox:
    found = _inventory(call)
    return schemas.OneSandbox(found.find(call.parameters["id"]), schemas.InventoryMeta(found.failures))


def _list_projects(call: Call) -> Page[schemas.Project]:
    served = (each for each in call.projects.by_name().items() if call.access.reaches_project(*each))
    return page_of((schemas.Project(name, str(project.folder)) for name, project in served), call.query)


def _add_project(call: Call) -> schemas.Project:
    name = call.projects.add_for_client(call.body.folder)
    return schemas.Project(name, str(call.projects.get(name).folder))


def _collect_garbage(call: Call) -> Collected:
    return call.store.gc(**call.options)


def labels_of(query: Any) -> dict[str, str]:
    return dict(label.split("=", 1) for label in query.label)


def _take_snapshot(call: Call) -> schemas.Snapshot:
    taken = call.project.snapshot(**call.options)
    stored_bytes = taken.stored_bytes if call.access.is_owner else None
    return schemas.Snapshot(**{**structs.asdict(taken), "stored_bytes": stored_bytes})


def _take_checkpoint(call: Call) -> schemas.NotedEvent:
    project, options = call.project, call.options
    timeout = options.pop("timeout")
    checkpoint = project.checkpoint(
        **options, deadline=math.inf if timeout is None else time.time() + timeout
    )
    try:
        project.trim_checkpoints()
    except SnapstoreError as error:
        # A failure would tell the client that its event is lost.
        cause = f": {error.message}" if call.access.is_owner else ""
        return schemas.NotedEvent(checkpoint, [f"old checkpoints could not be deleted{cause}"])
    return schemas.NotedEvent(checkpoint, [])


def list_log(call: Call) -> Page[LogEntry]:
    """The cursor is an entry's number, so new entries do not shift the pages."""
    cursor, limit = call.query.cursor, call.query.limit
    entries = call.history.log(
        limit=limit + 1, before=cursor or None, labels=labels_of(call.query), paths=call.query.path
    )
    next_cursor = entries[limit - 1].entry if len(entries) > limit else None
    return Page(entries[:limit], PageMeta(next_cursor))


def show_entry(call: Call) -> schemas.ShownPage:
    query = call.query
    shown = call.history.show(query.ref or None, paths=query.path, renames=query.renames)
    page = _page_of_changes(shown.changes, query)
    return schemas.ShownPage(page.data, schemas.ShownMeta(**structs.asdict(page.meta), entry=shown.entry))


def list_tags(call: Call) -> Page[schemas.Tag]:
    return page_of((schemas.Tag(*tag) for tag in call.history.tags().items()), call.query)


def set_tag(call: Call) -> schemas.Tag:
    name = call.parameters["tag"]
    return schemas.Tag(name, call.history.tag(name, **call.options))


def delete_tag(call: Call) -> schemas.Tag:
    name = call.parameters["tag"]
    return schemas.Tag(name, call.history.delete_tag(name))


def _revert_entry(call: Call) -> Reverted:
    return call.project.revert(**call.options)


def _rewind_turns(call: Call) -> Reverted:
    call.projects.report_gaps(call.project)
    return call.project.rewind(**call.options)


def _undo_last(call: Call) -> Applied:
    return call.project.undo_last(**call.options)


def forget_history(call: Call) -> schemas.Forgotten:
    options = call.options
    if options["max_size"] is not None and not call.access.is_owner:
        message = "a limited token cannot forget by `max_size`, since sizes depend on what others store"
        raise InputError("forbidden", message, "use `keep_last` or `older_than`")
    runs = [call.project.run(name).name for name in options.pop("runs", ())]
    if (age := options["older_than"]) is not None:
        options["older_than"] = parse_duration(age, needs_unit=True)
    gone = call.history.forget(runs, **options)
    return schemas.Forgotten(gone.entries, gone.runs, gone.released_bytes if call.access.is_owner else None)


def list_folder_of_tree(call: Call) -> Page[Entry]:
    return page_of(call.history.ls(call.query.ref, recursive=call.query.recursive), call.query)


def _get_file(call: Call) -> Iterator[bytes]:
    path = os.fsdecode(call.query.path_b64) or call.query.path
    word, _, sub_path = call.query.ref.partition(":")
    return call.project.cat(f"{word}:{'/'.join(filter(None, (sub_path, path)))}")


def _compare(call: Call) -> Diff:
    query = call.query
    return call.history.diff(query.old, query.new or None, paths=query.path, renames=query.renames)


def _page_of_changes(diff: Diff, query: Any) -> schemas.DiffPage:
    page = page_of(diff, query)
    changes = [documents.change(change, 3 if query.hunks else None) for change in page.data]
    meta = schemas.DiffMeta(diff.old_id, diff.new_id, diff.skipped, page.meta.next_cursor)
    return schemas.DiffPage(changes, meta)


def get_diff(call: Call) -> schemas.DiffPage:
    return _page_of_changes(_compare(call), call.query)


def get_patch(call: Call) -> Iterator[bytes]:
    return _compare(call).patch()


def _tar_of(call: Call, ref: str) -> Iterable[bytes]:
    export = call.project.export(ref, since=call.query.since or None)
    if export.deleted and not call.query.skip_deletions:
        hint = "get the deleted paths from the diff route, and pass `skip_deletions=true`"
        raise InputError("usage", f"a tar cannot show the deletion of {export.deleted[0]}", hint)
    return export


def _get_tree_as_tar(call: Call) -> Iterable[bytes]:
    return _tar_of(call, call.query.ref)


def _list_runs(call: Call) -> Page[RunInfo]:
    wanted = labels_of(call.query).items()
    runs = (run for run in call.project.runs(all=call.query.all) if wanted <= run.labels.items())
    return page_of(runs, call.query)


def _start_run(call: Call) -> schemas.StartedRun:
    run = call.project.copy_in(**call.options, workspace=False)
    assert run.copied_in is not None
    return schemas.StartedRun(**structs.asdict(run.copied_in), run=run.name)


def _get_run(call: Call) -> RunInfo:
    return call.run.info()


def _discard_run(call: Call) -> RunInfo:
    call.run.discard()
    return _get_run(call)


def _release_run(call: Call) -> RunInfo:
    call.run.release(force=call.body.force)
    return _get_run(call)


def _get_base_as_tar(call: Call) -> Iterable[bytes]:
    return _tar_of(call, call.run.base)


def _upload_result(call: Call) -> schemas.Staged:
    run, tar = call.run, call.body
    copied = run.copy_out(tar=tar, **structs.asdict(call.query))
    return schemas.Staged(**structs.asdict(copied), run=run.name, pending=run.info().pending)


def _apply_run(call: Call) -> Applied:
    return call.run.apply(**call.options)


def _undo_run(call: Call) -> Applied:
    return call.run.undo(**call.options)


def _restore_project(call: Call) -> Restored:
    return call.project.restore(**call.options)


ROUTES = (
    Route("GET /sandboxes", _list_sandboxes, schemas.Paging),
    Route("GET /sandboxes/{id}", _get_sandbox),
    Route("GET /projects", _list_projects, schemas.Paging, is_for_all=True),
    Route("POST /projects", _add_project, body=schemas.NewProject, status=201),
    Route("POST /gc", _collect_garbage, body=schemas.Collect),
    Route(f"POST {_PROJECT}/snapshots", _take_snapshot, body=schemas.NewSnapshot, status=201),
    Route(f"POST {_PROJECT}/checkpoints", _take_checkpoint, body=schemas.NewCheckpoint),
    Route(f"GET {_PROJECT}/log", list_log, schemas.LogQuery),
    Route(f"GET {_PROJECT}/show", show_entry, schemas.ShowQuery),
    Route(f"GET {_PROJECT}/tags", list_tags, schemas.Paging),
    Route(f"PUT {_PROJECT}/tags/{{tag}}", set_tag, body=schemas.NewTag),
    Route(f"DELETE {_PROJECT}/tags/{{tag}}", delete_tag),
    Route(f"POST {_PROJECT}/revert", _revert_entry, body=schemas.Revert),
    Route(f"POST {_PROJECT}/rewind", _rewind_turns, body=schemas.Rewind),
    Route(f"POST {_PROJECT}/undo", _undo_last, body=schemas.UndoLast),
    Route(f"POST {_PROJECT}/forget", forget_history, body=schemas.Forget),
    Route(f"GET {_PROJECT}/tree", list_folder_of_tree, schemas.TreeQuery),
    Route(f"GET {_PROJECT}/file", _get_file, schemas.FileQuery, media_type=BYTES),
    Route(f"GET {_PROJECT}/diff", get_diff, schemas.DiffQuery),
    Route(f"GET {_PROJECT}/patch", get_patch, schemas.Comparison, media_type=BYTES),
    Route(f"GET {_PROJECT}/tar", _get_tree_as_tar, schemas.TarQuery, media_type=TAR),
    Route(f"POST {_PROJECT}/restore", _restore_project, body=schemas.Restore),
    Route(f"GET {_PROJECT}/runs", _list_runs, schemas.RunsQuery),
    Route(f"POST {_PROJECT}/runs", _start_run, body=schemas.NewRun, status=201),
    Route(f"GET {_RUN}", _get_run),
    Route(f"GET {_RUN}/base", _get_base_as_tar, schemas.BaseQuery, media_type=TAR),
    Route(f"PUT {_RUN}/result", _upload_result, schemas.ResultQuery, BYTES),
    Route(f"POST {_RUN}/apply", _apply_run, body=schemas.Apply),
    Route(f"POST {_RUN}/undo", _undo_run, body=schemas.Undo),
    Route(f"POST {_RUN}/release", _release_run, body=schemas.Release),
    Route(f"POST {_RUN}/discard", _discard_run),
)
