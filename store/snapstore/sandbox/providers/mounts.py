"""Plans what a sandbox on this machine sees: which host path lies where, and what is masked or read-only."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Literal, NamedTuple, TypeAlias

from snapstore.compare.protected import is_protected
from snapstore.errors import InputError
from snapstore.sandbox.policy import loading
from snapstore.sandbox.policy.loading import Places
from snapstore.sandbox.policy.model import Grant, Policy, folders_above, is_within
from snapstore.sandbox.providers import installations, overlays
from snapstore.sandbox.providers.interface import SANDBOX_ROOT, SandboxPaths

BUILD_CACHE = "/var/cache/sandbox"
TEMPORARY_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/nix/store", "/gnu/store")
# These are often links to somewhere below /run, which a sandbox does not have.
_LINKED_SETTINGS = ("/etc/resolv.conf", "/etc/hosts", "/etc/localtime", "/etc/nsswitch.conf")
_OWN_FOLDERS = ("/proc", "/dev", SANDBOX_ROOT)


Access: TypeAlias = Literal["none", "read", "write"]


class Mount(NamedTuple):
    kind: Literal["bind", "empty", "link"]
    source: str = ""
    """For a link, its text. For an empty folder, the one on the disk, if it is not in memory."""
    writable: bool = False
    is_granted: bool = False
    """The policy names it, so it is not just there to let programs start."""


class HomeView(NamedTuple):
    """The sandbox's home also lies at the path of the user's, with parts of that in it."""

    uppers: Mapping[str, str]
    """For the real path of each folder that is overlaid, where that overlay shows on the host."""
    usual_places: Mapping[str, str]
    """For a path below the home, the real folder that a variable, a setting or a link has put elsewhere."""


def can_stand_in_for_home(policy: Policy, places: Places) -> bool:
    home = os.path.realpath(loading.home())
    granted = (grant.real for grant in (*policy.read_only, *policy.writable))
    if policy.type.value == "insecure_none" or is_within(home, *_OWN_FOLDERS, places.store, *granted):
        return False
    needed = (*_SYSTEM, *_OWN_FOLDERS, *TEMPORARY_FOLDERS)
    return os.path.isdir(home) and not any(is_within(folder, home) for folder in needed)


def is_apart(paths: SandboxPaths, real: str) -> bool:
    """Whether the folder has nothing in common with a project or the store, and is no whole home."""
    own = (paths.project_root, paths.places.store, *_OWN_FOLDERS)
    wider = (*own, os.path.realpath(loading.home()), *paths.hidden, *_SYSTEM, *TEMPORARY_FOLDERS)
    return not is_within(real, *own) and not any(is_within(folder, real) for folder in wider)


def can_stand_in(places: Places) -> bool:
    """Whether a workspace at the project's path would cover nothing that a sandbox needs."""
    needed = (*_SYSTEM, *_OWN_FOLDERS, *TEMPORARY_FOLDERS, os.path.realpath(loading.home()), places.store)
    is_own = is_within(places.project, *_OWN_FOLDERS)
    return not is_own and not any(is_within(folder, places.project) for folder in needed)


def plan(
    policy: Policy,
    paths: SandboxPaths,
    programs: Iterable[str],
    scratch: Iterable[str] = (),
    home: HomeView | None = None,
) -> dict[str, Mount]:
    """By the place in the sandbox, outermost first.

    `programs` are host paths that commands need, and `scratch` places where they need an empty folder.
    """
    planner = _Planner(paths)
    planner.add_grants(policy)
    planner.add_needed([*_SYSTEM, *_LINKED_SETTINGS, *programs])
    planner.guard()
    planner.add_own(policy)
    if home is not None:
        planner.add_home(home)
    planner.add_lent(scratch)
    return planner.finished()


def host_access(policy: Policy, paths: SandboxPaths, programs: Iterable[str]) -> dict[str, Access]:
    """The same limits for a sandbox that mounts nothing: by real path, outermost first, without its own."""
    planner = _Planner(paths)
    planner.add_grants(policy)
    planner.add_needed([*_SYSTEM, *_LINKED_SETTINGS, *programs])
    planner.guard()
    return planner.access()


