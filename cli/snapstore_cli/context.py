"""What a command works with: its arguments, the console, and the store once it is needed."""

import argparse
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NotRequired, TypedDict

from snapstore import InputError, Project, Remedy, SnapstoreError, Store, TarFile
from snapstore_cli.output import text
from snapstore_cli.output.console import Console

if TYPE_CHECKING:
    from snapstore import Namespace, Run, Tree


class RuleArguments(TypedDict):
    exclude: list[str]
    include: list[str]
    no_ignore: bool
    tracked: NotRequired[bool]


class Context:
    def __init__(self, command: str, args: argparse.Namespace, tail: list[str], console: Console) -> None:
        self.command = command
        self.args = args
        self.tail = tail
        """What followed `--`."""
        self.console = console
        self.mention_interruption = True
        """Off for commands that refuse or mend a write that was cut short, and so say it themselves."""
        self.enclosing_run: Run | None = None
        """The run in whose workspace the command was typed, once `look_for_workspace` has found it."""

    @cached_property
    def store(self) -> Store:
        return Store.open(self.args.store, jobs=self.args.jobs, on_wait=self._tell_wait)

    def _tell_wait(self, awaited: str) -> None:
        self.console.notice(f"Waiting for {awaited}")

    @cached_property
    def project(self) -> Project:
        """The nearest enclosing project, or else the current folder."""
        return self._checked(self.store.find_project(id=self.args.project))

    @cached_property
    def namespace(self) -> "Namespace | None":
        if (name := getattr(self.args, "namespace", None)) is None:
            return None
        if self.args.project is not None:
            raise self.usage_error("--namespace and --project each name a history; give one of them")
        return self.store.namespace(name)

    @property
    def history(self) -> "Project | Namespace":
        return self.namespace or self.project

    def require_namespace(self, name: str) -> None:
        """Before deleting, where a mistyped name must not pass for success."""
        if not any(each.name == name for each in self.store.namespaces(name)):
            message = f"there is no namespace '{name}'"
            raise InputError("unknown_namespace", message, "`snap namespaces` lists them")

    @property
    def rules(self) -> RuleArguments:
        args = self.args
        rules = RuleArguments(exclude=args.exclude, include=args.include, no_ignore=args.no_ignore)
        if args.tracked is not None:
            rules["tracked"] = args.tracked
        return rules

    def usage_error(self, message: str) -> InputError:
        return InputError("usage", message, f"`snap {self.command} --help` shows the usage")

    def project_at(self, folder: str | None) -> Project:
        if folder is None:
            return self.project
        # Checked before the store is opened, so that a mistyped folder does not even create a store.
        require_folder(folder)
        return self._checked(self.store.project(folder, id=self.args.project))

    def look_for_workspace(self) -> None:
        """For a command about runs, before it uses `project`: inside a workspace, that is the run's."""
        run = None if "project" in vars(self) or self.namespace else self.store.find_run()
        if run is not None and self.args.project in (None, run.project.name):
            self.enclosing_run, self.project = run, self._checked(run.project)

    def selected_paths(self, typed: list[str] | None = None) -> list[str]:
        """By default what followed `--`, as paths of the project. In a workspace they count from its root."""
        typed = self.tail if typed is None else typed
        if self.namespace:
            return typed
        if self.enclosing_run is not None:
            workspace = self.enclosing_run.workspace
            with suppress(InputError):
                return relative_to(workspace, typed)
        return relative_to(self.project.folder, typed)

    def name_project_elsewhere(self) -> None:
        """Before a write, which may reach much more than the current folder."""
        if self.project.folder != Path.cwd():
            self.console.notice(f"In the project {self.project.folder}:")

    def tell_about_folder(self, project: Project) -> None:
        """Before a folder is recorded, in case it is not the one that the user means."""
        folder = project.folder
        home = Path(os.path.realpath(os.path.expanduser("~")))
        if home.is_relative_to(project.folder):
            hint = "to record one project, go to its folder or name it"
            message = f"this records all of {folder}, which holds your home folder's files"
            self.console.warn(message, hint=hint, kind="home_folder")
        elif not self.console.quiet and self.args.project is None:
            above = self.store.find_project(project.folder.parent)
            if not home.is_relative_to(above.folder) and above.has_history() and not project.has_history():
                self.console.notice(
                    f"{folder} becomes a project of its own, inside the project {above.folder}"
                )
                self.console.advise(
                    f"commands typed here now use it; for the outer one, pass `-C {above.folder}`"
                )

    def _checked(self, project: Project) -> Project:
        if self.mention_interruption and (interruption := project.interruption()):
            self.console.warn(interruption.message, hint=interruption.command_hint, kind="interrupted")
        return project

    def ref(self, word: str) -> str | Path | TarFile:
        """A word may name a folder or an archive, which the library must be told."""
        ref = self.history.parse_ref(word)
        if isinstance(ref, TarFile):
            return TarFile(ref.path, self.args.strip_components or 0, ref.sub_path)
        return ref

    def source(self, word: str) -> str | Path | TarFile:
        """For the start of a run, which may also be a Git revision such as `origin/main`."""
        ref = self.ref(word)
        return word if not isinstance(ref, str) and self.project.is_revision(word) else ref

    def ref_to_read(self, word: str) -> str | Path | TarFile:
        """For `diff`, `ls` and `cat`, which in a project tell refs, paths and Git revisions apart."""
        if self.namespace:
            return self.ref(word)
        file, _, sub_path = (word, "", "") if os.path.lexists(word) else word.partition(":")
        strip = self.args.strip_components
        return TarFile(file, strip, sub_path) if strip and os.path.isfile(file) else word

    def stored_tree(self, word: str) -> "Tree":
        if not isinstance(self.history.parse_ref(word), str):
            message = f"`snap {self.command}` takes stored trees, and {word} is a path"
            storing = Remedy("snapshot" if os.path.isdir(word) else "import", "stores it", (word,), {})
            raise InputError("unknown_ref", message, storing, "a folder inside a tree is `@:PATH`")
        return self.history.tree(word)

    def advise_on_space(self) -> None:
        """For the end of a command that adds to the store. Its own success does not depend on this."""
        with suppress(SnapstoreError):
            if not self.console.quiet and (advice := self.store.daily_advice()):
                if advice.reclaimable_bytes:
                    news = f"`snap gc` could free about {text.size(advice.reclaimable_bytes)}"
                else:
                    news = f"the store holds {text.size(advice.store_bytes)}; see `snap du` and `snap forget`"
                self.console.advise(news)

    def close(self) -> None:
        self.console.clear_progress()
        if "store" in self.__dict__:
            self.store.close()


