"""Hints for a `snap diff` that is valid, but probably not what was meant."""

import os
import shlex
from collections.abc import Iterator
from contextlib import suppress

from snapstore import Diff, InputError
from snapstore_cli.context import Context
from snapstore_cli.diffs.diff_inputs import DiffInputs, is_path


def for_likely_mistakes(context: Context, inputs: DiffInputs, result: Diff) -> Iterator[str]:
    old, new = context.args.old, context.args.new
    if not result:
        return
    if new is None and _is_run(context, inputs, old):
        yield (
            f"this went from the result of run {old} to the project as it is now; "
            f"`snap diff --run {shlex.quote(old)}` shows what the run changed"
        )
    if new is not None and not is_path(old) and _is_subfolder(new, inputs) and ":" not in old:
        yield (
            f"this compared all of {old} with the folder {new}; "
            f"`snap diff {shlex.quote(old)} -- {shlex.quote(new)}` shows the changes in that folder"
        )
    for word, status in ((old, "deleted"), (new, "added")):
        if word and os.path.isfile(word) and (top := _unmatched_top_folder(result, status)):
            yield f"to compare what is inside {top}/, write `{shlex.quote(f'{word}:{top}')}`"


def _is_run(context: Context, inputs: DiffInputs, word: str) -> bool:
    with suppress(InputError):
        if inputs.has_store and not is_path(word) and word not in context.project.tags():
            return context.project.run(word).name == word
    return False


def _is_subfolder(word: str, inputs: DiffInputs) -> bool:
    return os.path.isdir(word) and os.path.realpath(word).startswith(f"{inputs.folder}/")


def _unmatched_top_folder(result: Diff, status: str) -> str | None:
    """The one folder that holds every path with that status, if no file is modified."""
    tops, has_others = set(), False
    for change in result:
        top, slash, _ = change.path.partition("/")
        if change.status not in ("added", "deleted") or (change.status == status and not slash):
            return None
        if change.status == status:
            tops.add(top)
        else:
            has_others = True
    return tops.pop() if len(tops) == 1 and has_others else None
