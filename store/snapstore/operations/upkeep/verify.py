"""`verify`: checks the store, and names the history that damage affects."""

import os
from contextlib import nullcontext, suppress
from itertools import islice
from typing import TypeAlias

from snapstore.errors import DamageError, os_errors
from snapstore.folder.scan import cache_records
from snapstore.folder.scan.stat_cache import CacheHeader
from snapstore.history import migration, projects, roots, runs
from snapstore.history.comments import CommentRecord
from snapstore.history.family import Result
from snapstore.history.housekeeping import Housekeeping
from snapstore.history.journals import Journal
from snapstore.history.log import LogRecord
from snapstore.history.projects import ProjectRef
from snapstore.history.queues import QueueRecord, TaskRecord
from snapstore.history.run_history import RunHistory
from snapstore.history.runs import Layer, RunRecord
from snapstore.history.tags import TagRecord
from snapstore.history.trust import TrustRecord
from snapstore.history.upgrade import upgrade
from snapstore.history.writes import Write
from snapstore.objects import database_trial, keys, lost_history, rebuild, record_upkeep, reserve
from snapstore.objects.gc import delete_keys
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.paths import printable
from snapstore.objects.reachable import Root
from snapstore.objects.record_upkeep import Comparison
from snapstore.objects.transaction import Transaction, decode_record
from snapstore.objects.verify import Inspection, cause_of
from snapstore.results.upkeep import Affected, Verified
from snapstore.session import Session
from snapstore.work import Monitor
from snapstore.workspace import layers
from snapstore.workspace.pool import IdleWorkspace
from snapstore.workspace.run_home import RunHome

_Roots: TypeAlias = dict[ProjectRef, list[Root]]

_MOST_PATHS_NAMED = 1000
_MOST_RECORDS_NAMED = 20
_HOLDING_CONTENT: dict[bytes, tuple[type, str]] = {
    keys.LOG: (LogRecord, "log entry"),
    keys.TAG: (TagRecord, "a tag"),
    keys.RUN: (RunRecord, "a run"),
    keys.RESULT: (Result, "a result"),
    keys.WRITE: (Write, "a write"),
    keys.COMMENT: (CommentRecord, "a comment"),
    keys.JOURNAL: (Journal, "an unfinished write"),
    **{prefix: (old, "a run of an earlier format") for prefix, old in migration.OLD_RECORDS.items()},
}
_RECORDS: dict[bytes, tuple[type, str]] = {
    **_HOLDING_CONTENT,
    keys.IDLE_WORKSPACE: (IdleWorkspace, "an idle workspace"),
    keys.CACHED_ROOT: (CacheHeader, "a stat cache"),
    keys.QUEUE: (QueueRecord, "a queue of tasks"),
    keys.TASK: (TaskRecord, "a task"),
    keys.TRUST: (TrustRecord, "what was trusted"),
    keys.HOUSEKEEPING: (Housekeeping, "the last gc"),
}


def verify(session: Session, monitor: Monitor) -> Verified:
    objects = session.objects
    with os_errors():
        objects.database.check_structure()
        database_trial.check(objects.layout)
    with session.working(*monitor) as work:
        problems = _record_problems(objects, record_upkeep.check(objects))
        # Roots are read first, so all that they refer to was stored before the inspection began.
        with objects.database.reading() as transaction:
            problems += _cache_problems(transaction)
            all_roots = {}
            with suppress(DamageError) if problems else nullcontext():
                problems += _unlisted_history(transaction)
                all_roots = _listed_roots(transaction)
                problems += _home_problems(objects, transaction, repair=False)
        problems += (_layer_problem(objects, layer) for layer in layers.changed(objects, work))
        inspection = Inspection(objects, work, for_repair=False)
        is_lacking = lost_history.is_marked(objects.layout)
        return _result(inspection, all_roots, problems, repaired=False, may_lack_history=is_lacking)


