"""What to do about an error, as facts, and its two wordings: a Python call and a `snap` command."""

from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct

# The words that do the same as a method on the command line. Any other command has the method's name.
COMMANDS = {
    "Remote.log": "snap remote log URL",
    "Remote.tags": "snap remote ls URL",
    "Store.open": "",
    "Store.project": "",
    "TaskBoard.clear": "snap tasks clear",
    "TaskBoard.retry": "snap tasks retry",
    "TaskBoard.status": "snap tasks status",
    "add_comment": "snap comments",
    "apply_between": "snap apply --between",
    "checkpoint": "snap hook install AGENT",
    "copy_in": "snap run",
    "copy_out": "snap out",
    "edit_comment": "snap comments",
    "import_tree": "snap import",
    "policy": "snap policy show",
    "recover": "snap",
    "runs": "snap ps",
    "start": "snap run --detach",
    "tags": "snap tag",
    "trust": "--trust",
    "undo_last": "snap undo",
}
# The flag of a keyword argument, and what stands for its value. Any other flag has the argument's name.
FLAGS = {
    "allow_hosts": "--allow-host HOST",
    "branch": "--branch NAME",
    "continue_run": "--continue NAME",
    "entries": "--entry N",
    "exclude": "--exclude PATTERN",
    "folder": "-C DIR",
    "image": "--image NAME",
    "path": "--store DIR",
    "paths": "-- PATH",
    "publish": "--publish PORT",
    "ray": "--ray ADDRESS",
    "read_only": "--ro PATH",
    "recursive": "-r",
    "remote": "--remote URL",
    "resend": "--resend last",
    "setup": "--setup CMD",
    "skip_conflicts": "--on-conflict skip",
    "source": "--from DIR",
    "tags": "--tag NAME",
    "text": "--add TEXT",
    "to": "--to DIR",
    "with_paths": "--with PATH",
}


class Remedy(Struct, frozen=True):
    """A call that gets past an error, or that tells more about it."""

    method: str | None
    """None means the call that failed, made again with `options`."""
    effect: str
    """The rest of a sentence whose subject is the call, such as "stages it"."""
    arguments: tuple[str, ...]
    options: dict[str, object]
    """Keyword arguments. `...` stands for a value that the caller chooses."""
    run: str | None = None
    """The name of the run, if `method` is one of `Run`."""


def use(method: str, effect: str, /, *arguments: str, run: str | None = None, **options: object) -> Remedy:
    return Remedy(method, effect, arguments, options, run)


def use_option(effect: str, /, **options: object) -> Remedy:
    return Remedy(None, effect, (), options)


def worded(remedies: Iterable[Remedy | str], spell: Callable[[Remedy], str]) -> str:
    return "; ".join(way if isinstance(way, str) else f"`{spell(way)}` {way.effect}" for way in remedies)


def call(remedy: Remedy) -> str:
    options = (f"{name}={'...' if value is ... else repr(value)}" for name, value in remedy.options.items())
    listed = ", ".join([*map(repr, remedy.arguments), *options])
    return f"{remedy.method}({listed})" if remedy.method else listed


def command(remedy: Remedy) -> str:
    import shlex

    words = COMMANDS.get(remedy.method, f"snap {remedy.method}").split() if remedy.method else []
    if remedy.run:
        # A bare word after `diff` is a tree.
        words += ["--run", remedy.run] if remedy.method == "diff" else [remedy.run]
    words += remedy.arguments
    for name, value in remedy.options.items():
        words += _flags(name, value)
    return shlex.join(words)


def flag_of(option: str) -> list[str]:
    """The flag, and then what stands for its value, if anything does."""
    return FLAGS.get(option, f"--{option.replace('_', '-')}").split()


def _flags(name: str, value: object) -> Iterator[str]:
    flag, *placeholder = flag_of(name)
    if value is False:
        yield f"--no-{flag[2:]}"
    elif value is True or value is ...:
        yield from (flag, *placeholder)
    else:
        for item in value if isinstance(value, list) else [value]:
            yield from (flag, str(item))
