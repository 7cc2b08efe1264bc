"""What a run may change in its agent's login: the tokens, and nothing that could be a setting. It is pure."""

import json
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any, TypeAlias

Document: TypeAlias = dict[str, Any]
Tokens: TypeAlias = dict[tuple[str, ...], Any]
"""By the keys that lead to each."""


def parse(content: bytes) -> Document | None:
    """None for what is no login, such as a file that is half written."""
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None


def tokens_of(document: Document, fields: Sequence[str]) -> Tokens:
    return {keys: value for field in fields for keys, value in _matches(document, field.split("."), ())}


def _matches(value: Any, pattern: list[str], keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if not pattern:
        # An agent that could not renew a token may blank it, and that must not log the other runs out.
        if value and all(isinstance(item, str | int | float) for item in _listed(value)):
            yield keys, value
    elif isinstance(value, dict):
        for key in value if pattern[0] == "*" else value.keys() & pattern[:1]:
            yield from _matches(value[key], pattern[1:], (*keys, key))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def renewed(login: Document, before: Tokens, after: Tokens, *, may_add: bool) -> Document:
    """`login` with what a run changed between `before` and `after`. Only `may_add` lets it add an entry."""
    result = deepcopy(login)
    for keys, value in after.items():
        if value != before.get(keys) and (may_add or login.get(keys[0])):
            table = result
            for key in keys[:-1]:
                if not isinstance(table.get(key), dict):
                    table[key] = {}
                table = table[key]
            table[keys[-1]] = value
    return result
