"""Every route, and what it does. Handlers are plain calls on the library, each on a worker thread."""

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
    Forgotten,
    InputError,
    Inventory,
    LogEntry,
    Project,
    Restored,
    Reverted,
    Run,
    RunInfo,
    Snapshot,
    SnapstoreError,
    Store,
    parse_duration,
)
from snapstore_cli.output import documents
from snapstore_cli.output.documents import Document
from snapstore_cli.server import schemas
from snapstore_cli.server.schemas import Page, PageMeta
from snapstore_cli.server.served_projects import ServedProjects

T = TypeVar("T")

PREFIX = "/api/v1"
BYTES = "application/octet-stream"
TAR = "application/x-tar"

_PROJECT = "/projects/{project}"
_RUN = _PROJECT + "/runs/{run}"


class Call(NamedTuple):
    store: Store
    projects: ServedProjects
    parameters: dict[str, str]
    query: Any
    body: Any

    @property
    def project(self) -> Project:
        return self.projects.get(self.parameters["project"])

    @property
    def run(self) -> Run:
        return self.project.run(self.parameters["run"])

    @property
    def options(self) -> dict[str, Any]:
        """The fields of the body, which are named as the library's arguments are."""
        return structs.asdict(self.body)

    def stored(self, ref: str) -> str:
        """The same tree, spelled so that it cannot be taken for a path of this machine.

        Ids resolve store-wide, so one is accepted only if this project has recorded it.
        """
        project = self.project
        word, _, sub_path = ref.partition(":")
        id = project.resolve(word)
        if id.startswith(word.lower()) and not self._knows(id):
            raise InputError("unknown_ref", f"this project has no tree {word}", "its log lists those it has")
        return f"{id}:{sub_path}" if sub_path else id

    def _knows(self, id: str) -> bool:
        project = self.project
        if id in project.tags().values() or any(entry.id == id for entry in project.log()):
            return True
        return any(id in (run.start, run.base, run.result) for run in project.runs(all=True))


class Route(NamedTuple):
    """The handler's name and return type are also the operation's in the OpenAPI file."""

    request_line: str
    handler: Callable[[Call], Struct | Document | Iterable[bytes]]
    query: type[Struct] = schemas.Request
    body: type[Struct] | str | None = None
    status: int = 200
    media_type: str | None = None
    """For a handler that returns raw bytes."""

    @property
    def method(self) -> str:
        return self.request_line.split()[0]

    @property
    def path(self) -> str:
        return PREFIX + self.request_line.split()[1]


def _page(items: Iterable[T], query: Any) -> Page[T]:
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
    page = _page(found.sandboxes, call.query)
    return schemas.Sandboxes(page.data, schemas.InventoryPageMeta(found.failures, page.meta.next_cursor))


def _get_sandbox(call: Call) -> schemas.OneSandbox:
    found = _inventory(call)
    return schemas.OneSandbox(found.find(call.parameters["id"]), schemas.InventoryMeta(found.failures))


def _list_projects(call: Call) -> Page[schemas.Project]:
    served = call.projects.by_name().items()
    return _page((schemas.Project(name, str(project.folder)) for name, project in served), call.query)


def _add_project(call: Call) -> schemas.Project:
    name = call.projects.add_for_client(call.body.folder)
    return schemas.Project(name, str(call.projects.get(name).folder))


def _collect_garbage(call: Call) -> Collected:
    return call.store.gc(**call.options)


def _labels(query: Any) -> dict[str, str]:
    return dict(label.split("=", 1) for label in query.label)


def _take_snapshot(call: Call) -> Snapshot:
    return call.project.snapshot(**call.options)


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
        return schemas.NotedEvent(checkpoint, [f"old checkpoints could not be deleted: {error.message}"])
    return schemas.NotedEvent(checkpoint, [])


def _list_log(call: Call) -> Page[LogEntry]:
    """The cursor is an entry's number, so new entries do not shift the pages."""
    cursor, limit = call.query.cursor, call.query.limit
    entries = call.project.log(
        limit=limit + 1, before=cursor or None, labels=_labels(call.query), paths=call.query.path
    )
    next_cursor = entries[limit - 1].entry if len(entries) > limit else None
    return Page(entries[:limit], PageMeta(next_cursor))


def _show_entry(call: Call) -> schemas.ShownPage:
    query = call.query
    shown = call.project.show(query.ref or None, paths=query.path, renames=query.renames)
    page = _page_of_changes(shown.changes, query)
    return schemas.ShownPage(page.data, schemas.ShownMeta(**structs.asdict(page.meta), entry=shown.entry))


def _list_tags(call: Call) -> Page[schemas.Tag]:
    return _page((schemas.Tag(*tag) for tag in call.project.tags().items()), call.query)


def _set_tag(call: Call) -> schemas.Tag:
    name = call.parameters["tag"]
    return schemas.Tag(name, call.project.tag(name, call.stored(call.body.ref), force=call.body.force))


def _delete_tag(call: Call) -> schemas.Tag:
    name = call.parameters["tag"]
    return schemas.Tag(name, call.project.delete_tag(name))


