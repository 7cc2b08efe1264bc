"""Points the paths in a text that name the project at its workspace instead."""

import re
from functools import cached_property


class Redirect:
    def __init__(self, project: bytes, workspace: bytes) -> None:
        self.project = project
        self.workspace = workspace

    @cached_property
    def _mention(self) -> re.Pattern[bytes]:
        # The path must stand by itself, in a file URL, or after a compiler's -I or -L. The workspace comes
        # first, since it may lie inside the project.
        start = rb"(?:(?<![\w.\-/@~})*])|(?<=file://)|(?<=-[IL]))"
        either = re.escape(self.workspace) + b"|" + re.escape(self.project)
        return re.compile(start + b"(?:" + either + rb")(?![\w.\-\x80-\xff])")

    def is_needed(self, text: bytes) -> bool:
        return self.applied(text) != text

    def applied(self, text: bytes) -> bytes:
        return self._mention.sub(lambda _: self.workspace, text) if self.project in text else text
