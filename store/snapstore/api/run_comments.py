"""The methods of `Run` that deal with its review comments."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

from snapstore import operations
from snapstore.history.runs import RunRef
from snapstore.session import Session, StrPath

if TYPE_CHECKING:
    from snapstore.results.comments import Comment, CommentPrompt, Comments


class RunComments:
    _session: Session
    _ref: RunRef

    def comments(self, *, result: str | None = None, base: str | None = None) -> "Comments":
        """Returns all of the run's comments, each at the place that its line has now, or as outdated.

        `result` and `base` place them in another diff than that of the staged changes.
        """
        with self._session.working():
            return operations.commenting.list_comments(self._session, self._ref, result, base)

    def add_comment(
        self,
        text: str,
        *,
        result: str,
        path: StrPath | None = None,
        line: int | None = None,
        side: Literal["new", "old"] = "new",
        base: str | None = None,
        id: str | None = None,
    ) -> "Comment":
        """Adds a comment on a line, on a whole file, or on the whole run.

        `result` is the one that its author saw, which need not be the latest. With `side="old"`, `path` and
        `line` are those of `base`, the other side of that diff. A retry with the same `id` adds nothing.
        A text has at most 16,000 bytes, and a run at most 1,000 comments.
        """
        draft = operations.commenting.Draft(id, text, path, line, side)
        with self._session.working():
            return operations.commenting.add(self._session, self._ref, draft, result, base)

    def import_comment(
        self, text: str, *, id: str, path: StrPath, line: int, quote: str, side: Literal["new", "old"] = "new"
    ) -> "Comment":
        """Adds a comment whose result is not known, such as one that a browser has kept.

        It is outdated unless `quote`, the text of its line, proves its place.
        """
        draft = operations.commenting.Draft(id, text, path, line, side)
        with self._session.working():
            return operations.commenting.import_comment(self._session, self._ref, draft, quote)

    def edit_comment(
        self,
        id: str,
        *,
        text: str | None = None,
        resolved: bool | None = None,
        resend: bool = False,
        expect: int | None = None,
    ) -> "Comment":
        """Changes, resolves or reopens a comment. A new text, or `resend`, puts it into the next prompt.

        With `expect`, it raises ConflictError unless the comment still has that revision.
        """
        with self._session.working():
            return operations.commenting.edit(
                self._session, self._ref, id, text=text, resolved=resolved, resend=resend, expect=expect
            )

    def delete_comment(self, id: str) -> "Comment":
        with self._session.working():
            return operations.commenting.delete(self._session, self._ref, id)

    def comment_prompt(self) -> "CommentPrompt":
        """Returns the open comments as a prompt, with the lines of the latest result. It marks nothing."""
        with self._session.working():
            return operations.comment_prompt.prompt_of(self._session, self._ref)

    def mark_comments_sent(self, revisions: Mapping[str, int]) -> tuple[str, ...]:
        """Marks those of a `CommentPrompt` that have not been edited since, and returns their ids."""
        with self._session.working():
            return operations.commenting.mark_sent(self._session, self._ref, dict(revisions))