def _revert_entry(call: Call) -> Reverted:
    return call.project.revert(**call.options)


def _rewind_turns(call: Call) -> Reverted:
    call.projects.report_gaps(call.project)
    return call.project.rewind(**call.options)


def _undo_last(call: Call) -> Applied:
    return call.project.undo_last(**call.options)


def _forget_history(call: Call) -> Forgotten:
    options = call.options
    runs = [call.project.run(name).name for name in options.pop("runs")]
    age = options.pop("older_than")
    return call.project.forget(runs, older_than=None if age is None else parse_duration(age), **options)


def _list_folder_of_tree(call: Call) -> Page[Entry]:
    return _page(call.project.ls(call.stored(call.query.ref)), call.query)


def _get_file(call: Call) -> Iterator[bytes]:
    path = os.fsdecode(call.query.path_b64) or call.query.path
    id, _, sub_path = call.stored(call.query.ref).partition(":")
    # Only a run's own name leads to the ignored files that were stored with its result.
    word = call.query.ref.partition(":")[0]
    if "@" in word[1:]:
        id = word
    elif not id.startswith(word) and (word, id) in ((r.name, r.result) for r in call.project.runs(all=True)):
        id = f"{word}@result"
    return call.project.cat(f"{id}:{'/'.join(filter(None, (sub_path, path)))}")


def _compare(call: Call) -> Diff:
    query = call.query
    new = call.stored(query.new) if query.new else None
    return call.project.diff(call.stored(query.old), new, paths=query.path, renames=query.renames)


def _page_of_changes(diff: Diff, query: Any) -> schemas.DiffPage:
    page = _page(diff, query)
    changes = [documents.change(change, 3 if query.hunks else None) for change in page.data]
    meta = schemas.DiffMeta(diff.old_id, diff.new_id, diff.skipped, page.meta.next_cursor)
    return schemas.DiffPage(changes, meta)


def _get_diff(call: Call) -> schemas.DiffPage:
    return _page_of_changes(_compare(call), call.query)


def _get_patch(call: Call) -> Iterator[bytes]:
    return _compare(call).patch()


def _tar_of(call: Call, ref: str) -> Iterable[bytes]:
    export = call.project.export(ref, since=call.stored(call.query.since) if call.query.since else None)
    if export.deleted and not call.query.skip_deletions:
        hint = "get the deleted paths from the diff route, and pass `skip_deletions=true`"
        raise InputError("usage", f"a tar cannot show the deletion of {export.deleted[0]}", hint)
    return export


def _get_tree_as_tar(call: Call) -> Iterable[bytes]:
    return _tar_of(call, call.stored(call.query.ref))


def _list_runs(call: Call) -> Page[RunInfo]:
    wanted = _labels(call.query).items()
    runs = (run for run in call.project.runs(all=call.query.all) if wanted <= run.labels.items())
    return _page(runs, call.query)


def _start_run(call: Call) -> schemas.StartedRun:
    options = call.options
    if options["source"] is not None and not call.project.is_revision(options["source"]):
        options["source"] = call.stored(options["source"])
    run = call.project.copy_in(**options, workspace=False)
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
    options = call.options
    return call.project.restore(call.stored(options.pop("ref")), **options)


ROUTES = (
    Route("GET /sandboxes", _list_sandboxes, schemas.Paging),
    Route("GET /sandboxes/{id}", _get_sandbox),
    Route("GET /projects", _list_projects, schemas.Paging),
    Route("POST /projects", _add_project, body=schemas.NewProject, status=201),
    Route("POST /gc", _collect_garbage, body=schemas.Collect),
    Route(f"POST {_PROJECT}/snapshots", _take_snapshot, body=schemas.NewSnapshot, status=201),
    Route(f"POST {_PROJECT}/checkpoints", _take_checkpoint, body=schemas.NewCheckpoint),
    Route(f"GET {_PROJECT}/log", _list_log, schemas.LogQuery),
    Route(f"GET {_PROJECT}/show", _show_entry, schemas.ShowQuery),
    Route(f"GET {_PROJECT}/tags", _list_tags, schemas.Paging),
    Route(f"PUT {_PROJECT}/tags/{{tag}}", _set_tag, body=schemas.NewTag),
    Route(f"DELETE {_PROJECT}/tags/{{tag}}", _delete_tag),
    Route(f"POST {_PROJECT}/revert", _revert_entry, body=schemas.Revert),
    Route(f"POST {_PROJECT}/rewind", _rewind_turns, body=schemas.Rewind),
    Route(f"POST {_PROJECT}/undo", _undo_last, body=schemas.UndoLast),
    Route(f"POST {_PROJECT}/forget", _forget_history, body=schemas.Forget),
    Route(f"GET {_PROJECT}/tree", _list_folder_of_tree, schemas.TreeQuery),
    Route(f"GET {_PROJECT}/file", _get_file, schemas.FileQuery, media_type=BYTES),
    Route(f"GET {_PROJECT}/diff", _get_diff, schemas.DiffQuery),
    Route(f"GET {_PROJECT}/patch", _get_patch, schemas.Comparison, media_type=BYTES),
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
