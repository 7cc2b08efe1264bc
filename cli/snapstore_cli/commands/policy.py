"""`policy show` and `policy check`."""

import shlex

from snapstore import PolicyReport, PolicyValue, SandboxOptions
from snapstore_cli import exits
from snapstore_cli.context import Context
from snapstore_cli.declarations import choice, command
from snapstore_cli.output import text
from snapstore_cli.runs import sandbox_options, workspace_options


@command(
    "snap policy check --network block",
    choice(
        "action", ("show", "check"), "`show` lists the policy's values; `check` tests them in real sandboxes"
    ),
    workspace_options.ISOLATION,
    workspace_options.workspace(with_tracked=True),
    sandbox_options.SANDBOX,
)
def snap_policy(context: Context) -> int:
    console, project = context.console, context.project
    options = sandbox_options.options(context, project)
    report = project.policy(options)
    if context.args.action == "check":
        sandbox_options.obtain_trust(context, project, report)
        return _check(context, report, options)
    if context.args.trust:
        project.trust(report)
        report = project.policy(options)
    rows = [(item.key, _shown(item), item.layer, item.source or "") for item in report.values]
    heading, *lines = text.columns([("KEY", "VALUE", "LAYER", "SET BY"), *rows])
    console.result(report, [sandbox_options.enforced(report), "", console.paint("bold", heading), *lines])
    sandbox_options.tell_policy_problems(console, report)
    return exits.DONE


def _shown(item: PolicyValue) -> str:
    if isinstance(item.value, bool):
        return str(item.value).lower()
    return text.clipped(item.value if isinstance(item.value, str) else shlex.join(item.value))


def _check(context: Context, report: PolicyReport, options: SandboxOptions) -> int:
    console = context.console
    checks = context.project.check_policy(options, progress=console.progress())
    failed = sum(not check.ok for check in checks)
    rows = [("ok" if c.ok else "FAILED", c.action, c.observed) for c in checks]
    lines = [sandbox_options.enforced(report), "", *text.columns(rows)]
    lines += ["", "The command can still:", *(f"  {phrase}" for phrase in report.not_stopped)]
    document = {"provider": report.provider, "ok": not failed, "checks": checks}
    console.result({**document, "not_stopped": report.not_stopped}, lines, page=False)
    if failed:
        console.warn(f"the policy does not hold: {failed} of {text.count(len(checks), 'check')} failed")
        return exits.MACHINE
    console.notice(f"All {len(checks)} checks passed")
    return exits.DONE
