"""Finds the command in a command line, before any parser has been imported."""

_OPTIONS_WITH_VALUE = frozenset(
    {"--store", "-C", "-qC", "--project", "--namespace", "-j", "-qj", "--jobs", "--color"}
)


def position(argv: list[str]) -> int:
    index = 0
    while index < len(argv) and argv[index].startswith("-"):
        index += 2 if argv[index] in _OPTIONS_WITH_VALUE else 1
    return index


def name(argv: list[str]) -> str | None:
    return next(iter(argv[position(argv) :]), None)


def is_hook_run(argv: list[str]) -> bool:
    """That command exits with 0 whatever happens, since another code could block an agent."""
    return name(argv) == "hook" and name(argv[position(argv) + 1 :]) == "run"
