"""Reads a Git revision as a tar file, where Git is installed."""

import os
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import IO, Any

from snapstore.errors import InputError, MachineError, os_errors
from snapstore.folder.scan.request import ScanRequest
from snapstore.history.refs import normalize_path
from snapstore.objects.trees import TreeEntry
from snapstore.operations.exchange import archives
from snapstore.results.diff import TreeView
from snapstore.transfer.tar.tar_file import TarFile
from snapstore.work import Work

# These would make an archive differ from a checkout, or start a program such as Git LFS.
_ATTRIBUTES = "* -export-ignore -export-subst -filter\n"


class Revision(TarFile, frozen=True, kw_only=True, weakref=True):
    """Its file has no name, so nothing is left of it however the process ends."""

    ref: str
    file: IO[bytes]

    def __str__(self) -> str:
        return self.ref

    def view(self, request: ScanRequest, work: Work) -> TreeView:
        # On macOS, whoever opens /dev/fd/N shares the position of that descriptor.
        self.file.seek(0)
        view = archives.view(self, request, work, None)

        def open_content(path: bytes, entry: TreeEntry) -> Iterator[bytes]:
            self.file.seek(0)
            yield from view.open(path, entry)

        return view._replace(open=open_content)


def find(folder: bytes, ref: str) -> Revision | None:
    """What `folder` holds in `REVISION[:PATH]`, or None if Git knows no such revision."""
    word, _, sub_path = ref.partition(":")
    if not word or word.startswith("-") or "\0" in ref or shutil.which("git") is None:
        return None
    if (tree := _object_id(folder, f"{word}:./")) is None:
        return None
    if _object_id(folder, f"{tree}:{os.fsdecode(normalize_path(sub_path))}") is None:
        raise InputError("unknown_path", f"there is no {sub_path} in {word}", "`git ls-tree` lists its paths")
    with os_errors():
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        revision = Revision(f"/dev/fd/{file.fileno()}", sub_path=sub_path, ref=ref, file=file)
        weakref.finalize(revision, file.close)
        _export(folder, tree, file)
        file.seek(0)
    return revision


def _object_id(folder: bytes, name: str) -> str | None:
    words: list[str | bytes] = ["git", "-C", folder, "rev-parse", "--verify", "--quiet", name]
    done = subprocess.run(words, stdin=DEVNULL, capture_output=True)
    return done.stdout.decode().strip() if done.returncode == 0 else None


def _export(folder: bytes, tree: str, archive: IO[bytes]) -> None:
    """Only `info/attributes` outranks a tree's own attributes, so Git works in a scratch repository."""
    objects = os.path.join(folder, _git(folder, "rev-parse", "--git-path", "objects"))
    object_format = b"--object-format=" + _git(folder, "rev-parse", "--show-object-format")
    with tempfile.TemporaryDirectory(prefix="snap-revision-") as scratch:
        Path(scratch, "info").mkdir()
        Path(scratch, "info/attributes").write_text(_ATTRIBUTES)
        variables = {**os.environ, "GIT_DIR": scratch, "GIT_OBJECT_DIRECTORY": f"{scratch}/objects"}
        _git(scratch, "init", "--quiet", "--bare", "--template=", object_format, env=variables)
        Path(scratch, "objects/info/alternates").write_bytes(objects + b"\n")
        _git(scratch, "archive", "--format=tar", tree, env=variables, stdout=archive)


def _git(folder: str | bytes, *words: str | bytes, stdout: int | IO[bytes] = PIPE, **options: Any) -> bytes:
    done = subprocess.run(["git", *words], cwd=folder, stdin=DEVNULL, stdout=stdout, stderr=PIPE, **options)
    if done.returncode:
        message = f"Git could not read the revision: {os.fsdecode(done.stderr).strip()[-300:]}"
        raise MachineError("git_failed", message, "`git archive REVISION | snap diff - .` is another way")
    return (done.stdout or b"").removesuffix(b"\n")
