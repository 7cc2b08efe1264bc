"""`bench`."""

import signal
from argparse import ArgumentParser
from pathlib import Path

from snapstore import Progress
from snapstore_bench import report
from snapstore_bench.benchmark import benchmark
from snapstore_bench.peers import PEERS
from snapstore_cli import arguments, exits
from snapstore_cli.context import Command, Context, require_folder
from snapstore_cli.output import text

_DEFAULT_FILES = 20_000
_MOST_FILES = 50_000_000


def _bench_arguments(parser: ArgumentParser) -> None:
    natural = arguments.natural
    parser.add_argument(
        "folder",
        metavar="DIR",
        nargs="?",
        help="the project to copy; it is not changed (default: a generated monorepo)",
    )
    parser.add_argument(
        "--files", metavar="N", type=natural, help=f"how many files to generate (default: {_DEFAULT_FILES})"
    )
    parser.add_argument(
        "--peers", metavar="LIST", help=f"the tools to compare with: `none`, or some of {','.join(PEERS)}"
    )
    parser.add_argument(
        "--repeat", metavar="N", type=natural, default=3, help="how often to measure (default: 3)"
    )
    parser.add_argument(
        "--scratch", metavar="DIR", type=Path, help="where to work (default: $TMPDIR or /var/tmp)"
    )


def _bench(context: Context) -> int:
    args, console = context.args, context.console
    files = _DEFAULT_FILES if args.files is None else args.files
    if args.repeat < 1 or not 2 <= files <= _MOST_FILES:
        raise arguments.usage_error(
            "bench", f"--repeat must be 1 or more, and --files from 2 to {_MOST_FILES:,}"
        )
    if args.folder is not None:
        require_folder(args.folder)
        if args.files is not None:
            raise arguments.usage_error(
                "bench", "--files sets the size of a generated project, so it cannot be combined with DIR"
            )
    peers = (
        None if args.peers is None else sorted(set(args.peers.lower().replace(",", " ").split()) - {"none"})
    )
    # However it is ended, gigabytes of scratch files must go.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with console.progress() as progress:

        def announce(step: str) -> None:
            if progress is not None:
                progress(Progress(text.safe(step), 0, 0, None))

        source = None if args.folder is None else Path(args.folder)
        results = benchmark(source, files, peers, args.repeat, args.scratch, announce)
    if args.json:
        console.print_json(results)
    else:
        console.print(report.table(results), page=False)
    return exits.DONE


COMMANDS = {"bench": Command(_bench, _bench_arguments, "snap bench ~/src/monorepo --peers git,cp --repeat 1")}