def innermost(mounts: dict[str, Mount], place: str) -> str | None:
    """The place of the mount that `place` lies in."""
    covering = (folder for folder in (place, *folders_above(place)) if folder in mounts)
    return next((folder for folder in covering if mounts[folder].kind != "link"), None)


def around(mounts: dict[str, Mount], place: str) -> Mount:
    """The mount that `place` lies in, or else the sandbox's empty root."""
    return mounts.get(innermost(mounts, place) or "", Mount("empty"))


class _Planner:
    def __init__(self, paths: SandboxPaths) -> None:
        self._paths = paths
        self._places = paths.places
        self._home = os.path.realpath(loading.home())
        self._workspace = os.path.join(SANDBOX_ROOT, paths.below_home)
        self._workspace_places = [self._workspace, *([paths.places.project] if paths.at_project_path else ())]
        self._movable: set[str] = set()
        self._mounts: dict[str, Mount] = {}
        self._links: dict[str, str] = {}
        self._read_only: list[str] = []
        self._own_home: Mount | None = None
        """The sandbox's home, where it lies at the path of the user's."""

    def add_grants(self, policy: Policy) -> None:
        self._secure_settings(policy.writable)
        self._read_only = [grant.real for grant in policy.read_only if policy.type.value != "insecure_none"]
        for grant in policy.read_only:
            self._add_grant(grant, writable=False)
        for grant in policy.writable:
            self._add_grant(grant, writable=True)
        if policy.type.value == "insecure_none":
            self._add_grant(Grant("/", "/", policy.type.origin), writable=True)

    def _add_grant(self, grant: Grant, *, writable: bool) -> None:
        if grant.real == "/":
            for path in (f"/{name}" for name in os.listdir("/")):
                if path not in _OWN_FOLDERS and os.path.exists(path) and (writable or path != "/tmp"):
                    real = self._resolved(path)
                    self._bind(real, real, writable)
            return
        if os.path.isabs(grant.place):
            place = self._resolved(grant.place)
        else:
            place = os.path.normpath(os.path.join(self._workspace, grant.place))
        if is_within(self._workspace, place):
            message = f"{grant.origin}: {grant.place} would cover the workspace or the sandbox's home"
            hint = "grant only the paths inside it that are needed, or use an absolute path"
            raise InputError("unenforceable", message, hint)
        self._bind(grant.real, place, writable)
        if self._paths.at_project_path and not os.path.isabs(grant.place):
            place = os.path.normpath(os.path.join(self._places.project, grant.place))
            self._bind(grant.real, place, writable)

    def _bind(self, source: str, place: str, writable: bool) -> None:
        if not is_within(source, self._places.store):
            writable = writable and not is_within(source, *self._never_writable())
            self._mounts[place] = Mount("bind", source, writable, is_granted=True)

    def _never_writable(self) -> list[str]:
        return [self._paths.project_root, *map(os.path.realpath, loading.settings_paths())]

    def _secure_settings(self, writable: tuple[Grant, ...]) -> None:
        """A sandbox that could make, edit or redirect the settings would choose the next run's policy."""
        for path in loading.settings_paths():
            for step in (path, *folders_above(path)):
                holder = os.path.realpath(os.path.dirname(step))
                grant = next((grant for grant in writable if is_within(holder, grant.real)), None)
                if grant is None or is_within(holder, *self._never_writable()):
                    continue
                if os.path.islink(step):
                    message = f"{grant.origin} would let the command replace {step}, a link to the settings"
                    hint = "grant narrower paths that do not include that link"
                    raise InputError("unenforceable", message, hint)
                with suppress(PermissionError, FileExistsError):
                    os.makedirs(step, exist_ok=True)

    def add_needed(self, paths: list[str]) -> None:
        private = [self._home, self._paths.project_root, self._places.project, *self._paths.hidden]
        own = [*self._workspace_places, *([self._paths.project_root] if self._paths.package else ())]
        reals = {self._resolved(path) for path in paths if os.path.exists(path)}
        system = set(map(os.path.realpath, _SYSTEM))
        for real in sorted(reals):
            too_wide = any(is_within(folder, real) for folder in (*private, *TEMPORARY_FOLDERS))
            forbidden = is_within(real, self._places.store, *_OWN_FOLDERS, *own)
            if (real in system or not too_wide) and not forbidden and not self._shows(real, private):
                self._mounts[real] = Mount("bind", real)

    def _shows(self, real: str, private: list[str]) -> bool:
        """Whether a planned mount already shows that path, and nothing will mask it."""
        place = innermost(self._mounts, real)
        if place is None or self._mounts[place].source != place:
            return False
        masked = any(is_within(real, folder) and is_within(folder, place) for folder in private)
        return self._mounts[place].is_granted or not masked

    def _resolved(self, path: str) -> str:
        """As realpath, and notes the links on the way, so that the sandbox can go the same way."""
        real, links = installations.resolved(path)
        self._links |= links
        return real

    def guard(self) -> None:
        """Masks, or makes read-only, what a wider mount would otherwise bring with it."""
        places, hidden = self._places, self._paths.hidden
        for place, mount in list(self._mounts.items()):
            self._cover(place, [places.store], hide=True)
            if not mount.is_granted:
                self._cover(place, [self._home, self._paths.project_root, *hidden], hide=True)
            if mount.writable:
                self._cover(place, sorted([*self._never_writable(), *self._read_only]), hide=False)
        # Root owns these, so dropping its capabilities does not keep it from reading them.
        if os.geteuid() == 0 and not self._mounts.get("/etc", Mount("empty")).is_granted:
            self._cover("/etc", _closed_to_others("/etc", depth=2), hide=True)

    def _cover(self, place: str, paths: Iterable[str], *, hide: bool) -> None:
        outer = self._mounts.get(place)
        for path in paths:
            if outer is None or path == outer.source or not is_within(path, outer.source):
                continue
            inner = os.path.join(place, os.path.relpath(path, outer.source))
            if innermost(self._mounts, inner) != place or not os.path.exists(path):
                continue
            if not hide:
                self._mounts[inner] = Mount("bind", path)
            else:
                self._mounts[inner] = Mount("empty") if os.path.isdir(path) else Mount("bind", os.devnull)

    def access(self) -> dict[str, Access]:
        ordered = sorted(self._mounts.items(), key=lambda item: item[0].count("/"))
        return {
            place: "none" if mount.source != place else "write" if mount.writable else "read"
            for place, mount in ordered
        }

    def add_own(self, policy: Policy) -> None:
        paths, mounts = self._paths, self._mounts
        for folder in TEMPORARY_FOLDERS:
            if not policy.no_temporary_writes.value:
                on_disk = "" if folder == "/dev/shm" else paths.temporary + "/" + folder.replace("/", "-")[1:]
                mounts.setdefault(folder, Mount("empty", paths.temporary and on_disk, writable=True))
            else:
                mounts[folder] = mounts.get(folder, Mount("empty"))._replace(writable=False)
        if policy.build_cache.value:
            place = BUILD_CACHE if innermost(mounts, BUILD_CACHE) is None else paths.build_cache
            mounts[place] = Mount("bind", paths.build_cache, writable=True)
        mounts[SANDBOX_ROOT] = Mount("bind", paths.home, writable=True)
        if paths.package and paths.at_project_path:
            mounts[paths.project_root] = Mount("bind", paths.workspace_root, policy.writes_workspace)
        for top in self._workspace_places:
            mounts[top] = Mount("bind", paths.workspace, policy.writes_workspace)
            for path in paths.protected:
                self._protect(top, path)

    def add_home(self, view: HomeView) -> None:
        paths, mounts, home = self._paths, self._mounts, self._resolved(loading.home())
        mounts[home] = self._own_home = Mount("bind", paths.home, writable=True)
        # The workspace lies in the sandbox's home, and here it would lack its read-only parts.
        mounts.setdefault(
            os.path.join(home, paths.below_home.partition("/")[0]), Mount("empty", writable=True)
        )
        # A write beside the project must fail, and not vanish into the home.
        if innermost(mounts, beside := os.path.dirname(paths.project_root)) == home != beside:
            mounts[beside] = Mount("empty")
        for real, upper in view.uppers.items():
            mounts[real] = Mount("bind", upper, writable=True)
        for below, real in view.usual_places.items():
            self._show_again(real, os.path.join(home, below))

    def _show_again(self, real: str, place: str) -> None:
        outer, holder = innermost(self._mounts, real), innermost(self._mounts, place)
        if outer and holder and self._mounts[outer].kind == "bind" and self._is_private(holder):
            source = os.path.normpath(os.path.join(self._mounts[outer].source, os.path.relpath(real, outer)))
            # In an overlay, an earlier command may have put a link there, which the mount would follow.
            if self._is_plain(source, os.path.isdir):
                self._mounts.setdefault(place, self._mounts[outer]._replace(source=source))

    def _is_private(self, place: str) -> bool:
        return self._mounts[place].kind == "empty" or self._mounts[place] is self._own_home

    def _protect(self, top: str, path: str) -> None:
        source, place = os.path.join(self._paths.workspace, path), os.path.join(top, path)
        # Through a link that an earlier command left, the mount would bring in a host path.
        if self._is_plain(source, os.path.exists) and innermost(self._mounts, place) == top:
            self._mounts[place] = Mount("bind", source)
            # It stays read-only when a folder above it is renamed, unless that folder's name is what counts.
            if is_protected(os.fsencode(os.path.basename(path))):
                self._movable.add(place)

    def _is_plain(self, source: str, exists: Callable[[str], bool]) -> bool:
        """Whether it exists once the overlays are mounted, with no link on the way."""
        shown = overlays.on_host(self._paths.overlays, source, most_links=0)
        return exists(shown) and os.path.realpath(shown) == shown

    def add_lent(self, scratch: Iterable[str]) -> None:
        paths, mounts = self._paths, self._mounts
        for place, folder in paths.borrowed_objects:
            if os.path.isdir(folder):
                mounts[place] = Mount("bind", folder)
        if paths.is_redirected and paths.workspace not in self._workspace_places:
            self._links[paths.workspace_root] = self._workspace_places[-1].removesuffix(f"/{paths.package}")
        for spelling in paths.other_spellings if paths.at_project_path else ():
            self._resolved(spelling)
        for place in (each for each in scratch if not is_within(each, *_OWN_FOLDERS)):
            top = innermost(mounts, place) or ""
            outer = mounts.get(top, Mount("empty"))
            if outer.kind == "empty" or (outer.source == top and not outer.writable and os.path.isdir(place)):
                mounts.setdefault(place, Mount("empty", writable=True))

    def finished(self) -> dict[str, Mount]:
        mounts = self._mounts
        for place, mount in list(mounts.items()):
            if not mount.writable and place not in self._movable:
                self._pin_above(place)
        for place, text in self._links.items():
            outer = innermost(mounts, place)
            if (
                is_within(place, *_OWN_FOLDERS)
                or outer == place
                or not (outer is None or self._is_private(outer))
            ):
                continue
            if outer and mounts[outer] is self._own_home and self._replace_link(place):
                continue
            mounts[place] = Mount("link", text)
        return dict(sorted(mounts.items(), key=lambda item: item[0].count("/")))

    def _replace_link(self, link: str) -> bool:
        """A `~/.cache` that leads to another disk must stay a folder of the run's own, with mounts in it."""
        target = os.path.realpath(link)
        outer = innermost(self._mounts, target)
        if (outer and not self._is_private(outer)) or is_within(self._paths.places.project, target):
            return any(is_within(place, link) for place in self._mounts)
        for place, mount in list(self._mounts.items()):
            if is_within(place, target):
                self._mounts.setdefault(link + place.removeprefix(target), mount)
        return True

    def _pin_above(self, place: str) -> None:
        """A read-only path could be renamed away with its parent. A mount point cannot be renamed."""
        outer_place = innermost(self._mounts, os.path.dirname(place)) or ""
        outer = self._mounts.get(outer_place)
        if outer is None or outer.kind != "bind" or not outer.writable or outer is self._own_home:
            return
        for folder in folders_above(place):
            source = os.path.join(outer.source, os.path.relpath(folder, outer_place))
            if folder == outer_place:
                return
            if self._is_plain(source, os.path.isdir):
                self._mounts[folder] = outer._replace(source=source)


def _closed_to_others(folder: str, depth: int) -> Iterator[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink():
                continue
            if not entry.stat().st_mode & stat.S_IROTH:
                yield entry.path
            elif depth > 1 and entry.is_dir():
                yield from _closed_to_others(entry.path, depth - 1)
