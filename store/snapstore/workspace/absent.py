"""The workspace of a run that has none: it was released, or its results come from elsewhere."""

from collections.abc import Callable
from typing import NoReturn

from snapstore.errors import InputError
from snapstore.folder.scan.request import ScanRequest
from snapstore.history.runs import SandboxRecord
from snapstore.objects.ingest import Ingest
from snapstore.objects.trees import TreeEntry
from snapstore.remedies import Remedy, use_option
from snapstore.sandbox.process.supervision import Launch
from snapstore.sandbox.providers.interface import SandboxPaths
from snapstore.sandbox.resolution import Resolution
from snapstore.work import Work
from snapstore.workspace.protocol import Contents, Filled, Workspace

_START_WITH_WORKSPACE = use_option("must be left out for a run that has one", workspace=False)


class NoWorkspace(Workspace):
    has_files = False

    def __init__(self, run_name: str) -> None:
        self._run_name = run_name

    def record(self) -> SandboxRecord:
        return SandboxRecord()

    def fill(self, contents: Contents, work: Work) -> Filled:
        return Filled()

    def update(
        self,
        present: TreeEntry,
        unwritten: list[bytes],
        contents: Contents,
        before_writing: Callable[[], None],
        work: Work,
    ) -> NoReturn:
        self._refuse(_START_WITH_WORKSPACE)

    def scan(self, request: ScanRequest, ingest: Ingest, work: Work) -> NoReturn:
        self._refuse(use_option("passes its result, as does a tar", source=...))

    def prepared(self, paths: SandboxPaths, resolved: Resolution, launch: Launch) -> NoReturn:
        self._refuse(_START_WITH_WORKSPACE)

    def copy_to_home(self, paths: SandboxPaths, wanted: list[str]) -> NoReturn:
        self._refuse(_START_WITH_WORKSPACE)

    def _refuse(self, hint: Remedy | str) -> NoReturn:
        raise InputError("usage", f"run {self._run_name} has no workspace", hint)
