"""`bench`."""

import signal
from pathlib import Path

from snapstore import Progress
from snapstore_bench import report
from snapstore_bench.benchmark import benchmark
from snapstore_bench.peers import PEERS
from snapstore_cli.context import Context, require_folder
from snapstore_cli.declarations import command, option, positional
from snapstore_cli.output import text

_DEFAULT_FILES = 20_000
_MOST_FILES = 50_000_000


@command(
    "snap bench ~/src/monorepo --peers git,cp --repeat 1",
    positional("folder", "[DIR]", "the project to copy; it is not changed (default: a generated monorepo)"),
    option("--files N", f"how many files to generate (default: {_DEFAULT_FILES})"),
    option("--peers LIST", f"the tools to compare with: `none`, or some of {','.join(PEERS)}"),
    option("--repeat N", "how often to measure (default: 3)", default=3),
    option("--scratch DIR", "where to work (default: $TMPDIR or /var/tmp)", type=Path),
)
def snap_bench(context: Context) -> None:
    args, console = context.args, context.console
    files = _DEFAULT_FILES if args.files is None else args.files
    if args.repeat < 1 or not 2 <= files <= _MOST_FILES:
        raise context.usage_error(f"--repeat must be 1 or more, and --files from 2 to {_MOST_FILES:,}")
    if args.folder is not None:
        require_folder(args.folder)
        if args.files is not None:
            raise context.usage_error(
                "--files sets the size of a generated project, so it cannot be combined with DIR"
            )
    peers = (
        None if args.peers is None else sorted(set(args.peers.lower().replace(",", " ").split()) - {"none"})
    )
    # However it is ended, gigabytes of scratch files must go.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    progress = console.progress()

    def announce(step: str) -> None:
        if progress is not None:
            progress(Progress(text.safe(step), 0, 0, None))

    source = None if args.folder is None else Path(args.folder)
    results = benchmark(source, files, peers, args.repeat, args.scratch, announce)
    console.result(results, report.table(results), page=False)
