"""Copies parts of the user's home into a sandbox's, so that the links in them still lead somewhere."""

import os
import shutil
import stat
from collections import deque
from collections.abc import Mapping

from snapstore.folder.roots import open_root
from snapstore.sandbox import home
from snapstore.sandbox.agents.settings import users_secrets
from snapstore.sandbox.policy import loading
from snapstore.sandbox.policy.model import is_within

_LARGEST_SCRIPT = 1 << 20


def copy_into(own_home: str, sources: Mapping[str, str], store: str) -> None:
    """`sources` gives the path on this machine for each path below `own_home`."""
    copier = _Copier(store)
    with open_root(os.fsencode(own_home)) as home_fd:
        for path, source in sources.items():
            if not is_within(path, *(other for other in sources if other != path)):
                home.clear_way(home_fd, os.fsencode(path))
                copier.copy(os.path.realpath(source), os.path.join(own_home, path))
    copier.place_links()


class _Copier:
    """Dotfile managers link to files and folders elsewhere. Each is copied once, for its first link."""

    def __init__(self, store: str) -> None:
        self._store = store
        self._copies: dict[str, str] = {}
        """By the real path of the original."""
        self._links: deque[tuple[str, str]] = deque()
        self._folders: list[tuple[str, str]] = []
        self._secret = users_secrets()

    def copy(self, real: str, target: str) -> None:
        self._copies[real] = target
        pending = [(real, target)]
        for source, copy in pending:
            if os.path.islink(source):
                self._links.append((source, copy))
            elif os.path.isfile(source):
                shutil.copy2(source, copy)
            elif os.path.isdir(source) and source != self._store:
                os.mkdir(copy, 0o700)
                self._folders.append((source, copy))
                pending += [
                    (os.path.join(source, n), os.path.join(copy, n)) for n in sorted(os.listdir(source))
                ]
        if os.path.isfile(target):
            os.chmod(target, os.stat(target).st_mode | stat.S_IWUSR)

    def place_links(self) -> None:
        while self._links:
            link, target = self._links.popleft()
            real = os.path.realpath(link)
            if original := next((top for top in self._copies if is_within(real, top)), None):
                copy = os.path.join(self._copies[original], os.path.relpath(real, original))
                os.symlink(os.path.relpath(copy, os.path.dirname(target)), target)
            elif self._is_followed(real):
                self.copy(real, target)
            else:
                os.symlink(real if os.path.exists(real) else os.readlink(link), target)
        for source, copy in reversed(self._folders):
            shutil.copystat(source, copy)
            os.chmod(copy, os.stat(copy).st_mode | stat.S_IWUSR)

    def _is_followed(self, real: str) -> bool:
        """A link must not bring in much more than was asked for, or a secret that was not."""
        if is_within(real, self._store, "/proc", "/sys", *self._secret) or not os.access(real, os.R_OK):
            return False
        if os.path.isdir(real):
            above = (os.path.realpath(loading.home()), *self._copies, *self._secret)
            return not any(is_within(path, real) for path in above)
        # An installed program can be hundreds of megabytes, and the sandbox finds it in its own place.
        return os.path.isfile(real) and not (
            os.access(real, os.X_OK) and os.stat(real).st_size > _LARGEST_SCRIPT
        )
