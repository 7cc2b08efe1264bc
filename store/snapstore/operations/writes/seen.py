"""The `seen` token: names both sides of a write as a preview found them, so that the write can insist on it.

It is a digest of the incoming side, and then one entry for each path at which the folder differs from what
the write starts from. So a write of some of the previewed paths ignores later edits to the others.
"""

from collections.abc import Mapping

from blake3 import blake3

from snapstore.compare.edits import State, is_folder
from snapstore.compare.plan import Target
from snapstore.objects import paths

_DIGITS = 16


def token(incoming: object, usual: Mapping[bytes, State | None], target: Target) -> str:
    """`usual` has the state that the write starts from at each of its paths."""
    found = ((path, _departure(path, state, target)) for path, state in usual.items())
    return ".".join([_digest(incoming), *(_digest(path) + digest for path, digest in found if digest)])


def names_incoming(seen: str, incoming: object) -> bool:
    return seen.partition(".")[0] == _digest(incoming)


def changed_paths(seen: str, usual: Mapping[bytes, State | None], target: Target) -> list[bytes]:
    then = {entry[:_DIGITS]: entry[_DIGITS:] for entry in seen.split(".")[1:]}
    return [
        path for path, state in usual.items() if _departure(path, state, target) != then.get(_digest(path))
    ]


def _departure(path: bytes, usual: State | None, target: Target) -> str | None:
    """A digest of all that can decide a conflict at `path`, or None if that is just the usual state."""
    present = target.state(path)
    if is_folder(present):
        return _digest(sorted(target.names_in(path)))
    above = None if present else next(filter(None, map(target.state, paths.parents(path))), None)
    obstacle = None if is_folder(above) else above
    if obstacle is None and _content(present) == _content(usual):
        return None
    return _digest((_content(present), _content(obstacle)))


def _content(state: State | None) -> tuple[int, bytes] | None:
    return None if state is None else (-1 if state.kind is None else int(state.kind), state.id)


def _digest(value: object) -> str:
    return blake3(repr(value).encode()).hexdigest()[:_DIGITS]
