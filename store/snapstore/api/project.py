"""A project: one folder, with its snapshots and tags."""

import os
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from threading import Event

from snapstore import pause
from snapstore.api import sources
from snapstore.api.diff import Diff
from snapstore.api.results import Ignored, LogEntry, Snapshot, public_time, skipped_in_folder
from snapstore.api.session import Session, StrPath, rule_options
from snapstore.api.tree_access import TreeAccess
from snapstore.folder.scanner import ScanRequest
from snapstore.history import log, naming, refs, tags
from snapstore.history.projects import ProjectRef
from snapstore.history.tags import TagRecord
from snapstore.work import ProgressCallback


class Project(TreeAccess):
    """Get one from `Store.project`. `exclude` and `include` take patterns in the syntax of `.gitignore`."""

    def __init__(self, session: Session, project: ProjectRef) -> None:
        super().__init__(session._replace(project=project))
        self._project = project

    def __repr__(self) -> str:
        return f"<Project {self.name!r}>"

    @property
    def name(self) -> str:
        """The id that it was given, or else the canonical path of its folder."""
        return self._project.name

    @property
    def folder(self) -> Path:
        return Path(os.fsdecode(self._project.folder))

    def snapshot(
        self,
        *,
        message: str = "",
        tag: str | None = None,
        labels: Mapping[str, str] | None = None,
        rehash: bool = False,
        exclude: Iterable[str] = (),
        include: Iterable[str] = (),
        no_ignore: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Snapshot:
        """Records the folder. When it returns, the snapshot is on the disk. `rehash` reads every file."""
        naming.check_text(message, "message")
        naming.check_labels(labels)
        if tag is not None:
            naming.check_name(tag, "tag")
        session, project = self._session, self._project
        request = ScanRequest(project.folder, rule_options(exclude, include, no_ignore), rehash=rehash)
        with session.working(progress, cancel) as work, session.recording(request, work) as recording:
            root, rules = recording.scan.root, recording.store_rules()
            pause.point("snapshot.scanned")
            with recording.committing() as transaction:
                if tag is not None:
                    tags.set_tag(transaction, project, TagRecord(tag, root.id, rules), force=False)
                entry = log.append(
                    transaction, project, "snapshot", root.id, rules=rules, message=message, labels=labels
                )
        return Snapshot(
            id=root.id.hex(),
            entry=entry.number,
            project=project.name,
            files=root.files_below,
            bytes=root.size,
            read_files=recording.scan.read_files,
            stored_bytes=recording.ingest.stored_bytes,
            skipped=skipped_in_folder(recording.scan.omissions),
        )

    def status(self, *, progress: ProgressCallback | None = None, cancel: Event | None = None) -> Diff:
        """The latest snapshot against the folder."""
        return self.diff("@:", progress=progress, cancel=cancel)

    def log(self, *, labels: Mapping[str, str] | None = None, limit: int | None = None) -> list[LogEntry]:
        """The project's history, newest first; with `labels`, the entries that have them all."""
        with self._session.objects.database.reading() as transaction:
            tags_by_tree: dict[bytes, list[str]] = {}
            for tag in tags.all_tags(transaction, self._project):
                tags_by_tree.setdefault(tag.tree, []).append(tag.name)
            records = log.newest_first(transaction, self._project)
            return [
                LogEntry(
                    entry=record.number,
                    id=record.tree.hex(),
                    kind=record.kind,
                    time=public_time(record.time_ns),
                    message=record.message,
                    labels=record.labels,
                    run=record.run,
                    tags=tuple(tags_by_tree.get(record.tree, ())),
                )
                for record in islice((r for r in records if naming.has_labels(r.labels, labels)), limit)
            ]

    def tags(self) -> dict[str, str]:
        """The id that each tag names."""
        with self._session.objects.database.reading() as transaction:
            return {tag.name: tag.tree.hex() for tag in tags.all_tags(transaction, self._project)}

    def tag(self, name: str, ref: StrPath = "@:", *, force: bool = False) -> str:
        """Names a tree, and returns its id. Moving an existing tag needs `force`."""
        naming.check_name(name, "tag")
        session = self._session
        with session.working() as work:
            tree = sources.stored(session, ref, work)
            rules = None if tree.sub_path else refs.rules_of(session.objects, self._project, tree)
            with session.objects.database.writing() as transaction:
                tags.set_tag(transaction, self._project, TagRecord(name, tree.entry.id, rules), force=force)
        return tree.entry.id.hex()

    def delete_tag(self, name: str) -> str:
        """Returns the id that the tag named."""
        with self._session.working(), self._session.objects.database.writing() as transaction:
            return tags.delete_tag(transaction, self._project, name).tree.hex()

    def ignored(
        self,
        paths: Iterable[StrPath] = (),
        *,
        exclude: Iterable[str] = (),
        include: Iterable[str] = (),
        no_ignore: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> list[Ignored]:
        """What the rules leave out, at or below `paths`. An ignored folder stands for all that is in it."""
        from snapstore.api.ignored import list_ignored

        with self._session.working(progress, cancel) as work:
            options = rule_options(exclude, include, no_ignore)
            return list_ignored(self._session, self._project.folder, paths, options, work)
