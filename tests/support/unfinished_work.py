"""A store with an open run, a staged run, an undo point, an interrupted apply and tasks."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from snapstore import Store, TaskBoard
from support.files import read

_PARTS = ("store", "project")


class UnfinishedWork:
    def __init__(self, top, env=None):
        """`env` can choose another release."""
        self.top, self.store, self.project = top, top / "store", top / "project"
        script = Path(__file__).with_name("begin_work.py")
        subprocess.run([sys.executable, script], cwd=top, env={**os.environ, **(env or {})}, check=True)
        for part in _PARTS:
            shutil.copytree(top / part, top / "saved" / part, symlinks=True)

    def put_back(self):
        for part in _PARTS:
            shutil.rmtree(self.top / part)
            shutil.copytree(self.top / "saved" / part, self.top / part, symlinks=True)

    def history(self):
        with Store.open(self.store) as store:
            project = store.project(self.project)
            tasks, interruption = TaskBoard(project).status().tasks, project.interruption().message
            return list(project.log()), project.tags(), project.runs(all=True), interruption, tasks

    def finish(self):
        with Store.open(self.store) as store:
            project = store.project(self.project)
            messages = [entry.message for entry in project.log() if entry.kind == "snapshot"]
            assert messages[-2:] == ["second", "first"]
            assert b"".join(project.cat("v1:src/main")).endswith(b"line 199\nfirst")
            project.recover("apply")
            assert (self.project / "undoable").exists()
            project.run("undoable").undo()
            project.run("staged").apply()
            project.run("open").stop()
            project.run("open").apply()
            assert TaskBoard(project).run(jobs=1).goals[0].status == "completed"
            project.run("tasks").apply()
            files = read(self.project)
            assert files.pop("large") == b"".join(project.cat("v1:large"))
            assert files.pop("src/main").endswith(b"second")
            assert files == {
                **dict.fromkeys(["a", "b"], b"a\n"),
                **dict.fromkeys(["one", "two"], b"interrupted"),
                "open": b"open",
                "staged": b"staged",
            }
            store.gc()
            assert store.verify().ok
