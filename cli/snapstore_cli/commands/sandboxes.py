"""`sandboxes`."""

from argparse import ArgumentParser
from collections.abc import Iterable, Iterator
from datetime import timedelta

from snapstore import SandboxInfo
from snapstore_cli import arguments, exits
from snapstore_cli.context import Command, Context
from snapstore_cli.output import text
from snapstore_cli.output.console import Palette


def _sandboxes_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "id", metavar="ID", nargs="?", help="show one sandbox: its id, the start of its id, or its run's name"
    )
    parser.add_argument(
        "--timeout",
        metavar="T",
        type=arguments.duration,
        default=timedelta(seconds=10),
        help="how long to wait for each provider (default: 10s)",
    )


def _sandboxes(context: Context) -> int:
    args, console = context.args, context.console
    inventory = context.store.sandboxes(timeout=args.timeout.total_seconds(), settings_of=context.project)
    chosen = None if args.id is None else inventory.find(args.id)
    for failure in inventory.failures:
        message = f"{failure.provider} is left out: {text.safe(failure.message)}"
        console.warn(message, kind="provider_left_out")
    if args.json:
        console.print_json(
            {"data": chosen or inventory.sandboxes, "meta": {"provider_errors": inventory.failures}}
        )
        return exits.DONE
    if inventory.sandboxes:
        console.print(_table([chosen] if chosen else inventory.sandboxes, console.paint))
    else:
        console.notice("No sandboxes")
    return exits.DONE


def _table(sandboxes: Iterable[SandboxInfo], paint: Palette) -> Iterator[str]:
    rows = [["PROVIDER", "ID", "STATE", "NETWORK", "CREATED", "RUN", "PROJECT"]]
    for item in sandboxes:
        created = item.created and f"{item.created.astimezone():%Y-%m-%d %H:%M}"
        id = text.short_id(item.id) if item.provider == "docker" else item.id
        cells = (item.provider, id, item.state, item.network, created, item.run, item.project)
        rows.append([text.safe(cell or "-") for cell in cells])
    heading, *lines = text.columns(rows)
    yield paint("bold", heading)
    yield from lines


COMMANDS = {"sandboxes": Command(_sandboxes, _sandboxes_arguments, "snap sandboxes --json")}
