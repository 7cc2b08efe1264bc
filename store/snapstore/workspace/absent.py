"""The workspace of a run that has none: it was released, or its results come from elsewhere."""

from typing import NoReturn

from snapstore.errors import InputError
from snapstore.history.runs import SandboxRecord
from snapstore.remedies import Remedy, use_option
from snapstore.work import Work
from snapstore.workspace.protocol import Contents, Filled, Workspace


class NoWorkspace(Workspace):
    has_files = False

    def __init__(self, run_name: str) -> None:
        self._run_name = run_name

    def record(self) -> SandboxRecord:
        return SandboxRecord()

    def fill(self, contents: Contents, work: Work) -> Filled:
        return Filled()

    def scan(self, *_: object, **__: object) -> NoReturn:
        self._refuse(use_option("passes its result, as does a tar", source=...))

    def _refuse_use(self, *_: object, **__: object) -> NoReturn:
        self._refuse(use_option("must be left out for a run that has one", workspace=False))

    update = prepared = _refuse_use

    def _refuse(self, hint: Remedy | str) -> NoReturn:
        raise InputError("usage", f"run {self._run_name} has no workspace", hint)
