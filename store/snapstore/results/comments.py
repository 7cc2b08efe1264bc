"""Review comments as callers see them."""

from datetime import datetime

from msgspec import Struct

from snapstore.history.comments import CommentSide, CommentState


class Comment(Struct, frozen=True):
    """A remark on a line, on a file (no `original_line`) or on the whole run (no `path`)."""

    id: str
    revision: int
    """It rises when the text is edited, and when the comment is to be sent again."""
    text: str
    state: CommentState
    """Only an `open` one goes into the next prompt."""
    path: str | None
    """Where its file is now. For an outdated comment whose file is gone, where that was."""
    side: CommentSide
    """`new` counts lines in the run's result, and `old` in its base."""
    line: int | None
    """Where its line is now, from 1. None if it is outdated."""
    outdated: bool
    original_line: int | None
    quote: str | None
    """The start of its line's text, with control characters escaped."""
    result: str | None
    """The id of the result that it was written on, if that is known."""
    created: datetime
    sent: datetime | None


class Comments(Struct, frozen=True):
    """A run's comments by path and line, and the ids of the two trees in which they are placed."""

    result: str
    base: str
    comments: tuple[Comment, ...]


class CommentPrompt(Struct, frozen=True):
    """The open comments as a prompt for an agent. Both fields are empty if none is open."""

    text: str
    revisions: dict[str, int]
    """Of the comments in `text`, by their ids. `Run.mark_comments_sent` takes it."""
