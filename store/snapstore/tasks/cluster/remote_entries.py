"""On the driver: what its tasks have put on the remote, which is forgotten again once it has served."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import snapstore
from snapstore.errors import SnapstoreError
from snapstore.objects import trees
from snapstore.objects.ids import short_digest
from snapstore.objects.trees import Kind, TreeEntry
from snapstore.session import Session
from snapstore.tasks.cluster import transport
from snapstore.work import Work

_SECONDS_BETWEEN_SWEEPS = 60


def queue_id(session: Session) -> str:
    """The same for every run of one project's tasks from one store, of which there is one at a time."""
    names = os.fsencode(f"{socket.gethostname()}\0{session.objects.layout.root}\0")
    return short_digest(names + session.require_project().key).hex()


def cache_name(session: Session) -> str:
    """Of the nodes' stores. Another version gets another, and so never has to upgrade one."""
    return f"{queue_id(session)}-{snapstore.__version__}"


class RemoteEntries:
    """Each entry is labelled with its queue, and with the attempt for which it was pushed."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.probe = b""
        self.probe_labels: dict[str, str] = {}
        self._in_use: set[str] = set()
        self._probing = threading.Lock()
        self._session: Session | None = None
        """That of the probe, for as long as entries are `kept`."""

    @contextmanager
    def kept(self, sessions: list[Session], work: Work) -> Iterator[None]:
        """Around all attempts. Each session is for one project."""
        is_over = threading.Event()

        def sweep_at_times() -> None:
            while not is_over.wait(_SECONDS_BETWEEN_SWEEPS):
                self._sweep(sessions)

        sweeper = threading.Thread(target=sweep_at_times, daemon=True)
        sweeper.start()
        try:
            with self.labels_for_attempt(sessions[0]) as self.probe_labels:
                self._send_probe(sessions[0], work.cancel)
                self._session = sessions[0]
                yield
        finally:
            with self._probing:
                self._session = None
            is_over.set()
            sweeper.join()
            if self.probe:
                self._sweep(sessions)

    @contextmanager
    def labels_for_attempt(self, session: Session) -> Iterator[dict[str, str]]:
        """The entries that have them stay until the block has ended."""
        self._in_use.add(attempt := os.urandom(8).hex())
        try:
            yield {"queue": queue_id(session), "attempt": attempt, "role": "result"}
        finally:
            self._in_use.discard(attempt)

    def send_start(
        self, session: Session, tree: bytes, labels: dict[str, str], cancel: threading.Event
    ) -> None:
        remote = transport.remote_at(session, self.url)
        transport.send(session, remote, tree, {**labels, "role": "start"}, cancel=cancel)

    def replace_if_forgotten(self, probe: bytes) -> bool:
        """Returns whether there is a newer probe. Anyone's `remote forget` may have taken this one."""
        with self._probing, suppress(SnapstoreError):
            if self._session is not None and probe == self.probe:
                remote = transport.remote_at(self._session, self.url, is_trial=True)
                if all(entry.id != probe.hex() for entry in remote.log()):
                    self._send_probe(self._session, None)
        return probe != self.probe

    def _send_probe(self, session: Session, cancel: threading.Event | None) -> None:
        with session.working(cancel=cancel, transfer=True) as work:
            with session.ingest(work) as ingest:
                content = os.urandom(16).hex().encode()
                file = TreeEntry(b"probe", Kind.FILE, ingest.add_blob(content), len(content))
                root, encoded = trees.build_tree(b"", [file])
                ingest.add_tree(root.id, encoded)
                ingest.commit()
            remote = transport.remote_at(session, self.url)
            transport.send(session, remote, root.id, self.probe_labels, cancel=cancel)
        self.probe = root.id

    def _sweep(self, sessions: list[Session]) -> None:
        """The newest starting tree stays, as the base of the next push.

        What a failure here, a killed driver or a node that was cut off leaves, a later sweep finds.
        """
        queues, remote = (
            set(map(queue_id, sessions)),
            transport.remote_at(sessions[0], self.url, is_trial=True),
        )
        with suppress(SnapstoreError):
            own = [entry for entry in remote.log() if entry.labels.get("queue") in queues]
            starts = (entry for entry in reversed(own) if entry.labels.get("role") == "start")
            bases = {entry.labels["queue"]: entry.entry for entry in starts}.values()
            served = {entry.entry for entry in own if entry.labels.get("attempt") not in self._in_use}
            if served := served.difference(bases):
                remote.forget(entries=served)