def require_folder(path: str) -> None:
    if os.path.isdir(path):
        return
    if os.path.exists(path):
        raise InputError("not_a_folder", f"{path} is not a folder", "give the path of a folder")
    hint = "check the path; `-C DIR` changes the folder that it is relative to"
    raise InputError("missing_folder", f"the folder {path} does not exist", hint)


def relative_to(root: Path, paths: Iterable[str]) -> list[str]:
    """Turns paths as typed, relative to the current folder, into paths below the canonical `root`."""
    return [_relative_to(root, path) for path in paths]


def relative_to_any(roots: Iterable[Path], path: str) -> str:
    """A path counts from the current folder if that leads below one of `roots`, or else from the root."""
    for root in roots:
        with suppress(InputError):
            return _relative_to(root, path)
    return path


def _relative_to(root: Path, path: str) -> str:
    if not path:
        raise InputError("unknown_path", "an empty path matches nothing", "the current folder is `.`")
    absolute = Path(os.path.abspath(path))
    # The way to the root may lead through links. Below it, paths are literal.
    for folder in (*reversed(absolute.parents), absolute):
        if folder == root or is_same_folder(folder.resolve(), root):
            return str(absolute.relative_to(folder))
    raise InputError("unknown_path", f"the path {path} is outside {root}", "give a path inside that folder")


def is_same_folder(one: Path, other: Path) -> bool:
    """For real paths on a disk that may take `App` and `app` for one name.

    `samefile` would not do: a FUSE disk may give each spelling an inode number of its own.
    """
    if one == other:
        return True
    from unicodedata import normalize

    folded = {normalize("NFD", str(path).casefold()) for path in (one, other)}
    if len(folded) > 1 or not (one.exists() and other.exists()):
        return False
    if one.name != other.name and {one.name, other.name} <= set(os.listdir(one.parent)):
        return False
    return is_same_folder(one.parent, other.parent)
