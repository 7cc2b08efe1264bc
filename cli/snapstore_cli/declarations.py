"""How a command declares its arguments. Each is spelled as the help shows it, such as `-n --limit N`."""

import argparse
from collections.abc import Callable, Iterable
from functools import partial
from operator import methodcaller
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import snapstore

if TYPE_CHECKING:
    from snapstore_cli.context import Context

Argument: TypeAlias = Callable[["argparse._ActionsContainer"], object]
"""Adds itself to a parser or a group."""
Handler: TypeAlias = Callable[["Context"], int | None]
"""Returns the exit code. None means 0."""

PATHS = "[-- PATH...]"


class Command(NamedTuple):
    run: Handler
    add_arguments: Argument
    example: str
    tail: str
    """How the usage line shows what may follow `--`. Without it, `--` only ends the options."""
    failure_code: int | None
    """The exit code for any error that it raises, in place of the error's own."""


def command(
    example: str, *arguments: Argument, tail: str = "", failure_code: int | None = None
) -> Callable[[Handler], Command]:
    return lambda run: Command(run, together(*arguments), example, tail, failure_code)


def together(*arguments: Argument) -> Argument:
    return lambda parser: [add(parser) for add in arguments]


def group(title: str, *arguments: Argument) -> Argument:
    return lambda parser: together(*arguments)(parser.add_argument_group(title))


def one_of(*arguments: Argument) -> Argument:
    return lambda parser: together(*arguments)(parser.add_mutually_exclusive_group())


def positional(name: str, shown: str, help: str, **more: Any) -> Argument:
    """`shown` is such as `REF`, `[REF]` or `[REF...]`."""
    nargs = "*" if shown.endswith("...]") else "?" if shown.endswith("]") else None
    return methodcaller("add_argument", name, metavar=shown.strip("[.]"), nargs=nargs, help=help, **more)


def option(spelling: str, help: str, **more: Any) -> Argument:
    """The word for its value also says how that is read: see `_READERS`."""
    words = spelling.split()
    flags = [word for word in words if word.startswith("-")]
    values = tuple(words[len(flags) :])
    shape = {"metavar": values, "nargs": len(values)} if values[1:] else {"metavar": values[0]}
    more.setdefault("type", _READERS.get(values[0]))
    return methodcaller("add_argument", *flags, help=help, **shape, **more)


def repeated(spelling: str, help: str, **more: Any) -> Argument:
    return option(spelling, help, action="append", default=[], **more)


def choice(name: str, choices: Iterable[str], help: str | None = None, **more: Any) -> Argument:
    return methodcaller("add_argument", name, choices=choices, help=help, **more)


def switch(flags: str, help: str, *, negatable: bool = False, **more: Any) -> Argument:
    action = argparse.BooleanOptionalAction if negatable else "store_true"
    return methodcaller("add_argument", *flags.split(), action=action, help=help, **more)


def _label(value: str) -> tuple[str, str]:
    key, equals, text = value.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError(f"'{value}' is not of the form KEY=VALUE")
    return key, text


def _natural(value: str) -> int:
    if not (value.isascii() and value.isdigit() and len(value) <= 18):
        raise argparse.ArgumentTypeError(f"'{value}' is not a whole number of 0 or more")
    return int(value)


def _quantity(parse: str, value: str, **options: bool) -> object:
    """`parse` is only a name, since the library imports that function on first use."""
    try:
        return getattr(snapstore, parse)(value, **options)
    except snapstore.InputError as error:
        raise argparse.ArgumentTypeError(error.message) from None


_READERS = {
    **dict.fromkeys(("N", "PORT"), _natural),
    **dict.fromkeys(("T", "TIME"), partial(_quantity, "parse_duration")),
    "AGE": partial(_quantity, "parse_duration", needs_unit=True),
    "SIZE": partial(_quantity, "parse_size"),
    "K=V": _label,
}
