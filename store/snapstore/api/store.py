"""The store, where every use of the library begins."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import timedelta
from pathlib import Path
from threading import Event
from typing import IO, TYPE_CHECKING, Self

from snapstore import operations, platforms
from snapstore.api.project import Project
from snapstore.api.tree_access import TreeAccess
from snapstore.errors import DamageError, InputError, os_errors
from snapstore.history import naming, projects, refs
from snapstore.history.projects import ProjectRef
from snapstore.objects import layout
from snapstore.objects.object_store import ObjectStore
from snapstore.operations.snapshots import sources
from snapstore.remedies import use_option
from snapstore.results.diff import Diff, path_filter
from snapstore.session import Session, StrPath, canonical, checked_jobs, rule_options
from snapstore.work import Monitor, ProgressCallback, Work

if TYPE_CHECKING:
    from snapstore.api.namespace import Namespace
    from snapstore.api.remote import Remote
    from snapstore.api.run import Run
    from snapstore.results.inventory import Inventory
    from snapstore.results.logins import Login
    from snapstore.results.upkeep import Advice, Collected, Forgotten, Usage, Verified
    from snapstore.sandbox.policy.schema import SandboxOptions
    from snapstore.transfer.remotes.given_key import Credentials


class Store(TreeAccess):
    """The folder that holds all content and history. Get one from `Store.open`.

    It is safe to share between threads, and to use from many processes at once. A method that takes
    `progress` calls it as the work advances. Setting the `cancel` event makes the method raise
    CancelledError.
    """

    @classmethod
    def open(
        cls,
        path: StrPath | None = None,
        *,
        create: bool = True,
        jobs: int | None = None,
        on_wait: Callable[[str], object] | None = None,
    ) -> Self:
        """Opens the store at `path`, and creates it if it is missing, unless `create` is False.

        The default path is $SNAPSTORE_DIR, or else `snapstore` in $XDG_DATA_HOME. `jobs` is the number of
        worker threads for each call; by default, one for each usable core. When a call has waited two seconds
        for a lock, `on_wait` is called with a description of what it is waiting for.

        A store of an earlier format is upgraded now.
        """
        jobs = checked_jobs(jobs)
        root = canonical(layout.default_path() if path is None else path)
        objects = ObjectStore(os.fsdecode(root), create=create)
        objects.lock.on_wait = on_wait
        session = Session(objects, jobs)
        with ExitStack() as on_failure:
            on_failure.callback(objects.close)
            # Damage is reported by the first call that needs the database, so that a repair can open it.
            with suppress(DamageError):
                session.upgrade_if_old()
            on_failure.pop_all()
        return cls(session)

    def close(self) -> None:
        self._session.objects.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Store {self._session.objects.layout.root!r}>"

    @property
    def path(self) -> Path:
        return Path(self._session.objects.layout.root)

    def project(self, folder: StrPath = ".", *, id: str | None = None) -> Project:
        """The project of `folder`. With `id`, its history belongs to that id, wherever the folder is."""
        project = ProjectRef(canonical(folder), _checked_id(id))
        if platforms.may_have_other_spellings(project.folder):
            # Damage is reported by the first call that needs the database.
            with suppress(DamageError), self._session.objects.database.reading() as transaction:
                project = projects.project_at(transaction, *project)
        return Project(self._session, project)

    def namespace(self, name: str) -> "Namespace":
        """The history of that name, which needs no folder. A name may have parts, as in `tenant/chat-1`."""
        from snapstore.api.namespace import Namespace

        naming.check_name(name, "namespace", in_namespace=True)
        return Namespace(self._session, ProjectRef(b"", name))

    def remote(
        self,
        url: str,
        *,
        credentials: "Credentials | None" = None,
        endpoint: str | None = None,
        timeout: float = 120,
    ) -> "Remote":
        """The remote at `s3://BUCKET/PREFIX` or `file:///PATH`. `timeout` limits each request, in seconds.

        `credentials` are for this handle alone, in place of the environment's. They are a mapping with
        `access_key_id` and `secret_access_key`, and perhaps `session_token` and `region`; or a function that
        returns one, and is called before each request.
        """
        from snapstore.api.remote import Remote

        return Remote(self._session, url, endpoint, timeout, credentials)

    def namespaces(self, prefix: str = "") -> "list[Namespace]":
        """Returns the namespaces that hold something and whose names begin with `prefix`, sorted by name."""
        with self._session.objects.database.reading() as transaction:
            names = [each.name for each in projects.all_histories(transaction) if each.is_namespace]
        return [self.namespace(name) for name in names if name.startswith(prefix)]

    def forget(
        self,
        *,
        keep_last: int | None = None,
        older_than: timedelta | None = None,
        max_size: int | None = None,
        labels: Mapping[str, str] | None = None,
        prefix: str | None = None,
        dry_run: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> "list[tuple[Project | Namespace, Forgotten]]":
        """Applies the rules of `Project.forget` to each project and namespace, and returns what each lost.

        With `prefix`, it applies them only to the namespace of that name and those below it: `alice` covers
        `alice/web`, but not `alice2`.
        """
        if (keep_last, older_than, max_size) == (None, None, None) and not labels:
            raise InputError("usage", "say what to forget", use_option("is a rule", keep_last=100))
        criteria = operations.forget.checked_criteria(keep_last, older_than, max_size, labels)
        top = (prefix or "").removesuffix("/")
        if prefix is not None:
            naming.check_name(top, "namespace", in_namespace=True)
        histories: list[Project | Namespace] = [
            *(self.projects() if prefix is None else ()),
            *(
                each
                for each in self.namespaces(top)
                if prefix is None or f"{each.name}/".startswith(f"{top}/")
            ),
        ]
        forgotten = []
        for each in histories:
            with self._session.working(progress, cancel) as work:
                forgotten.append(operations.forget.drop(each._session, [], (), criteria, dry_run, work))
        if not dry_run:
            with self._session.working():
                operations.forget.compact_after(self._session.objects, forgotten)
        return list(zip(histories, forgotten, strict=True))

    def find_project(self, start: StrPath = ".", *, id: str | None = None) -> Project:
        """The nearest known project at or above `start`, or else the project of `start`.

        The home folder and `/` count only if `start` is that very folder.
        """
        with self._session.objects.database.reading() as transaction:
            project = projects.nearest_project(transaction, canonical(start), _checked_id(id))
        return Project(self._session, project)

    def find_run(self, start: StrPath = ".") -> "Run | None":
        """Returns the run whose workspace contains the path `start`, or None."""
        from snapstore.workspace.lookup import run_around

        ref = run_around(self._session.objects, canonical(start))
        return None if ref is None else Project(self._session, ref.project)._run(ref)

    def du(self, *, progress: ProgressCallback | None = None, cancel: Event | None = None) -> "Usage":
        """Reports the disk space used by each project, run and workspace, and how much `gc` would free."""
        with self._session.working(progress, cancel) as work:
            return operations.space.usage(self._session, work)

    def gc(
        self,
        *,
        dry_run: bool = False,
        accept: Collection[str] = (),
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> "Collected":
        """Deletes idle workspaces, and content that no log entry, tag or run refers to.

        It deletes no history; `Project.forget` does that. Other calls on the store wait until it ends.
        After a repair that may have lost history, it refuses until it is given `accept=["lost_history"]`.
        """
        return operations.space.collect(self._session, dry_run, accept, Monitor(progress, cancel))

    def verify(
        self, *, repair: bool = False, progress: ProgressCallback | None = None, cancel: Event | None = None
    ) -> "Verified":
        """Checks every object and record, and reports which parts of the history are damaged.

        `repair` rebuilds the database if necessary, and lets the next snapshot store lost content again.
        """
        check = operations.verify.repair if repair else operations.verify.verify
        return check(self._session, Monitor(progress, cancel))

    def daily_advice(self) -> "Advice | None":
        """Returns advice if the store has grown large or `gc` would free much space, and otherwise None.

        It advises at most once a day. It is cheap, because it estimates instead of walking the store.
        """
        with self._session.working():
            return operations.gc_advice.daily_advice(self._session.objects)

    def sandboxes(self, *, timeout: float = 10, settings_of: Project | None = None) -> "Inventory":
        """Lists the sandboxes of every enabled provider.

        A provider that fails, or does not answer within `timeout` seconds, is listed in the result's
        `failures`. With `settings_of`, the providers that this project's settings disable are left out too.
        """
        folder = None if settings_of is None else os.fspath(settings_of.folder)
        with os_errors():
            return operations.inventory.take(self._session, folder, timeout)

    def login(
        self,
        agent: str,
        arguments: Sequence[str] = (),
        *,
        sandbox: "SandboxOptions | None" = None,
        stdin: int | IO[bytes] | IO[str] | None = None,
        stdout: int | IO[bytes] | IO[str] | None = None,
        stderr: int | IO[bytes] | IO[str] | None = None,
        foreground: bool = False,
        cancel: Event | None = None,
    ) -> "Login":
        """Runs a built-in agent's own login in an empty sandbox, and keeps the result for that agent's runs.

        `arguments` go to the agent's login command. The streams and `foreground` are as in `Run.execute`.
        The user's real login is neither read nor changed.
        """
        from snapstore.api.run import checked_command
        from snapstore.sandbox.process.supervision import Launch

        streams = (stdin, stdout, stderr)
        words = checked_command(arguments, {}, streams, foreground)
        launch = Launch(words, streams=streams, foreground=foreground, cancel=cancel)
        with os_errors():
            options = operations.policies.checked(sandbox)
            return operations.agent_logins.log_in(self._session, agent, launch, options)

    def logout(self, agent: str) -> bool:
        """Deletes the login of a built-in agent's runs, also from running ones. False if there was none."""
        with os_errors():
            return operations.agent_logins.log_out(self._session, agent)

    def logins(self) -> "list[Login]":
        """Tells for each built-in agent whether its runs have a login or a key."""
        with os_errors():
            return operations.agent_logins.describe_all(self._session)

    def projects(self) -> list[Project]:
        """Returns every project that the store knows."""
        with self._session.objects.database.reading() as transaction:
            return [Project(self._session, project) for project in projects.all_projects(transaction)]


