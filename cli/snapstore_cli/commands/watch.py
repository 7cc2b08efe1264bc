"""`watch`."""

from snapstore import WatcherInfo
from snapstore_cli import exits, resident
from snapstore_cli.context import Context
from snapstore_cli.declarations import (
    choice,
    command,
    option,
    positional,
)
from snapstore_cli.output import text


@command(
    "snap watch start",
    choice("action", ("start", "stop", "status")),
    positional("folder", "[DIR]", "the folder (default: the enclosing project, or `.`)"),
    choice(
        "--backend",
        ("inotify", "watchman"),
        "with start: how to watch (default: inotify on Linux, Watchman elsewhere)",
    ),
    option("--idle TIME", "with start: stop after this long without use (default: 8h)", default="8h"),
)
def snap_watch(context: Context) -> int:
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