def repair(session: Session, monitor: Monitor) -> Verified:
    objects, layout = session.objects, session.objects.layout
    with (
        session.locking_out_transfers(monitor) as work,
        objects.lock.held(work, exclusive=True),
        reserve.available(layout),
    ):
        problems = list(map(cause_of, rebuild.make_usable(objects)))
        with objects.database.reading(for_repair=True) as transaction:
            compared = record_upkeep.compare(layout, transaction)
            problems += _cache_problems(transaction)
        if compared.is_database_behind and not problems:
            problems.append(f"its database {layout.data_file} lacks the latest changes")
        problems += _record_problems(objects, compared)
        undecodable = _undecodable(compared.values)
        # Before the repair, which leaves no sign of the loss.
        if compared.may_be_incomplete or any(key[:1] in _HOLDING_CONTENT for key in undecodable):
            lost_history.mark(layout)
        inspection = Inspection(objects, work, for_repair=True)
        inspection.repair()
        delete_keys(objects, undecodable, work)
        upgrade(objects, work)
        problems += _drop_broken_runs(objects)
        # The next command that needs the layer builds it anew.
        for layer in layers.changed(objects, work):
            problems.append(_layer_problem(objects, layer))
            layers.remove(layout, layer.name)
        with objects.database.reading() as transaction:
            unlisted, all_roots = _unlisted_history(transaction), _listed_roots(transaction)
            problems += _home_problems(objects, transaction, repair=True)
        is_lacking = bool(unlisted) or lost_history.is_marked(layout)
        return _result(inspection, all_roots, problems + unlisted, repaired=True, may_lack_history=is_lacking)


def _drop_broken_runs(objects: ObjectStore) -> list[str]:
    """A run that has lost the record of a result cannot even be discarded. Its log entries stay."""
    problems = []
    with objects.database.writing() as transaction:
        for project in projects.all_histories(transaction):
            for run in runs.all_runs(transaction, project):
                try:
                    RunHistory(transaction, project, run)
                except DamageError as error:
                    lost_history.mark(objects.layout)
                    runs.delete_run(transaction, project, run.name)
                    problems.append(cause_of(error))
    return problems


def _home_problems(objects: ObjectStore, transaction: Transaction, *, repair: bool) -> list[str]:
    every = (run for each in projects.all_histories(transaction) for run in runs.all_runs(transaction, each))
    return [problem for run in every if (problem := RunHome(objects.layout, run).problem(repair=repair))]


def _layer_problem(objects: ObjectStore, layer: Layer) -> str:
    return f"the layer {printable(layers.path_of(objects.layout, layer))} has been changed"


def _listed_roots(transaction: Transaction) -> _Roots:
    return {each: roots.project_roots(transaction, each) for each in projects.all_histories(transaction)}


def _unlisted_history(transaction: Transaction) -> list[str]:
    try:
        projects.check_listed(transaction)
    except DamageError as error:
        return [f"{cause_of(error)}; {error.command_hint}"]
    return []


def _result(
    inspection: Inspection, all_roots: _Roots, problems: list[str], *, repaired: bool, may_lack_history: bool
) -> Verified:
    affected = []
    for project, project_roots in all_roots.items():
        for root in project_roots:
            if paths := set(islice(inspection.damaged_paths(root), _MOST_PATHS_NAMED)):
                id = root.trees[0].hex() if root.trees else None
                named = tuple(os.fsdecode(path or b".") for path in sorted(paths))
                affected.append(Affected(project.name, root.label, id, named))
    found = (*problems, *inspection.problems)
    return Verified(
        inspection.tree_count, len(inspection.good_blobs), found, tuple(affected), repaired, may_lack_history
    )


def _record_problems(objects: ObjectStore, compared: Comparison) -> list[str]:
    wrong = [] if compared.is_database_behind else compared.wrong_keys[:_MOST_RECORDS_NAMED]
    return [
        *compared.problems(objects.layout),
        *(f"the database's copy of {_record_name(key)} is damaged" for key in wrong),
        *(f"{_record_name(key)} cannot be read" for key in _undecodable(compared.values)),
    ]


def _record_name(key: bytes) -> str:
    if key[:1] not in _RECORDS:
        return "a record"
    number = f" {int.from_bytes(key[-8:], 'big')}" if key[:1] == keys.LOG else ""
    return f"the record of {_RECORDS[key[:1]][1]}{number}"


def _undecodable(values: dict[bytes, bytes]) -> list[bytes]:
    """In format 1, which has no checksums, nothing else shows a damaged record."""
    found = []
    for key, value in values.items():
        try:
            if key[:1] in _RECORDS:
                decode_record(value, _RECORDS[key[:1]][0])
        except DamageError:
            found.append(key)
    return found


def _cache_problems(transaction: Transaction) -> list[str]:
    folders = (cache_records.decode_record(value) for _, value in transaction.items(keys.CACHED_FOLDER))
    is_whole = not _undecodable(dict(transaction.items(keys.CACHED_ROOT))) and all(folders)
    return [] if is_whole else ["the record of a stat cache cannot be read"]
