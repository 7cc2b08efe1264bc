"""Lists, adds, changes and deletes the comments of a run. The caller holds the store's lock."""

import os
import re
import time
from typing import NamedTuple

from msgspec.structs import replace

from snapstore.compare.line_diff import MAX_TEXT_BYTES
from snapstore.errors import DamageError, InputError, limit_passed
from snapstore.history import comments, refs, runs
from snapstore.history.comments import CommentRecord, CommentSide
from snapstore.history.run_history import RunHistory
from snapstore.history.runs import RunRecord, RunRef
from snapstore.objects import reserve
from snapstore.objects.paths import MAX_PATH_BYTES, printable
from snapstore.objects.transaction import Transaction
from snapstore.operations.comments.comment_places import Places, escaped, public_comment
from snapstore.remedies import use
from snapstore.results.comments import Comment, Comments
from snapstore.results.writes import ConflictError
from snapstore.session import Session, StrPath

MOST_TEXT_BYTES = 16_000
MOST_COMMENTS = 1000

_LONGEST_QUOTE = 500
_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Draft(NamedTuple):
    """A new comment as the caller gave it."""

    id: str | None
    text: str
    path: StrPath | None
    line: int | None
    side: CommentSide


def list_comments(session: Session, ref: RunRef, result: str | None, base: str | None) -> Comments:
    with session.objects.database.reading() as transaction:
        run = RunHistory.load(transaction, ref)
        stored = comments.of_run(transaction, ref.project, run.record)
    new, old = _trees(session, run, result, base)
    placed = Places(session.objects).of_all(stored, new, old)
    return Comments(new.hex(), old.hex(), tuple(public_comment(*each) for each in placed))


def add(session: Session, ref: RunRef, draft: Draft, result: str, base: str | None) -> Comment:
    comment, places = _checked(draft), Places(session.objects)
    if comment.side == "old" and comment.line is not None and base is None:
        remedy = "give the id of the tree that the line was seen in as `base`"
        raise InputError("usage", "a comment on an old line needs its base", remedy)
    new, old = _trees(session, session.load_history(ref), result, base)
    comment = replace(comment, result=new)
    if (path := comment.path) is None:
        return _store(session, ref, comment)
    if comment.line is None:
        comment = replace(comment, side="new" if places.has(new, path) else "old")
    tree, where = (old, "base") if comment.side == "old" else (new, "result")
    if not places.has(tree, path):
        where = "result" if comment.line is None else where
        message = f"that {where} of run {ref.name} has no file {printable(path)}"
        raise InputError("unknown_path", message, use("diff", "lists its changes", run=ref.name))
    if comment.line is not None:
        if (lines := places.lines(tree, path)) is None:
            raise InputError("usage", f"{printable(path)} is not a text file", "comment on the whole of it")
        if comment.line > len(lines):
            message = f"{printable(path)} has no line {comment.line:,} in that {where}"
            raise InputError("usage", message, f"it has {len(lines):,}")
        comment = replace(comment, quote=_quote(lines[comment.line - 1]))
    return _store(session, ref, replace(comment, tree=tree))


def import_comment(session: Session, ref: RunRef, draft: Draft, quote: str) -> Comment:
    """Its result is unknown, so every one that has that text at that line must lead to the same place."""
    comment, run, places = _checked(draft), session.load_history(ref), Places(session.objects)
    path, line = comment.path, comment.line
    if path is None or line is None:
        raise InputError("usage", "an imported comment needs a path and a line", "give both")
    # The page showed the CR of a line whose neighbours had none.
    quote = _valid(quote, "quote").removesuffix("\\r")
    comment = replace(comment, quote=_quote(quote))
    if len({each.index for each in run.results} - {0}) < run.last_index:
        # The upgrade has no record of a result that was forgotten before it.
        return _store(session, ref, comment)
    if comment.side == "new":
        present, seen = run.latest.tree, [each.tree for each in run.results if each.origin != "copy_in"]
    elif any(edit.path == path for write in run.family.writes for edit in write.received):
        # The bases between two applies are not kept.
        return _store(session, ref, comment)
    else:
        present, seen = session.base_of(run), [each.base for each in run.results if each.base]

    def has_line(tree: bytes) -> bool:
        return list(map(escaped, (places.lines(tree, path) or [])[line - 1 : line])) == [quote]

    try:
        matching = list(filter(has_line, dict.fromkeys(seen)))
        found = {places.follow(tree, path, line, present) for tree in matching}
    except DamageError:
        # It may have been written on a result that has been forgotten.
        return _store(session, ref, comment)
    if len(found) == 1:
        result = matching[-1] if comment.side == "new" and len(matching) == 1 else None
        comment = replace(comment, tree=matching[-1], result=result)
    return _store(session, ref, comment)


def edit(
    session: Session,
    ref: RunRef,
    id: str,
    *,
    text: str | None,
    resolved: bool | None,
    resend: bool,
    expect: int | None,
) -> Comment:
    text = None if text is None else _checked_text(text)
    with session.objects.database.writing() as transaction:
        run = runs.load_run(transaction, ref)
        comment = _load(transaction, ref, run, id)
        is_new_text = text not in (None, comment.text)
        # A retry finds its own text there, and is no conflict.
        if expect not in (None, comment.revision) and (text is None or is_new_text):
            message = f"the comment {id} has been changed meanwhile"
            raise ConflictError("unexpected_comment", message, "read it again")
        if is_new_text or resend:
            fresh = {"revision": comment.revision + 1, "sent_ns": None, "resolved": False}
            comment = replace(comment, text=text or comment.text, **fresh)
        if resolved is not None:
            comment = replace(comment, resolved=resolved)
        comments.save(transaction, ref.project, run, comment)
    return _placed(session, ref, comment)


