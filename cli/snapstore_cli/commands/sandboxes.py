"""`sandboxes`."""

from collections.abc import Iterable

from snapstore import SandboxInfo
from snapstore_cli.context import Context
from snapstore_cli.declarations import command, option, positional
from snapstore_cli.output import text
from snapstore_cli.output.console import Palette


@command(
    "snap sandboxes --json",
    positional("id", "[ID]", "show one sandbox: its id, the start of its id, or its run's name"),
    option("--timeout T", "how long to wait for each provider (default: 10s)", default="10s"),
)
def snap_sandboxes(context: Context) -> None:
    args, console = context.args, context.console
    inventory = context.store.sandboxes(timeout=args.timeout.total_seconds(), settings_of=context.project)
    chosen = None if args.id is None else inventory.find(args.id)
    for failure in inventory.failures:
        message = f"{failure.provider} is left out: {failure.message}"
        console.warn(message, kind="provider_left_out")
    document = {"data": chosen or inventory.sandboxes, "meta": {"provider_errors": inventory.failures}}
    if inventory.sandboxes:
        console.result(document, _table([chosen] if chosen else inventory.sandboxes, console.paint))
    else:
        console.result(document, notice="No sandboxes")


def _table(sandboxes: Iterable[SandboxInfo], paint: Palette) -> list[str]:
    rows = [["PROVIDER", "ID", "STATE", "NETWORK", "CREATED", "RUN", "PROJECT"]]
    for item in sandboxes:
        created = item.created and text.time(item.created)
        id = text.short_id(item.id) if item.provider == "docker" else item.id
        cells = (item.provider, id, item.state, item.network, created, item.run, item.project)
        rows.append([cell or "-" for cell in cells])
    heading, *lines = text.columns(rows)
    return [paint("bold", heading), *lines]
