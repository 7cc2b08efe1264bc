"""On the driver: which nodes may get which tasks."""

import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from snapstore.errors import MachineError, unpacked
from snapstore.history import projects, runs
from snapstore.history.projects import ProjectRef
from snapstore.notices import Notice, notice
from snapstore.objects.paths import printable_sentence
from snapstore.operations.runs import policies
from snapstore.sandbox.policy import hosts
from snapstore.sandbox.policy.schema import SandboxOptions
from snapstore.session import Session
from snapstore.tasks import attempts
from snapstore.tasks.cluster import portable_policy, ray_link
from snapstore.tasks.cluster.messages import Check, Checked, OpenRuns, Refusal, Verdict
from snapstore.tasks.cluster.portable_policy import PortablePolicy
from snapstore.tasks.cluster.ray_link import POLL_SECONDS, LostError, Node, RayLink
from snapstore.tasks.cluster.remote_entries import RemoteEntries
from snapstore.work import Work

_LIST_SECONDS = 2
_SECONDS_FOR_SLOW_NODES = 5
_RECHECK_SECONDS = 20
_SECONDS_WITHOUT_NODE = 60
_MOST_NAMED = 10
_MOST_JOBS = 1024


class _Finding(NamedTuple):
    verdict: Verdict
    at: float


