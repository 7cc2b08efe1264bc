"""`apply -p`: asks about each hunk, with the keys of `git add -p`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

from msgspec.structs import replace

from snapstore import Change, Hunk
from snapstore_cli.diffs import diff_view
from snapstore_cli.output import prompts
from snapstore_cli.output.console import Console

_KEYS = {
    "y": "apply this hunk",
    "n": "leave this hunk staged",
    "q": "quit, and apply only the hunks chosen so far",
    "a": "apply this hunk and the later ones in the file",
    "d": "leave this hunk and the later ones in the file",
    "j": "go to the next undecided hunk",
    "J": "go to the next hunk",
    "k": "go to the previous undecided hunk",
    "K": "go to the previous hunk",
    "s": "split this hunk into smaller ones",
    "p": "show this hunk again",
    "?": "show this help; Ctrl-C applies nothing",
}


@dataclass
class _Question:
    id: str
    hunk: Hunk | None
    """None for a change that can only be taken whole."""
    answer: bool | None = None


def choose_hunks(console: Console, changes: Iterable[Change], marks: Mapping[str, str]) -> list[str]:
    prompts.drop_typed_ahead()
    chosen = []
    for change in changes:
        is_divisible = (
            change.old and change.new and 0 < diff_view.changed_lines(change) <= diff_view.MOST_LINES_SHOWN
        )
        questions = [_Question(hunk.id or "", hunk) for hunk in change.hunks()] if is_divisible else []
        questions = questions or [_Question(change.id, None)]
        console.tell("", diff_view.heading(change, console.paint_notice, marks.get(change.path, "")))
        goes_on = _ask_about_file(console, change, questions)
        chosen += [question.id for question in questions if question.answer]
        if not goes_on:
            break
    return chosen


def _ask_about_file(console: Console, change: Change, questions: list[_Question]) -> bool:
    """Returns False if the user quits."""
    position = 0
    while any(question.answer is None for question in questions):
        current = questions[position]
        moves = _moves(questions, position)
        parts = list(_split(change, current.hunk)) if current.hunk else []
        keys = ["y", "n", "q", "a", "d", *moves, *(["s"] if len(parts) > 1 else []), "p", "?"]
        console.tell(
            *diff_view.lines_of(change, console.paint_notice, [current.hunk] if current.hunk else None)
        )
        question = f"({position + 1}/{len(questions)}) Apply this {'hunk' if current.hunk else 'change'}"
        while (key := _key(prompts.ask(console, f"{question} [{','.join(keys)}]?"))) not in keys[:-1]:
            console.tell(*(f"{each} - {_KEYS[each]}" for each in keys))
        if key == "q":
            return False
        if key == "s":
            questions[position : position + 1] = parts
        elif key in moves:
            position = moves[key]
        elif key != "p":
            current.answer = key in "ya"
            for later in questions[position:] if key in "ad" else ():
                later.answer = current.answer if later.answer is None else later.answer
            undecided = [index for index, each in enumerate(questions) if each.answer is None]
            position = next((index for index in undecided if index > position), min(undecided, default=0))
    return True


def _key(typed: str) -> str:
    return typed[:1] if typed[:1] in "JK" else typed[:1].lower()


def _moves(questions: list[_Question], position: int) -> dict[str, int]:
    later, earlier = range(position + 1, len(questions)), range(position - 1, -1, -1)
    targets = {
        "j": (index for index in later if questions[index].answer is None),
        "J": iter(later),
        "k": (index for index in earlier if questions[index].answer is None),
        "K": iter(earlier),
    }
    return {key: index for key, indexes in targets.items() if (index := next(indexes, None)) is not None}


def _split(change: Change, hunk: Hunk) -> Iterator[_Question]:
    """Each run of changed lines, with the unchanged ones on both sides of it."""
    runs = [list(lines) for _, lines in groupby(hunk.lines, lambda line: line.status == "context")]
    changed = [index for index, run in enumerate(runs) if run[0].status != "context"]
    ids = {bare.lines[0]: bare.id for bare in change.hunks(context=0)} if len(changed) > 1 else {}
    for index in changed if ids else ():
        lines = [line for run in runs[max(0, index - 1) : index + 2] for line in run]
        yield _Question(ids[runs[index][0]] or "", replace(hunk, lines=lines))
