"""Gives one command the toolchains, caches and settings of the user's home, as far as its provider allows."""

import os
import pwd
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import NamedTuple

from snapstore import platforms
from snapstore.errors import InputError
from snapstore.folder.ignore.rule_files import read_outside_file
from snapstore.objects.ids import short_digest
from snapstore.remedies import use_option
from snapstore.sandbox.policy import loading
from snapstore.sandbox.policy.model import is_within
from snapstore.sandbox.providers import host_needs, mounts, overlays
from snapstore.sandbox.providers.host_needs import Needs
from snapstore.sandbox.providers.interface import SANDBOX_ROOT, Job, Overlay
from snapstore.sandbox.toolchains import settings, versions
from snapstore.sandbox.toolchains.inventory import Folder, Inventory
from snapstore.sandbox.toolchains.private_home import PrivateHome

_USER_DATABASE = "/etc/passwd"


class LentHome(NamedTuple):
    variables: dict[str, str]
    readable: list[str]
    overlays: tuple[Overlay, ...] = ()
    view: mounts.HomeView | None = None
    files: Mapping[str, str] = MappingProxyType({})
    """What the sandbox finds at these places, in place of the host's."""


def with_mounts(job: Job, needs: Needs) -> LentHome:
    paths, home = job.paths, loading.home()
    lent = _overlaid(job, needs) or _linked(job, needs, SANDBOX_ROOT)
    _put_files(job, needs.inventory.files | needs.version_files)
    files = {}
    if os.path.exists(_USER_DATABASE):
        files[os.path.realpath(_USER_DATABASE)] = _user_database(lent.variables["HOME"])
    if paths.at_project_path and not (lent.view and is_within(paths.places.project, os.path.realpath(home))):
        # The home, which has them too, is not above the folder in which the command starts.
        files |= {f"/{name}": text for name, text in needs.version_files.items()}
    return lent._replace(files=files)


def without_mounts(job: Job, needs: Needs) -> LentHome:
    paths = job.paths
    _require_home_above(job, set(needs.version_files) - {".tool-versions"})
    lent = _linked(job, needs, paths.home)
    _put_files(job, needs.inventory.files | needs.version_files)
    # These tools look for settings in all the folders above the workspace, and fail on one that they cannot
    # read. Cargo has only its own tests' variable to stop that, and Yarn has nothing.
    top = paths.home if is_within(paths.workspace, paths.home) else paths.workspace
    ceilings = {"MISE_CEILING_PATHS": os.path.dirname(top), "__CARGO_TEST_ROOT": top}
    yarn = os.path.join(loading.home(), ".yarnrc.yml")
    is_harmless = paths.has_dependencies and not settings.may_hold_secret(yarn)
    return LentHome(lent.variables | ceilings, [*lent.readable, *([yarn] if is_harmless else [])])


def without_isolation(job: Job) -> dict[str, str]:
    """The command has the user's home. Returns the variables that keep each tool at its version."""
    paths = job.paths
    inventory = Inventory(paths.places.project, job.caller_variables)
    inventory.add_managers()
    files = host_needs.version_files(job, inventory)
    if files and not is_within(paths.workspace, paths.home):
        start = os.path.join(paths.workspace, job.launch.folder)
        there = versions.outside_files(
            inventory.managers,
            paths.workspace,
            os.path.normpath(start),
            lambda path: is_within(path, paths.workspace),
        )
        _require_home_above(job, {name for name in files if files[name] != there.get(name)})
    variables = versions.rustup_override(inventory.variables, host_needs.start_in_project(job))
    if not job.policy.needs_own_home:
        _put_files(job, files)
        return variables
    _put_files(job, inventory.files | files)
    return {
        manager.root: root
        for manager in inventory.managers
        if (root := inventory.variables.get(manager.root))
    } | variables


def _require_home_above(job: Job, version_files: set[str]) -> None:
    if version_files and not is_within(job.paths.workspace, job.paths.home):
        lacking = f"{job.paths.workspace} lacks the {min(version_files)} that counts in your project"
        remedy = use_option("works under bwrap; other providers need a workspace in the store", to=...)
        raise InputError("unenforceable", f"a tool would have another version: {lacking}", remedy)


def _put_files(job: Job, files: dict[str, str]) -> None:
    if job.paths.home_state:
        PrivateHome(job.paths.home, job.paths.home_state).put_files(files)


def _folders(job: Job, needs: Needs) -> list[Folder]:
    """The caches and environments that may be lent, and that `--home-copy` does not bring."""
    copied = [f"/{path}" for path, _ in job.policy.home_copy]
    return [
        folder
        for folder in (*needs.inventory.caches, *needs.inventory.environments)
        if mounts.is_apart(job.paths, os.path.realpath(folder.path))
        and not is_within(f"/{folder.usual_place}", *copied)
        and not any(is_within(path, f"/{folder.usual_place}") for path in copied)
    ]


