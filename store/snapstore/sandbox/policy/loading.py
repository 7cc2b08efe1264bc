"""Finds and reads the three layers, and resolves the paths that they name."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from blake3 import blake3

from snapstore.errors import InputError
from snapstore.notices import Notice, notice
from snapstore.sandbox import typed_files
from snapstore.sandbox.policy.model import Grant, LayerName, Layers, Origin, SettingsLayer, is_within
from snapstore.sandbox.policy.schema import CheckpointSettings, SandboxFile, Settings

ADMINISTRATOR_FOLDER = "/etc/snapstore"


class Places(NamedTuple):
    """Canonical paths of the host."""

    project: str
    store: str


def home() -> str:
    return os.path.normpath(os.path.expanduser("~"))


def xdg_folder(variable: str, default: str) -> str:
    chosen = os.environ.get(variable, "")
    return os.path.join(chosen if os.path.isabs(chosen) else os.path.join(home(), default), "snapstore")


def user_folder() -> str:
    return xdg_folder("XDG_CONFIG_HOME", ".config")


def settings_paths() -> list[str]:
    """The user's and the administrator's folders, each before its files, and Cursor's file if it exists."""
    files = ("", "settings.toml", "sandbox.json")
    folders = (user_folder(), ADMINISTRATOR_FOLDER)
    paths = [os.path.normpath(os.path.join(folder, file)) for folder in folders for file in files]
    return [*paths, *filter(os.path.lexists, [_cursors_file(home())])]


def _cursors_file(folder: str) -> str:
    return os.path.join(folder, ".cursor", "sandbox.json")


def load(places: Places, notices: list[Notice]) -> Layers:
    return Layers(
        _layer("user", user_folder(), places, notices),
        _layer("project", os.path.join(places.project, ".snapstore"), places, notices),
        _layer("administrator", ADMINISTRATOR_FOLDER, places, notices),
    )


def administrators_layer(places: Places) -> SettingsLayer:
    return _layer("administrator", ADMINISTRATOR_FOLDER, places, [])


def checkpoint_settings() -> CheckpointSettings:
    path = os.path.join(user_folder(), "settings.toml")
    return _settings(typed_files.read_bytes(path), path).checkpoints


def _settings(text: bytes | None, path: str) -> Settings:
    if not text:
        return Settings()
    return typed_files.Decoder(path).decode(typed_files.parse(text, path, toml=True), Settings)


def _sandbox(text: bytes, path: str, notices: list[Notice], *, is_cursors: bool) -> SandboxFile:
    document = typed_files.parse(text, path, toml=False)
    if document is None:
        message = f"{path} is empty, so it sets nothing; write {{}} in it if that is what you mean"
        notices.append(notice("setting_ignored", message, path))
        return SandboxFile()
    return typed_files.Decoder(path, notices=notices if is_cursors else None).decode(document, SandboxFile)


def _limits_only(sandbox: SandboxFile) -> SandboxFile:
    """What the user has opened up for Cursor's commands was not granted to those of a run."""
    network = sandbox.network_policy
    return SandboxFile(
        type=sandbox.type if sandbox.type == "workspace_readonly" else None,
        disable_tmp_write=sandbox.disable_tmp_write or None,
        network_policy=network if network and (network.default != "allow" or network.deny) else None,
    )


def _layer(name: LayerName, folder: str, places: Places, notices: list[Notice]) -> SettingsLayer:
    settings_file, sandbox_file = os.path.join(folder, "settings.toml"), os.path.join(folder, "sandbox.json")
    settings_text, sandbox_text = map(typed_files.read_bytes, (settings_file, sandbox_file))
    if is_cursors := sandbox_text is None and name != "administrator":
        sandbox_file = _cursors_file(home() if name == "user" else places.project)
        sandbox_text = typed_files.read_bytes(sandbox_file)
    settings, sandbox = _settings(settings_text, settings_file), SandboxFile()
    if name != "user" and settings.checkpoints != CheckpointSettings():
        message = f"{settings_file}: [checkpoints] is left out, since only the user's settings can set it"
        notices.append(notice("setting_ignored", message, settings_file))
    if sandbox_text is not None:
        sandbox = _sandbox(sandbox_text, sandbox_file, notices, is_cursors=is_cursors)
    if only_limits := is_cursors and name == "user":
        sandbox = _limits_only(sandbox)

    def resolved(paths: list[str] | None, key: str) -> list[Grant]:
        return list(grants(paths or (), Origin(name, sandbox_file, key), places, notices))

    read_only = resolved(sandbox.additional_readonly_paths, "additionalReadonlyPaths")
    writable = []
    for grant in resolved(sandbox.additional_readwrite_paths, "additionalReadwritePaths"):
        if is_within(grant.real, places.project) and not os.path.isabs(grant.place):
            notices.append(_left_out(grant.place, grant.origin, "the workspace replaces the project"))
        elif is_within(grant.real, places.project):
            message = f"{grant.origin}: {grant.real} is only readable, since it is part of the project"
            notices.append(notice("setting_overruled", message, grant.real))
            read_only.append(grant)
        else:
            writable.append(grant)
    digest = blake3(blake3(settings_text or b"").digest() + (sandbox_text or b"")).digest()
    files = settings_file, sandbox_file
    return SettingsLayer(
        name, settings, sandbox, *files, tuple(read_only), tuple(writable), digest, only_limits
    )


def grants(paths: Iterable[str], origin: Origin, places: Places, notices: list[Notice]) -> Iterator[Grant]:
    for path in paths:
        place = os.path.normpath(os.path.expanduser(path))
        # normpath keeps two slashes at the start.
        place = "/" + place.lstrip("/") if os.path.isabs(place) else place
        real = os.path.realpath(os.path.join(places.project, place))
        if is_within(real, places.store, "/proc"):
            notices.append(_left_out(path, origin, "no sandbox may see it"))
        elif place == ".":
            notices.append(_left_out(path, origin, "the workspace replaces the project"))
        elif os.path.exists(real):
            yield Grant(real, _past_links(place, places.project), origin)
        else:
            note_missing(path, origin, notices)


def _past_links(place: str, project: str) -> str:
    """A link of the project is in the workspace too, so the path must be put where that link leads."""
    parts = place.split("/")
    for depth in range(1, len(parts) + 1) if parts[0] not in ("", "..") else ():
        if os.path.islink(link := os.path.join(project, *parts[:depth])):
            beyond = os.path.join(*parts[: depth - 1], os.readlink(link), *parts[depth:])
            return os.path.normpath(beyond)
    return place


def note_missing(path: str, origin: Origin, notices: list[Notice]) -> None:
    """A missing path is an error in a flag, but not in a file, which may serve several machines."""
    if origin.layer == "flags":
        raise InputError("unknown_path", f"{origin}: {path} does not exist", "check the path")
    notices.append(_left_out(path, origin, "it does not exist"))


def _left_out(path: str, origin: Origin, reason: str) -> Notice:
    return notice("setting_ignored", f"{origin}: {path} is left out, since {reason}", path)
