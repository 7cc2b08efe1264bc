"""What is stored beside a recorded tree: its ignore rules, its private paths and its Git branch."""

from msgspec import UNSET, UnsetType, field, msgpack
from msgspec.structs import replace

from snapstore.folder.ignore.git_head import GitHead
from snapstore.folder.ignore.rules import Rules


class TreeNotes(Rules, frozen=True):
    """Logs, tags and runs refer to it as their `rules`."""

    private: dict[bytes, int] = field(default_factory=dict)
    """As `folder.permissions` describes."""
    branch: str | None = None
    """None outside a Git work tree, and in notes from 0.1."""
    commit: str | None = None
    revision: dict[bytes, bytes] | UnsetType = UNSET
    """Only for a Git revision: the commit of the project and of each submodule, by its folder."""

    @property
    def git_head(self) -> GitHead | None:
        return None if self.branch is None else GitHead(self.branch, self.commit)

    def to_blob(self) -> bytes:
        folders, private = dict(sorted(self.folders.items())), dict(sorted(self.private.items()))
        return msgpack.encode(replace(self, folders=folders, private=private))