def _readable(needs: Needs, folders: list[Folder]) -> list[str]:
    return [*needs.toolchains, *needs.other_programs, *(folder.path for folder in folders)]


def _variables(folders: list[Folder], home: str) -> dict[str, str]:
    shelves = (folder for folder in folders if folder.made_for and folder.variable)
    return {"HOME": home} | {each.variable: f"{home}/{os.path.dirname(each.usual_place)}" for each in shelves}


def _linked(job: Job, needs: Needs, home: str) -> LentHome:
    paths = job.paths
    # Elsewhere than at the project's path, an environment is lent as a copy in the workspace.
    folders = [each for each in _folders(job, needs) if paths.at_project_path or not each.made_for]
    lent = set(map(os.path.basename, paths.lent))
    for folder in folders if paths.home_state else ():
        is_spared = folder.kind.unless_lent in lent or (folder.kind.is_large and job.policy.network.is_open)
        if folder.made_for or (folder.kind.package and not is_spared):
            PrivateHome(paths.home, paths.home_state).link_cache(folder)
    return LentHome(_variables(folders, home), _readable(needs, folders))


def _overlaid(job: Job, needs: Needs) -> LentHome | None:
    """None if the sandbox's home cannot lie at the path of the user's, or overlays do not work."""
    paths, home = job.paths, os.path.realpath(loading.home())
    if not (
        paths.at_project_path and paths.home_state and mounts.can_stand_in_for_home(job.policy, paths.places)
    ):
        return None
    folders = _folders(job, needs)
    toolchains = (real for real in map(os.path.realpath, needs.toolchains) if is_within(real, home))
    planned = tuple(_overlays(job, {*toolchains, *(os.path.realpath(folder.path) for folder in folders)}))
    if planned and overlays.problem(_worth_trying(planned)) is not None:
        return None
    variables, places = _variables(folders, loading.home()), {}
    for folder in folders:
        real = os.path.realpath(folder.path)
        if real == os.path.join(home, folder.usual_place):
            continue
        if not is_within(
            real, *(each.lower for each in planned), *(each.real for each in job.policy.writable)
        ):
            PrivateHome(paths.home, paths.home_state).link_cache(folder)
            continue
        places[folder.usual_place] = real
        if folder.variable and not folder.made_for and not job.policy.build_cache.value:
            # What was compiled with the cache at its own path stays valid only there.
            variables[folder.variable] = folder.path
    view = mounts.HomeView({each.lower: each.upper for each in planned}, places)
    return LentHome(variables, _readable(needs, folders), planned, view)


def _overlays(job: Job, reals: set[str]) -> Iterator[Overlay]:
    taken = [grant.real for grant in job.policy.writable]
    for real in sorted(reals):
        if is_within(real, *taken) or not os.path.isdir(real) or not mounts.is_apart(job.paths, real):
            continue
        # An overlay in a user namespace can copy up only what belongs to our own user and group.
        if (found := os.stat(real)).st_uid == os.geteuid():
            taken.append(real)
            # A power cut may damage an upper folder, and a tool can make its content again.
            name = short_digest(os.fsencode(real + platforms.boot_id())).hex()
            upper = os.path.join(job.paths.home_state, name)
            if not os.path.isdir(upper):
                os.makedirs(upper)
                os.chmod(upper, stat.S_IMODE(found.st_mode) | stat.S_IRWXU)
            yield Overlay(real, upper, f"{upper}.work", is_all_ours=found.st_gid == os.getegid())


def _worth_trying(planned: tuple[Overlay, ...]) -> list[Overlay]:
    """Each takes time. The kernel goes by the file system, and refuses a folder that holds a mount."""
    with open("/proc/self/mountinfo", "rb") as file:
        mounted = os.fsdecode(file.read()).replace(r"\040", " ")
    by_device = {os.stat(each.lower).st_dev: each for each in planned}
    return [each for each in planned if each in by_device.values() or f" {each.lower}/" in mounted]


def _user_database(home: str) -> str:
    """Java, OpenSSH and others take the home folder from it, and not from HOME."""
    user = os.geteuid()
    lines = os.fsdecode(read_outside_file(os.fsencode(_USER_DATABASE))).splitlines()
    with suppress(KeyError):
        own = pwd.getpwuid(user)
        others = [line for line in lines if line.split(":")[2:3] != [str(user)]]
        lines = [f"{own.pw_name}:x:{user}:{own.pw_gid}:{own.pw_gecos}:{home}:{own.pw_shell}", *others]
    return "".join(line + "\n" for line in lines)
