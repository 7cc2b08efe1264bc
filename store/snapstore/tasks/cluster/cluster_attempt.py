"""On the driver: an attempt whose command runs on a node. Its run here has no workspace."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import IO

from msgspec.structs import replace

from snapstore import pause
from snapstore.compare.skipped import SkippedPath, SkipReason
from snapstore.errors import CancelledError, InputError, SnapstoreError, unpacked, with_prefix
from snapstore.history import transitions
from snapstore.history.queues import TaskRecord
from snapstore.history.run_history import RunHistory
from snapstore.history.runs import RunRef
from snapstore.notices import notice
from snapstore.objects.blobs import BlobReader
from snapstore.objects.paths import printable_sentence
from snapstore.operations.runs import policies, run_control, workflow
from snapstore.operations.runs.masked_command import masked_command
from snapstore.sandbox.policy.schema import SandboxOptions
from snapstore.sandbox.process.supervision import Launch
from snapstore.tasks import attempts
from snapstore.tasks.attempts import Attempt
from snapstore.tasks.cluster import remote_entries, transport
from snapstore.tasks.cluster.cluster import Cluster
from snapstore.tasks.cluster.messages import Order, Outcome, Refusal, Stop
from snapstore.tasks.cluster.portable_policy import PortablePolicy
from snapstore.tasks.cluster.ray_link import Call, LostError, Node

MOST_TRIES = 3

_STOP_SECONDS = 30


class _HaltedError(Exception):
    """The cluster or the remote has failed the driver. No task is to blame, and none could go on."""


class _StoppedError(Exception):
    """`snap stop` has ended it, and no node has sent a result."""


class _TryLostError(Exception):
    def __init__(self, node: Node | None, cause: str, kind: str = "node_lost") -> None:
        super().__init__(f"{node or 'the cluster'}: {cause}")
        self.node, self.kind = node, kind


@dataclass
class ClusterAttempt(Attempt):
    """Only the answer to the try that it is waiting for can become the result.

    A node that was given up may finish, and even push, but nothing reads its answer.
    """

    cluster: Cluster

    def carry_out(self, defaults: SandboxOptions, timeout: float | None) -> TaskRecord:
        try:
            return super().carry_out(defaults, timeout)
        except _StoppedError:
            return replace(self.task, status="failed", reason="stopped", detail="`snap stop` ended it")
        except _HaltedError as halt:
            attempts.abandon(self.session, self.project, self.task)
            assert halt.__cause__ is not None
            raise halt.__cause__ from None

    def _execute(self, options: SandboxOptions, timeout: float | None) -> None:
        session, portable = self.session, self.cluster.policy(self.session, self.project, options)
        shape = SandboxOptions(tracked=portable.policy.workspace.tracked.value)
        ref, notices, source = self._copy_in(shape, has_workspace=False)
        launch = self._launch(timeout)
        with self._log() as log, workflow.discarding_if_not_started(session, ref):
            self._tell(log, notices)
            with (
                self._running(ref, launch, options),
                self.cluster.entries.labels_for_attempt(session) as labels,
            ):
                outcome = self._try_nodes(ref, self._order(ref, source, portable, launch, labels), log)
        self.task = replace(self.task, notices=self.task.notices + attempts.storable(outcome.notices))
        failure = None
        if outcome.out_command:
            kind, cause = outcome.failure or ("incomplete", "some of its files could not be copied out")
            failure = kind, f"{printable_sentence(cause)}; {self._where_kept(ref, outcome.out_command)}"
        elif outcome.is_empty:
            failure = "empty_result", "it deleted every path that it started with; `allow_empty` accepts that"
        self._note_end(outcome.ended, timeout if outcome.is_timed_out else None, failure)

    def _where_kept(self, ref: RunRef, command: str) -> str:
        kept = f"{self.task.node} keeps the work until run {ref.name} is discarded"
        return f"{kept}, and `{printable_sentence(command)}` reaches it there"

    @contextmanager
    def _running(self, ref: RunRef, launch: Launch, options: SandboxOptions) -> Iterator[None]:
        """So that `snap ps`, `snap stop` and a fork treat the run like any other."""
        database = self.session.objects.database
        shown = list(map(os.fsencode, masked_command(launch.command)))
        with run_control.locking(self.session, ref, for_command=True):
            with database.writing() as transaction:
                encoded = policies.encode_options(options), policies.encode_for_follow_up(options)
                transitions.record_options(transaction, ref, *encoded)
                transitions.begin_command(transaction, ref, shown, "ray")
            try:
                yield
            finally:
                if self.session.load_run(ref).process is not None:
                    with database.writing() as transaction:
                        transitions.end_command(transaction, ref, None)

    def _order(
        self,
        ref: RunRef,
        source: RunHistory,
        portable: PortablePolicy,
        launch: Launch,
        labels: dict[str, str],
    ) -> Order:
        """Each try gives it an id."""
        session, start = self.session, self.session.load_history(ref).start
        assert start.rules is not None
        with session.working():
            notes = BlobReader(session.objects).read(start.rules)
        return Order(
            id="",
            cache=remote_entries.cache_name(session),
            folder_name=os.path.basename(self.project.folder),
            run=ref.name,
            run_number=ref.number,
            open_runs=self.cluster.open_runs(session, self.project),
            remote=self.cluster.entries.url,
            labels=labels,
            tree=start.tree,
            notes=notes,
            private=source.latest.private,
            policy=portable,
            launch=launch,
            allow_empty=self.task.allow_empty,
        )

    def _try_nodes(self, ref: RunRef, order: Order, log: IO[bytes]) -> Outcome:
        losses: list[_TryLostError] = []

        def is_stopped() -> bool:
            process = self.session.load_run(ref).process
            return self.stop.is_set() or (process is not None and process.stop_requested)

        while len(losses) < MOST_TRIES:
            try:
                if outcome := self._try(order, {each.node for each in losses}, log, is_stopped):
                    pause.point("task.answered")
                    with _halting():
                        return self._record(ref, outcome)
            except _TryLostError as loss:
                losses.append(loss)
                lost = notice(
                    "node_lost", printable_sentence(f"lost an attempt at task {self.task.task_id} on {loss}")
                )
                self.cluster.note_lost(loss.node, lost)
                self._tell(log, [lost])
            except CancelledError:
                if self.stop.is_set():
                    raise
                raise _StoppedError from None
        raise InputError(losses[-1].kind, f"it was lost {MOST_TRIES} times, on {'; '.join(map(str, losses))}")

    def _try(
        self, order: Order, failed: set[Node | None], log: IO[bytes], is_stopped: Callable[[], bool]
    ) -> Outcome | None:
        """None if it has to be placed anew, since the nodes changed while it waited for its turn."""
        cluster, policy = self.cluster, order.policy
        with _halting():
            cluster.entries.send_start(self.session, order.tree, order.labels, self.stop)
            pause.point("task.pushed")
            fit = cluster.await_fit_nodes(policy, is_stopped)
        nodes = {node.id: node for node in [node for node in fit if node not in failed] or fit}
        order = order._replace(id=os.urandom(8).hex(), policy=cluster.closed(policy))
        with closing(cluster.link.call(order, nodes, cpus=1)) as call:
            try:
                while call.node_id is None:
                    if is_stopped():
                        raise attempts.cancelled()
                    with _halting():
                        if set(cluster.fit_nodes(policy)) != set(fit):
                            return None
                    call.advance(may_queue=True)
                placed = replace(self.task, node=str(nodes[call.node_id]))
                self.task = attempts.save(self.session, self.project, placed)
                pause.point("task.placed")
                self._follow(call, order.id, log, is_stopped)
            except LostError as error:
                # If it is the head that is gone, the node is not to blame.
                with _halting():
                    cluster.link.nodes()
                raise _TryLostError(nodes.get(call.node_id or ""), str(error)) from None
        answer: Outcome | Refusal = call.answer
        if isinstance(answer, Outcome):
            return answer
        refusal, node = unpacked(answer.error), nodes[call.node_id]
        if isinstance(refusal, CancelledError):
            raise refusal
        if isinstance(refusal, InputError):
            raise with_prefix(f"on {node}", refusal)
        raise _TryLostError(node, refusal.message, refusal.kind)

    def _follow(self, call: Call, order: str, log: IO[bytes], is_stopped: Callable[[], bool]) -> None:
        """After a stop, the node still has some time to send the rest of the log and the work so far."""
        assert call.node_id is not None
        while not (call.is_answered or is_stopped()):
            call.advance(log.write)
        if not call.is_answered:
            deadline = time.monotonic() + _STOP_SECONDS
            with closing(self.cluster.link.call(Stop(order), [call.node_id])) as stop, suppress(LostError):
                while not call.is_answered and time.monotonic() < deadline:
                    if not stop.is_answered:
                        stop.advance()
                    call.advance(log.write)
        if not call.is_answered:
            raise attempts.cancelled()

    def _record(self, ref: RunRef, outcome: Outcome) -> Outcome:
        """Makes it the result of the task's own run, which alone knows whether `snap stop` has ended it."""
        session, remote = self.session, transport.remote_at(self.session, self.cluster.entries.url)
        with session.working(transfer=True) as work:
            run = session.load_history(ref)
            try:
                for tree in transport.new_trees(outcome.result, run.start.tree):
                    transport.fetch(session, remote, tree, work)
            except InputError as error:
                if error.kind != "unknown_ref":
                    raise
                raise _TryLostError(None, "its result was forgotten on the remote", error.kind) from None
            pause.point("task.pulled")
            result = replace(outcome.result, parent=run.latest.number, rules=run.start.rules)
            if outcome.out_command:
                # No flag here can stage what is on the node, so the run says where that is instead.
                kept = SkippedPath(b".", SkipReason.UNREADABLE, self._where_kept(ref, outcome.out_command))
                others = (item for item in result.skipped if item.reason is not SkipReason.NOT_STORED)
                result = replace(result, skipped=[kept, *others])
            with session.objects.database.writing() as transaction:
                is_stopped = transitions.end_command(
                    transaction,
                    ref,
                    outcome.ended.exit_code,
                    command=outcome.command,
                    provider=outcome.provider,
                )
                transitions.record_result(transaction, session.objects.read_tree, run, result)
        return outcome._replace(ended=replace(outcome.ended, stopped=is_stopped))


@contextmanager
def _halting() -> Iterator[None]:
    try:
        yield
    except CancelledError:
        raise
    except SnapstoreError as error:
        raise _HaltedError from error