def _checked_id(id: str | None) -> str | None:
    if id is not None:
        if not id:
            message = "a project's id cannot be empty"
            raise InputError("bad_name", message, "leave it out to identify the project by its folder")
        naming.check_text(id, "project's id")
    return id


def diff_folders(
    old: StrPath,
    new: StrPath,
    *,
    paths: Iterable[StrPath] = (),
    renames: bool = False,
    exclude: Iterable[str] = (),
    include: Iterable[str] = (),
    gitignore: bool = False,
    tracked: bool = True,
    ids: bool = True,
    jobs: int | None = None,
    progress: ProgressCallback | None = None,
    cancel: Event | None = None,
) -> Diff:
    """Compares two folders or tar files without using a store.

    By default only `.git` is left out. With `gitignore`, the ignore files apply too. A `str` that is no path
    may name a Git revision of the current folder, and the ignore files then always apply.

    With `ids=False`, the result has no ids of trees, changes or hunks. Two folders are then compared by their
    bytes, which is faster.
    """
    selected = refs.normalize_paths(paths)
    options = rule_options(exclude, include, no_ignore=False, tracked=tracked)
    with os_errors(), Work(checked_jobs(jobs), progress, cancel) as work:
        sides = operations.diff_sides
        views = sides.with_revision(None, old, new, options, work) or sides.two_paths(
            sources.path_source(old),
            sources.path_source(new),
            options,
            gitignore,
            work,
            ids=ids,
            selected=selected,
        )
    return Diff(*views, path_filter(selected, *views), renames=renames, ids=ids)
