"""A workspace in a container or a cloud sandbox. Its location in the store holds only the guest's record."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Self

from snapstore import pause
from snapstore.compare.tree_diff import differences
from snapstore.errors import InputError, MachineError, SnapstoreError
from snapstore.folder import dependencies
from snapstore.folder.ignore.rules import RuleBook, Rules
from snapstore.folder.scan.request import Scan, ScanRequest
from snapstore.folder.write import merging
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import Lending, SandboxRecord
from snapstore.objects import disk
from snapstore.objects.ingest import Ingest
from snapstore.objects.paths import is_git_name, parents, printable
from snapstore.objects.trees import TreeEntry
from snapstore.sandbox import home, resolution
from snapstore.sandbox.guest import connection, engine, fetch, home_files, scripts, send
from snapstore.sandbox.guest.connection import Guest, GuestRecord, Manifest
from snapstore.sandbox.process.supervision import Launch, cannot_start
from snapstore.sandbox.providers.interface import TASK_FILE, SandboxPaths
from snapstore.sandbox.resolution import Resolution
from snapstore.session import Session
from snapstore.work import Work
from snapstore.workspace import locations, protocol
from snapstore.workspace.pool import IdleWorkspace
from snapstore.workspace.protocol import Contents, Filled, Workspace
from snapstore.workspace.run_home import RunHome


class GuestWorkspace(Workspace):
    id: str
    may_stall = True
    updates_in_place = True

    def __init__(self, session: Session, location: str) -> None:
        self._session = session
        self._location = location
        self._provider = locations.provider_of(location) or ""
        self._record_folder = os.fsdecode(locations.home_path(session.objects.layout, location))
        self._connected: Guest | None = None
        self._manifest: Manifest | None = None
        self._may_be_pooled = True
        self.id = locations.id_of(location)

    @classmethod
    def create(cls, session: Session, project: ProjectRef, resolved: Resolution, work: Work) -> Self:
        """Starts an empty sandbox."""
        chosen = resolution.engine_named(resolved.provider_name)
        blueprint = chosen.blueprint(resolved.policy)
        location = locations.create(
            session.objects.layout, locations.name_for(project), resolved.provider_name
        )
        made, (id, _, name) = cls(session, location), location.partition("/")
        labels = {
            engine.OUR_LABEL: "true",
            engine.WORKSPACE_LABEL: id,
            engine.PROJECT_LABEL: printable(project.name),
            engine.NETWORK_LABEL: ",".join([blueprint.network, *blueprint.ranges]),
        }
        work.begin("starting a sandbox")
        work.advance()
        with protocol.deleted_on_failure(made):
            guest = Guest(chosen, made._record_folder, GuestRecord(chosen.address_for(id), blueprint))
            guest.save()
            guest.record.address, guest.record.id = chosen.create(id, blueprint, labels)
            guest.save()
            pause.point("in.sandbox_created")
            guest.prepare(name)
        made._connected = guest
        return made

    def enforces(self, resolved: Resolution) -> bool:
        """Whether it was made by that provider, with the image and the network that the policy asks for."""
        guest = self._find() if resolved.provider_name == self._provider else None
        return guest is not None and guest.engine.blueprint(resolved.policy) == guest.record.blueprint

    def record(self) -> SandboxRecord:
        return SandboxRecord(location=self._location)

    def fill(self, contents: Contents, work: Work) -> Filled:
        return self._send(contents, None, work)[0]

    def update(
        self,
        present: TreeEntry,
        unwritten: list[bytes],
        contents: Contents,
        before_writing: Callable[[], None],
        work: Work,
    ) -> Filled:
        last = send.LastRun(present, None, unwritten, resend_fetched=False)
        guest = self._awake()
        before_writing()
        return Filled(send.send_base(guest, self._session.objects, contents.root, last, work).files)

    def reset(self, idle: IdleWorkspace, contents: Contents, work: Work) -> Filled:
        objects, notes = self._session.objects, self._session.load_notes(idle.rules)
        if not idle.has_clean_home or self._awake().record.system_setup not in ("", contents.setup):
            raise InputError("usage", "the sandbox holds what an earlier run has installed")
        is_wary = idle.may_hold_secret(notes or Rules(), contents.notes, contents.loan.paths)
        books = RuleBook(notes or Rules()), RuleBook(Rules() if is_wary else contents.notes)
        base = objects.root(idle.base)
        lent = [*idle.extras, *contents.loan.paths]
        last = send.LastRun(base, books, lent, resend_fetched=idle.reread_since_ns is not None)
        filled, has_dropped_ignored = self._send(contents, last, work)
        leftovers = self._awake().load_manifest().ignored_folders
        changes = differences(objects.read_tree, base, objects.read_tree, contents.root)
        # The last run's setup must be the same, have survived the reset, and still be up to date.
        is_set_up = (
            idle.setup == contents.setup != ""
            and not has_dropped_ignored
            and not contents.loan.paths
            and notes is not None
            and notes.encode() == contents.notes.encode()
            and not any(dependencies.is_manifest(item.path) for item in changes)
        )
        return filled._replace(leftovers=leftovers, is_set_up=is_set_up)

    def scan(self, request: ScanRequest, ingest: Ingest, work: Work) -> Scan:
        self._manifest = None
        return fetch.GuestScanner(self._awake(), request, self._session.objects, ingest, work).scan()

    @contextmanager
    def prepared(self, paths: SandboxPaths, resolved: Resolution, launch: Launch) -> Iterator[SandboxPaths]:
        if resolved.provider_name != self._provider:
            raise protocol.wrong_provider(f"in a {self._provider} sandbox", resolved)
        guest = self._awake()
        if not self.enforces(resolved):
            message = "the run's sandbox was made with another image or network, which it cannot change"
            raise InputError("unenforceable", message, "start a new run")
        _check_command(guest, launch)
        if launch.task is not None:
            guest.put_in_home(TASK_FILE, launch.task)
        guest.before_command()
        yield self.completed(paths)

    def completed(self, paths: SandboxPaths) -> SandboxPaths:
        guest = self._awake()
        return paths._replace(workspace=guest.workspace, home=guest.record.home, address=guest.record.address)

    @contextmanager
    def setting_up(self, setup: str) -> Iterator[None]:
        guest = self._awake()
        # What an earlier command wrote must not pass for the work of the setup.
        was_untouched = guest.has_known_system()
        yield
        if was_untouched and (system := guest.system_digest()) != guest.record.system:
            guest.record.system, guest.record.system_setup = system, setup
            guest.save()

    def take_home(self, own: RunHome) -> None:
        if not own.has_files():
            return
        guest = self._awake()
        workspace = os.fsencode(guest.record.name)
        sources = {
            name: os.path.join(own.folder, name) for name in os.listdir(own.folder) if name != workspace
        }
        with own.opened() as folder:
            # tar cannot put a file or a link in the place of a folder that holds a cache.
            shared = {each for path in home.PACKAGE_CACHES for each in (path, *parents(path))}
            shared = {path for path in shared if path.partition(b"/")[0] in sources}
            present = {path for path in shared if os.path.lexists(os.path.join(own.folder, path))}
            guest.remove(guest.record.home, sorted(present.difference(merging.real_folders(folder, present))))
            guest.unpack(guest.record.home, send.local_members(sources, lambda _: True, with_times=True))
            merging.move_entries(folder, None, [workspace])

    def give_back_home(self, own: RunHome, *, is_wanted: bool) -> bool:
        guest = self._awake()
        found = guest.strays(own.shared_caches())
        if found.in_home and is_wanted:
            with own.receiving(replace=True) as arriving:
                home_files.fetch(guest, found.in_home, arriving)
        try:
            guest.remove_strays(found)
        except MachineError:
            # The files are saved, and these copies go with the sandbox.
            self._may_be_pooled = False
        return bool(found.in_home)

    def signal(self, number: int) -> bool:
        # If the sandbox is gone or stopped, so is the command. Other failures show at the copy-out.
        with suppress(SnapstoreError):
            if guest := self._find():
                guest.engine.signal(guest.record.address, number)
        return True

    def change_time(self, path: bytes) -> int | None:
        self._manifest = self._manifest or self._awake().load_manifest()
        known = self._manifest.files.get(path)
        return None if known is None else connection.change_time_ns(known.stamp)

    def next_change_time(self) -> int:
        return self._awake().next_change_time()

    def park(self) -> bool:
        with suppress(SnapstoreError):
            if self._may_be_pooled and (guest := self._awake()).has_known_system():
                guest.engine.park(guest.record.address)
                return True
        return False

    def delete(self) -> None:
        # The sandbox goes first, since nothing but its record remembers it.
        self.delete_sandbox()
        locations.remove(self._session.objects.layout, self._location)

    def delete_sandbox(self) -> None:
        if guest := self._find():
            guest.engine.delete(guest.record.address)

    def sandbox_id(self) -> str | None:
        return guest.record.id if (guest := self._find()) else None

    def disk_usage(self) -> int:
        return disk.usage(self._record_folder)

    def transferred_bytes(self) -> int:
        return self._connected.moved_bytes if self._connected else 0

    def _find(self) -> Guest | None:
        return connection.find(resolution.engine_named(self._provider), self._record_folder)

    def _awake(self) -> Guest:
        if self._connected is None:
            if (guest := self._find()) is None:
                raise engine.gone(self.id)
            guest.engine.wake(guest.record.address)
            self._connected = guest
        return self._connected

    def _send(self, contents: Contents, last: send.LastRun | None, work: Work) -> tuple[Filled, bool]:
        """Also returns whether it removed an ignored path of the `last` run."""
        guest = self._awake()
        sent = send.send_base(guest, self._session.objects, contents.root, last, work)
        lending = None
        if contents.loan.paths:
            masked = frozenset(contents.loan.masked)
            lending = Lending(masked=[*contents.loan.masked])
            sources = {path: os.path.join(contents.project_folder, path) for path in contents.loan.paths}
            sources |= contents.loan.link_targets
            members = send.local_members(
                sources, lambda path: not (path in masked or is_git_name(os.path.basename(path)))
            )
            guest.unpack(guest.workspace, members)
        lent = dict.fromkeys(contents.loan.paths, "copy")
        return Filled(sent.files, lending=lending, lent=lent), sent.has_dropped_ignored


def _check_command(guest: Guest, launch: Launch) -> None:
    """Raises if the command cannot start. An engine's exit code for that could also be the command's."""
    folder = os.path.join(guest.workspace, launch.folder)
    missing = guest.run(scripts.CHECK_COMMAND, folder, launch.command[0], launch.variables.get("PATH", ""))
    if missing.strip() == b"folder":
        raise protocol.missing_workdir(launch.folder or guest.workspace)
    if missing:
        raise cannot_start(launch.command[0], "the sandbox has no such program")
