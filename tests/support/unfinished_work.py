"""A store with an open run, a staged run, an undo point, an interrupted apply and tasks."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from snapstore import Store, TaskBoard
from support.files import read

_PARTS = ("store", "project", "more")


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
            if read(self.top / "more"):
                self._finish_more(store.project(self.top / "more"))
            store.gc()
            assert store.verify().ok

    def _finish_more(self, project):
        text = "".join(f"line {number}\n" for number in range(20))
        assert [info.name for info in project.runs()] == ["both", "halved", "continued", "fork", "parent"]
        assert project.last_write().write == "restore" and project.undo_last().applied[0].path == "key"
        assert [item.path for item in project.rewind(turns=2).applied] == ["turn one"]
        project.undo_last()
        assert project.last_write().write == "rewind" and project.undo_last().applied[0].path == "turn two"
        assert [change.path for change in project.diff("continued@1", "continued@2")] == [
            "continued",
            "second",
        ]
        for name in ("continued", "halved"):
            project.run(name).undo(merge=True)
        assert read(project.folder)["continued"].decode() == f"{text}user\n"
        for name in ("continued", "halved", "parent", "fork", "both"):
            assert project.run(name).apply().complete
        project.run("both").stop()
        project.run("both").apply()
        assert {path: content.decode() for path, content in read(project.folder).items()} == {
            **dict.fromkeys(["inherited", "second", "own", "foreign", "turn one", "turn two"], ""),
            "forked": f"{text}fork\n",
            "continued": f"first\n{text}user\n",
            "halved": f"top\n{text}bottom\n",
            "key": "later",
        }
        assert (project.folder / "key").stat().st_mode & 0o777 == 0o600 and project.runs() == []
