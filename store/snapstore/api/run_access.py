"""The methods of a Project that start and find runs, and that show and check its sandbox policy."""

import os
from collections.abc import Iterable, Mapping
from threading import Event
from typing import TYPE_CHECKING, Any, Literal

from snapstore.api.history_access import HistoryAccess
from snapstore.errors import os_errors
from snapstore.history import naming, projects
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
        """Starts a run: records its base tree, and copies that into a workspace.

        The base is the project's folder, the ref `source`, or an empty tree if `upload` is False. The
        workspace is in the store, or in the empty folder `to`. With `workspace=False` the run has none.

        `fork` starts from another run's result, given as `RUN` or `RUN@N`, and keeps that run's base.
        `continue_run` starts no new run: it merges the project's edits into the run of that name. If they
        conflict with the run's work it raises ConflictError, unless `on_conflict` is `markers`.

        A workspace can be lent paths that never come back in its result. `deps` lends the ignored dependency
        folders, `git` a private Git repository, and `dev` both. `with_paths` lends further ignored paths or
        patterns. `setup` is a shell command that runs before the first command. `copy` chooses how the
        workspace is made; an `overlay` needs bubblewrap, and only the run's commands can see its files. Where
        one of these options is None, the settings decide.

        `sandbox` holds options for all of the run's commands. Passing it, even empty, makes a policy that
        cannot be enforced fail here instead of in `execute`. Under bubblewrap it also lets lent paths be
        mounted instead of copied, and what no option or setting decides follows `dev_answer`.
        """
        from snapstore.api.run import Run
        from snapstore.operations import copy_in, dev_answer, run_base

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
            with os_errors():
                request = dev_answer.applied_to(session, self._project, request)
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
        """Reports what `copy_in` would copy, without starting a run or storing the project's files."""
        from snapstore.operations import copy_in, dev_answer, run_base

        order = _order(sandbox, with_paths, to, {"dev": dev, "deps": deps, "git": git, "tracked": tracked})
        base = run_base.Source(rule_options(exclude, include, no_ignore), source, upload)
        request = copy_in.Request(base, order._replace(is_empty=not upload), name, fork)
        with self._session.working(progress, cancel) as work:
            request = dev_answer.applied_to(self._session, self._project, request)
            return copy_in.preview(self._session, self._project, request, work)

    def dev_answer(self) -> bool | None:
        """Returns what `remember_dev_answer` saved, or None."""
        with self._session.objects.database.reading() as transaction:
            return projects.load_project(transaction, self._project).wants_dev

    def remember_dev_answer(self, answer: bool) -> None:
        """Saves whether the user wants this project's runs to be lent dependencies and Git."""
        with self._session.working(), self._session.objects.database.writing() as transaction:
            record = projects.load_project(transaction, self._project)
            record.wants_dev = answer
            projects.save_project(transaction, self._project, record)

    def policy(self, sandbox: "SandboxOptions | None" = None) -> "PolicyReport":
        """Reports the policy of a run with the options `sandbox`, and which settings gave each value."""
        from snapstore.operations import policies

        with os_errors():
            return policies.describe(self._session, self._project, policies.checked(sandbox))

    def trust(self, report: "PolicyReport") -> None:
        """Trusts the project settings that `report` lists as untrusted, until those settings change."""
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
        """Tests the policy by trying allowed and forbidden actions in real sandboxes.

        The policy is enforced if every returned check is `ok`.
        """
        from snapstore.operations import policies

        with os_errors():
            return policies.check(
                self._session, self._project, policies.checked(sandbox), Work(1, progress, cancel)
            )

    def run(self, name: str | None = None) -> "Run":
        """Returns the run called `name`, by default the latest."""
        from snapstore.api.run import Run
        from snapstore.operations.run_info import find

        return Run(self._session, find(self._session, self._project, name))

    def runs(self, *, all: bool = False) -> "list[RunInfo]":
        """The runs that have a sandbox or staged changes, newest first. `all` adds the finished ones."""
        from snapstore.operations.run_info import list_runs

        return list_runs(self._session, self._project, with_finished=all)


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
