"""`watch`."""

from argparse import ArgumentParser

from snapstore import WatcherInfo
from snapstore_cli import arguments, exits, resident
from snapstore_cli.context import Command, Context
from snapstore_cli.output import text


def _arguments(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=("start", "stop", "status"))
    parser.add_argument(
        "folder", metavar="DIR", nargs="?", help="the folder (default: the enclosing project, or `.`)"
    )
    parser.add_argument(
        "--backend",
        choices=("inotify", "watchman"),
        help="with start: how to watch (default: inotify on Linux, Watchman elsewhere)",
    )
    parser.add_argument(
        "--idle",
        metavar="TIME",
        type=arguments.duration,
        default="8h",
        help="with start: stop after this long without use (default: 8h)",
    )


def _watch(context: Context) -> int:
    args, console = context.args, context.console
    project = context.project if args.folder is None else context.project_at(args.folder)
    if args.action == "start":
        with console.progress() as progress:
            watcher = project.start_watcher(backend=args.backend, idle=args.idle, progress=progress)
        resident.start(str(context.store.path))
    elif args.action == "stop":
        project.stop_watcher()
        resident.wake(str(context.store.path))
        watcher = WatcherInfo(running=False)
    else:
        watcher = project.watcher()
    folder = text.safe(str(project.folder))
    if watcher.problem:
        console.warn(text.safe(watcher.problem), console.hint(watcher.hint or ""), kind="watcher_failed")
    if args.json:
        console.print_json(watcher)
    elif watcher.problem:
        console.print([f"The watcher of {folder} is not working"])
    else:
        watching = f"Watching {text.count(watcher.folders, 'folder')} of {folder}"
        line = (
            f"{watching} with {watcher.backend} (pid {watcher.pid})"
            if watcher.running
            else f"Not watching {folder}"
        )
        if args.action == "status":
            console.print([line])
        else:
            console.notice(line)
    return exits.DONE


COMMANDS = {"watch": Command(_watch, _arguments, "snap watch start")}
