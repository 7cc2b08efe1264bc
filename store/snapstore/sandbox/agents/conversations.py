"""Keeps a conversation resumable when its workspace has another path, as it can where nothing is mounted."""

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from snapstore.agents import Agent
from snapstore.folder.roots import open_root
from snapstore.folder.write.removal import remove_path
from snapstore.sandbox import home

_NOTE = ".snapstore-{}-folder"
_LONGEST_CONVERSATION = 1 << 30


def exists(agent: Agent, own_home: str) -> bool:
    return any(_matches(agent.preset.conversations, own_home))


def earlier_folder(agent: Agent, own_home: str) -> str | None:
    """Where the agent last worked, as it saw that."""
    noted = home.read_file(os.fsencode(own_home), os.fsencode(_NOTE.format(agent.name)))
    return os.fsdecode(noted[1]) if noted and noted[1] else None


def settle(agent: Agent, own_home: str, folder: str) -> None:
    """Call it before the agent starts in `folder`."""
    earlier, top = earlier_folder(agent, own_home), os.fsencode(own_home)
    if earlier == folder:
        return
    with open_root(top) as home_fd, suppress(OSError):
        if earlier is not None:
            for path in _matches(agent.preset.indexes, own_home):
                remove_path(home_fd, path)
            for path in _matches(agent.preset.files_naming_folder, own_home):
                if found := home.read_file(top, path, _LONGEST_CONVERSATION):
                    moved = found[1].replace(os.fsencode(earlier), os.fsencode(folder))
                    home.replace_file(home_fd, path, moved)
        home.replace_file(home_fd, os.fsencode(_NOTE.format(agent.name)), os.fsencode(folder))


def _matches(patterns: Iterable[str], own_home: str) -> Iterator[bytes]:
    return (os.fsencode(path) for each in patterns for path in sorted(glob.glob(each, root_dir=own_home)))
