"""`watch`."""

from snapstore import WatcherInfo
from snapstore_cli import resident
from snapstore_cli.context import Context
from snapstore_cli.declarations import choice, command, option, positional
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
def snap_watch(context: Context) -> None:
    args, console = context.args, context.console
    project = context.project_at(args.folder)
    if args.action == "start":
        watcher = project.start_watcher(backend=args.backend, idle=args.idle, progress=console.progress())
        resident.start(str(context.store.path))
    elif args.action == "stop":
        project.stop_watcher()
        resident.wake(str(context.store.path))
        watcher = WatcherInfo(running=False)
    else:
        watcher = project.watcher()
    folder = text.safe(str(project.folder))
    if watcher.problem:
        console.warn(watcher.problem, hint=watcher.hint or "", kind="watcher_failed")
        console.result(watcher, [f"The watcher of {folder} is not working"])
        return
    watching = f"Watching {text.count(watcher.folders, 'folder')} of {folder} with {watcher.backend}"
    line = f"{watching} (pid {watcher.pid})" if watcher.running else f"Not watching {folder}"
    if args.action == "status":
        console.result(watcher, [line])
    else:
        console.result(watcher, notice=line)
