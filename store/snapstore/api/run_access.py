"""The methods of a Project that start and find runs, and that show and check its sandbox policy."""

import os
from collections.abc import Iterable, Mapping
from threading import Event
from typing import TYPE_CHECKING, Any, Literal

from snapstore.api.history_access import HistoryAccess
from snapstore.errors import os_errors
from snapstore.history import naming, projects, runs
from snapstore.session import StrPath, canonical, rule_options
from snapstore.work import ProgressCallback, Work

# What only runs need is imported where it is used, so that a snapshot does not wait for it.
if TYPE_CHECKING:
    from snapstore.api.run import Run
    from snapstore.operations.new_sandbox import Order
    from snapstore.operations.write_plans import OnConflict
    from snapstore.results.policy import PolicyReport
    from snapstore.results.runs import CopyIn, RunInfo
    from snapstore.sandbox.policy.schema import SandboxOptions
    from snapstore.sandbox.policy_check import PolicyCheck


class RunAccess(HistoryAccess):
    def copy_in(
        self,
        *,
        name: str | None = None,
        to: StrPath | None = None,
        source: StrPath | None = None,
        upload: bool = True,
        workspace: bool = True,
        fork: str | None = None,
        continue_run: str | None = None,
        on_conflict: "OnConflict" = "fail",
        dev: bool | None = None,
        deps: bool | None = None,
        git: bool | None = None,
        tracked: bool | None = None,
        setup: str | None = None,
        copy: Literal["auto", "plain", "reflink", "overlay"] | None = None,
        with_paths: Iterable[StrPath] = (),
        isolation: Literal["reuse", "fresh"] | None = None,
        sandbox: "SandboxOptions | None" = None,
        labels: Mapping[str, str] | None = None,
        exclude: Iterable[str] = (),
        include: Iterable[str] = (),
        no_ignore: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> "Run":
        """Starts a run: records its base and fills a workspace, in the store or in the empty folder `to`.

        The base is the project's folder, the ref `source`, or nothing without `upload`. `fork` starts from
        the result `RUN` or `RUN@N` and keeps that run's base. `continue_run` starts no new run: it merges
        the project's edits into the one of that name, and raises ConflictError unless they fit or
        `on_conflict` is `markers`.

        `deps` lends the ignored dependency folders, `git` a private repository, and `dev` both. `with_paths`
        are further ignored paths or patterns to lend. `setup` is a shell command that runs before the first
        command. `copy` is how the workspace is made; an `overlay` is no folder that other programs can open,
        and needs bubblewrap. None leaves each to the settings.

        The run's commands keep the options in `sandbox`. If that is given, a policy that cannot be enforced
        is refused now rather than by `execute`, and under bubblewrap lending needs no copy.
        """
        from snapstore.api.run import Run
        from snapstore.operations import copy_in, run_base

        naming.check_labels(labels)
        session, rules = self._session, rule_options(exclude, include, no_ignore)
        shape = {
            "dev": dev,
            "deps": deps,
            "git": git,
            "tracked": tracked,
            "setup": setup,
            "copy": copy,
            "isolation": isolation,
        }
        order = _order(sandbox, with_paths, to, shape)._replace(is_wanted=workspace, is_empty=not upload)
        request = copy_in.Request(run_base.Source(rules, source, upload), order, name, fork, labels)
        if continue_run is None:
            return Run(session, *copy_in.copy_in(session, self._project, request, progress, cancel))
        from snapstore.operations import follow_up

        ref = follow_up.run_to_continue(session, self._project, continue_run, request)
        going_on = follow_up.Request(rules, order, labels or {}, markers=on_conflict == "markers")
        return Run(session, ref, follow_up.continue_run(session, ref, going_on, progress, cancel))

    def preview_copy_in(
        self,
        *,
        name: str | None = None,
        to: StrPath | None = None,
        source: StrPath | None = None,
        upload: bool = True,
        fork: str | None = None,
        dev: bool | None = None,
        deps: bool | None = None,
        git: bool | None = None,
        tracked: bool | None = None,
        with_paths: Iterable[StrPath] = (),
        sandbox: "SandboxOptions | None" = None,
        exclude: Iterable[str] = (),
        include: Iterable[str] = (),
        no_ignore: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> "CopyIn":
        """What `copy_in` would send. It starts no run and stores nothing of the project's folder."""
        from snapstore.operations import copy_in, run_base

        order = _order(sandbox, with_paths, to, {"dev": dev, "deps": deps, "git": git, "tracked": tracked})
        base = run_base.Source(rule_options(exclude, include, no_ignore), source, upload)
        request = copy_in.Request(base, order._replace(is_empty=not upload), name, fork)
        with self._session.working(progress, cancel) as work:
            return copy_in.preview(self._session, self._project, request, work)

    def dev_answer(self) -> bool | None:
        """What `remember_dev_answer` was told. Only `snap run` acts on it."""
        with self._session.objects.database.reading() as transaction:
            return projects.load_project(transaction, self._project).wants_dev

    def remember_dev_answer(self, answer: bool) -> None:
        """Keeps the user's answer to whether this project's runs should get dependencies and Git."""
        with self._session.working(), self._session.objects.database.writing() as transaction:
            record = projects.load_project(transaction, self._project)
            record.wants_dev = answer
            projects.save_project(transaction, self._project, record)

    def policy(self, sandbox: "SandboxOptions | None" = None) -> "PolicyReport":
        """What a run with those options would enforce, with the layer that set each value."""
        from snapstore.operations import policies

        with os_errors():
            return policies.describe(self._session, self._project, policies.checked(sandbox))

    def trust(self, report: "PolicyReport") -> None:
        """Allows what `report` lists as untrusted, until the project's own settings change."""
        from snapstore.operations import policies

        with self._session.working():
            policies.add_trust(self._session, self._project, report)

    def check_policy(
        self,
        sandbox: "SandboxOptions | None" = None,
        *,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> list["PolicyCheck"]:
        """Tries what the policy forbids and allows, in real sandboxes. It holds if every check is `ok`."""
        from snapstore.operations import policies

        with os_errors():
            return policies.check(
                self._session, self._project, policies.checked(sandbox), Work(1, progress, cancel)
            )

    def run(self, name: str | None = None) -> "Run":
        """The run of that name, or else the latest."""
        from snapstore.api.run import Run
        from snapstore.operations.run_info import find

        return Run(self._session, find(self._session, self._project, name))

    def runs(self, *, all: bool = False) -> "list[RunInfo]":
        """The runs that have a sandbox or staged changes, newest first. `all` adds the finished ones."""
        from snapstore.operations.run_info import describe

        with self._session.objects.database.reading() as transaction:
            records = runs.all_runs(transaction, self._project)
        return [describe(self._session, self._project, run) for run in records if all or run.is_active]


def _order(
    sandbox: "SandboxOptions | None",
    with_paths: Iterable[StrPath],
    to: StrPath | None,
    shape: Mapping[str, Any],
) -> "Order":
    from snapstore.operations.new_sandbox import Order
    from snapstore.sandbox import resolution
    from snapstore.sandbox.policy.schema import SandboxOptions

    words = [with_paths] if isinstance(with_paths, str | os.PathLike) else with_paths
    shaped = SandboxOptions(with_paths=[os.fspath(word) or "." for word in words], **shape)
    options = resolution.overlaid(sandbox or SandboxOptions(), shaped)
    return Order(options, has_command=sandbox is not None, to=None if to is None else canonical(to))