def delete(session: Session, ref: RunRef, id: str) -> Comment:
    with reserve.available(session.objects.layout), session.objects.database.writing() as transaction:
        run = runs.load_run(transaction, ref)
        comment = _load(transaction, ref, run, id)
        comments.delete(transaction, ref.project, run, id)
    return _placed(session, ref, comment)


def mark_sent(session: Session, ref: RunRef, revisions: dict[str, int]) -> tuple[str, ...]:
    """It needs no lock on the store. One that was resolved meanwhile has been sent all the same."""
    marked, now = [], time.time_ns()
    with reserve.available(session.objects.layout), session.objects.database.writing() as transaction:
        run = runs.load_run(transaction, ref)
        for comment in comments.of_run(transaction, ref.project, run):
            if revisions.get(comment.id) == comment.revision:
                comments.save(transaction, ref.project, run, replace(comment, sent_ns=comment.sent_ns or now))
                marked.append(comment.id)
    return tuple(marked)


def _trees(session: Session, run: RunHistory, result: str | None, base: str | None) -> tuple[bytes, bytes]:
    def resolved(word: str) -> bytes:
        return refs.resolve_word(session.objects, run.ref.project, word).tree

    tree = run.latest.tree if result is None else resolved(result)
    own = next((each for each in reversed(run.results) if each.tree == tree), None)
    if own is None:
        message = f"{printable(result or '')} is not a result of run {run.name}"
        raise InputError("unknown_ref", message, f"its latest is {run.name}@result")
    return tree, session.base_of(run, own) if base is None else resolved(base)


def _store(session: Session, ref: RunRef, comment: CommentRecord) -> Comment:
    with session.objects.database.writing() as transaction:
        run = runs.load_run(transaction, ref)
        if (earlier := comments.find(transaction, ref.project, run, comment.id)) is None:
            runs.require_not_discarded(run)
            if comments.count(transaction, ref.project, run) >= MOST_COMMENTS:
                message = f"run {ref.name} has {MOST_COMMENTS:,} comments, which is the limit"
                raise limit_passed(message, "delete some that are resolved")
            comments.save(transaction, ref.project, run, comment)
        elif not _repeats(comment, earlier):
            message = f"run {ref.name} has another comment with the id {comment.id}"
            raise InputError("comment_exists", message, "edit that one, or choose another id")
    return _placed(session, ref, earlier or comment)


def _repeats(comment: CommentRecord, earlier: CommentRecord) -> bool:
    is_same_place = (comment.path, comment.side, comment.line) == (earlier.path, earlier.side, earlier.line)
    was_edited = earlier.revision != _first_revision(earlier.created_ns)
    return is_same_place and (comment.text == earlier.text or was_edited)


def _first_revision(created_ns: int) -> int:
    """Not 1, or a late mark or edit would pass for a new comment that reuses the id, even in a later run."""
    return created_ns % 10**12


def _placed(session: Session, ref: RunRef, comment: CommentRecord) -> Comment:
    trees = _trees(session, session.load_history(ref), None, None)
    return public_comment(comment, Places(session.objects).of(comment, *trees))


def _load(transaction: Transaction, ref: RunRef, run: RunRecord, id: str) -> CommentRecord:
    if comment := _ID.fullmatch(id) and comments.find(transaction, ref.project, run, id):
        return comment
    message = f"run {ref.name} has no comment {printable(id)}"
    raise InputError("unknown_comment", message, "list its comments to see their ids")


def _checked(draft: Draft) -> CommentRecord:
    id = os.urandom(4).hex() if draft.id is None else draft.id
    if not _ID.fullmatch(id):
        hint = "use up to 64 letters, digits, `-` and `_`"
        raise InputError("usage", f"'{printable(id)}' cannot be the id of a comment", hint)
    if draft.side not in ("new", "old"):
        raise InputError("usage", f"a comment cannot be on the side {draft.side!r}", "give `new` or `old`")
    path = None if draft.path is None else refs.normalize_path(draft.path) or None
    if path is not None and len(path) > MAX_PATH_BYTES:
        raise InputError("unknown_path", f"no file can have the path {printable(path)}", "check the path")
    if draft.line is not None and (path is None or not 0 < draft.line <= MAX_TEXT_BYTES):
        message = "a comment on a line needs a path" if path is None else f"no file has a line {draft.line}"
        raise InputError("usage", message, "name a file, and count its lines from 1")
    text, side, now = _checked_text(draft.text), draft.side if path else "new", time.time_ns()
    return CommentRecord(id, text, now, path=path, side=side, line=draft.line, revision=_first_revision(now))


def _checked_text(text: str) -> str:
    text = _valid(text, "comment").replace("\r\n", "\n").strip("\n").rstrip()
    if not text:
        raise InputError("usage", "the comment is empty", "say what should change")
    if (size := len(text.encode())) > MOST_TEXT_BYTES:
        message = f"the comment has {size:,} bytes, and the limit is {MOST_TEXT_BYTES:,}"
        raise limit_passed(message, "shorten it, or make it several")
    return text


def _valid(text: str, what: str) -> str:
    if re.search("[\ud800-\udfff]", text):
        raise InputError("usage", f"the {what} is not valid Unicode", "give it as UTF-8")
    return text


def _quote(line: str | bytes) -> str:
    text = escaped(line[: 8 * _LONGEST_QUOTE])
    return text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 3] + "..."
