"""The page's descriptions of runs and of log entries."""

from collections.abc import Iterator
from itertools import islice

from snapstore import ConflictError, InputError, LogEntry, Project, RunInfo, SnapstoreError
from snapstore_cli.output import checkpoints, documents, text
from snapstore_cli.output.documents import Document
from snapstore_cli.server import schemas
from snapstore_cli.server.routes import Call

_ENTRIES_AT_ONCE = 500
_MOST_REFS = 20


class Lengths(schemas.Request):
    runs: schemas.Count = 200
    entries: schemas.Count = 200


class Named(schemas.Request):
    run: str = ""
    entry: schemas.Count = 0
    version: str = ""
    """Only so that the page asks again when the run has changed."""


def get_overview(call: Call) -> Document:
    project, most = call.project, call.query
    runs = [run for run in project.runs(all=True) if run.state != "discarded"]
    entries = list(islice(_snapshots(project), most.entries + 1))
    with_work = (run for run in runs if run.pending or run.held_back or any(ref.pending for ref in run.refs))
    return {
        "folder": text.safe(str(project.folder)),
        "first_run": next((run.name for run in (*with_work, *runs[:1])), None),
        "runs": list(map(_run, runs[: most.runs])),
        "has_more_runs": len(runs) > most.runs,
        "entries": list(map(_entry, entries[: most.entries])),
        "has_more_entries": len(entries) > most.entries,
    }


def _snapshots(project: Project) -> Iterator[LogEntry]:
    before = None
    while entries := project.log(limit=_ENTRIES_AT_ONCE, before=before):
        yield from (entry for entry in entries if entry.kind == "snapshot")
        before = entries[-1].entry


def get_run(call: Call) -> Document:
    """A run that has been forgotten is an answer too, since the page goes on asking."""
    try:
        run = call.project.run(call.query.run)
        return {**_run(run.info()), "results": [result.index for result in run.results()]}
    except InputError as error:
        if error.kind != "unknown_run":
            raise
        return {"run": call.query.run, "label": text.safe(call.query.run), "state": "gone"}


def _run(run: RunInfo) -> Document:
    return {
        **documents.document(run),
        "label": text.safe(run.name),
        "command": text.safe(" ".join(run.command)),
        "commits": list(map(text.safe, run.commits)),
        "branches": list(map(text.safe, run.branches)),
        "refs": [
            {
                "name": text.safe(f"{ref.name} (in {ref.repository})" if ref.repository else ref.name),
                "ref": ref.name if ref.is_aside and not ref.repository else None,
                "subject": text.safe(ref.subject),
                "is_aside": ref.is_aside,
            }
            for ref in run.refs
            if ref.pending
        ][:_MOST_REFS],
        "heads": [ref.commit for ref in run.refs],
        "version": run.result and f"{run.base}..{run.result}",
    }


def _can_deliver(project: Project) -> bool:
    try:
        project.check_branch("review")
    except SnapstoreError as error:
        # A conflict is about that one name.
        return isinstance(error, ConflictError)
    return True


def list_commits(call: Call) -> Document:
    return {
        "can_deliver": _can_deliver(call.project),
        "commits": [
            {
                "id": commit.id,
                "subject": text.safe(commit.subject),
                "body": "\n".join(map(text.safe, commit.message.partition("\n\n")[2].splitlines())),
                "repository": text.safe(commit.repository),
            }
            for commit in call.project.run(call.query.run).commits()
        ],
    }


def get_entry(call: Call) -> Document:
    return _entry(call.project.show(f"@{call.query.entry}").entry)


def _entry(entry: LogEntry) -> Document:
    step = "Your edits" if entry.author == "user" else checkpoints.step(entry) or "Changes"
    return {
        "entry": entry.entry,
        "time": entry.time,
        "message": step if entry.author else text.safe(entry.message) or "Snapshot",
        "turn": entry.turn and f"{entry.turn.conversation} {entry.turn.id}",
        "prompt": text.safe(entry.turn.prompt) if entry.turn else "",
        "author": checkpoints.author(entry),
        "rewound": entry.rewound,
    }