class Cluster:
    """Its methods may be called from any thread, once it is `connected`."""

    def __init__(self, address: str, remote: str, on_notice: Callable[[Notice], object]) -> None:
        ray_link.checked_address(address)
        self.link = RayLink(address)
        self.entries = RemoteEntries(remote)
        self._on_notice = on_notice
        self._notices: queue.SimpleQueue[Notice] = queue.SimpleQueue()
        self._told: set[Notice] = set()
        self._lock = threading.RLock()
        self._portable = cache(self._new_policy)
        self.open_runs = cache(_open_runs)
        self._wanted: dict[str, PortablePolicy] = {}
        """The policies that nodes are checked for, by `_key`."""
        self._nodes: dict[str, Node] = {}
        self._listed_at = float("-inf")
        self._addresses = set(portable_policy.own_addresses())
        self._findings: dict[str, dict[str, _Finding]] = {}
        """By the node's id and the policy's key."""
        self._checking: set[str] = set()

    def policy(self, session: Session, project: ProjectRef, options: SandboxOptions) -> PortablePolicy:
        """Raises if it cannot work on any cluster."""
        with self._lock:
            return self._portable(session, project, policies.encode_options(options))

    def _new_policy(self, session: Session, project: ProjectRef, options: str) -> PortablePolicy:
        portable = portable_policy.for_nodes(session, project, policies.decode_options(options))
        self._wanted.setdefault(_key(portable), portable.for_check)
        return portable

    def closed(self, portable: PortablePolicy) -> PortablePolicy:
        with self._lock:
            return portable.closed_to(sorted(self._addresses))

    @contextmanager
    def connected(self, sessions: list[Session], work: Work) -> Iterator[None]:
        """Raises unless each policy has a node that can enforce it. Each session is for one project."""
        with self.link:
            self.link.connect(work)
            with self.entries.kept(sessions, work):
                self._await_checks(work)
                for key in self._wanted:
                    self._require_fit(key)
                self._announce()
                yield

    def _await_checks(self, work: Work) -> None:
        """A node that is slow to answer does not hold up the others. It gets tasks once it has answered."""
        self._refresh()
        deadline = time.monotonic() + _SECONDS_FOR_SLOW_NODES
        while self._checking and time.monotonic() < deadline:
            if not all(map(self._fit, self._wanted)):
                deadline = time.monotonic() + _SECONDS_FOR_SLOW_NODES
            work.check_cancelled()
            time.sleep(POLL_SECONDS)

    def _announce(self) -> None:
        with self._lock:
            by_node = ({each.verdict for each in findings.values()} for findings in self._findings.values())
            counts = Counter(text for verdicts in by_node for is_fit, text in verdicts if is_fit)
        for text, count in sorted(counts.items()):
            self._notices.put(notice("nodes_ready", f"{count} {'node' if count == 1 else 'nodes'}, {text}"))
        self.tell_news()

    def cpus(self) -> int:
        """Of the nodes that can run any task now."""
        with self._lock:
            fit = {node for key in self._wanted for node in self._fit(key)}
        return max(1, min(sum(node.cpus for node in fit), _MOST_JOBS))

    def tell_news(self) -> None:
        """Only for the scheduler's thread."""
        while not self._notices.empty():
            if (item := self._notices.get()) not in self._told:
                self._told.add(item)
                self._on_notice(item)

    def fit_nodes(self, portable: PortablePolicy) -> list[Node]:
        """As far as is known now. Nodes that are new, or were lost or unfit, are checked meanwhile."""
        self._refresh()
        return self._fit(_key(portable))

    def await_fit_nodes(self, portable: PortablePolicy, is_stopped: Callable[[], bool]) -> list[Node]:
        deadline = time.monotonic() + _SECONDS_WITHOUT_NODE
        while not (nodes := self.fit_nodes(portable)):
            if is_stopped():
                raise attempts.cancelled()
            if time.monotonic() > deadline:
                return self._require_fit(_key(portable))
            time.sleep(POLL_SECONDS)
        return nodes

    def note_lost(self, node: Node | None, news: Notice) -> None:
        """It gets no more tasks until it has passed another check."""
        if node is not None:
            with self._lock:
                self._findings.pop(node.id, None)
        self._notices.put(news)

    def _fit(self, key: str) -> list[Node]:
        with self._lock:
            findings = ((node, self._findings.get(id, {}).get(key)) for id, node in self._nodes.items())
            return [node for node, finding in findings if finding and finding.verdict.is_fit]

    def _require_fit(self, key: str) -> list[Node]:
        if fit := self._fit(key):
            return fit
        with self._lock:
            nodes = sorted(self._nodes.values(), key=lambda node: (not node.cpus, str(node)))
            causes = [f"{node}: {self._cause(node, key)}" for node in nodes]
        if more := causes[_MOST_NAMED:]:
            causes[_MOST_NAMED:] = [f"and {len(more)} more"]
        message = "".join(
            ["no node can run these tasks", *(f"\n  {printable_sentence(cause)}" for cause in causes)]
        )
        raise MachineError("no_node", message, "fix that on at least one node, and run the tasks again")

    def _cause(self, node: Node, key: str) -> str:
        if finding := self._findings.get(node.id, {}).get(key):
            return finding.verdict.text
        return "it does not answer" if node.cpus else "it offers Ray no CPU"

    def _refresh(self) -> None:
        with self._lock:
            if time.monotonic() - self._listed_at > _LIST_SECONDS:
                self._nodes = {node.id: node for node in self.link.nodes()}
                self._listed_at = time.monotonic()
                self._addresses |= {hosts.usual_host(node.address) for node in self._nodes.values()}
            for node in self._nodes.values():
                if node.cpus and node.id not in self._checking and (keys := self._unchecked(node)):
                    self._checking.add(node.id)
                    threading.Thread(target=self._check, args=(node, keys), daemon=True).start()

    def _unchecked(self, node: Node) -> list[str]:
        findings, long_ago = self._findings.get(node.id, {}), time.monotonic() - _RECHECK_SECONDS
        settled = {
            key for key, finding in findings.items() if finding.verdict.is_fit or finding.at > long_ago
        }
        return [key for key in self._wanted if key not in settled]

    def _ask(self, node: Node, wanted: list[PortablePolicy]) -> Checked:
        entries = self.entries
        request = Check(entries.url, entries.probe, entries.probe_labels, wanted)
        try:
            answer: Checked | Refusal = self.link.call(request, [node.id]).result()
        except LostError as error:
            return Checked([Verdict(False, str(error))] * len(wanted), [])
        if isinstance(answer, Checked):
            return answer
        if entries.replace_if_forgotten(request.probe):
            return self._ask(node, wanted)
        return Checked([Verdict(False, unpacked(answer.error).message)] * len(wanted), [])

    def _check(self, node: Node, keys: list[str]) -> None:
        answer = self._ask(node, [self._wanted[key] for key in keys])
        with self._lock:
            findings = self._findings.setdefault(node.id, {})
            findings |= {
                key: _Finding(each, time.monotonic()) for key, each in zip(keys, answer.verdicts, strict=True)
            }
            self._addresses.update(answer.addresses)
            tasks = "tasks" if not any(each.verdict.is_fit for each in findings.values()) else "such tasks"
            for text in (text for is_fit, text in answer.verdicts if not is_fit):
                self._notices.put(
                    notice("node_left_out", printable_sentence(f"the node {node} gets no {tasks}: {text}"))
                )
            self._checking.discard(node.id)


def _open_runs(session: Session, project: ProjectRef) -> OpenRuns:
    with session.objects.database.reading() as transaction:
        numbers = frozenset(run.number for run in runs.all_runs(transaction, project) if not run.closed)
        return OpenRuns(numbers, projects.load_project(transaction, project).run_count)


def _key(portable: PortablePolicy) -> str:
    return repr(portable.for_check.policy)
