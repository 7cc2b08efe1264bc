"""Chooses between the native kernels and their pure twins."""

import os
from operator import attrgetter
from typing import TYPE_CHECKING, Literal

from snapstore.folder.roots import closing_fd

# The twins have the signatures and the documentation of both.
if TYPE_CHECKING or os.environ.get("SNAPSTORE_PURE", "0") not in ("", "0"):
    from snapstore.folder.kernels import pure as _chosen
else:
    try:
        from snapstore.folder.kernels import _native as _chosen

        # An editable install may have been built before a kernel was added.
        attrgetter("check_batch", "clone_batch", "create_batch", "read_batch", "stat_batch")(_chosen)
        attrgetter("index_names", "names_in", "open_folder", "stat_columns")(_chosen)
        attrgetter("tar_blocks", "tar_groups")(_chosen)
        attrgetter("compare_batch", "names_batch")(_chosen)
    except (ImportError, AttributeError):
        from snapstore.folder.kernels import pure as _chosen

KERNELS: Literal["native", "pure"] = "pure" if _chosen.__name__.endswith(".pure") else "native"
check_batch = _chosen.check_batch
clone_batch = _chosen.clone_batch
compare_batch = _chosen.compare_batch
create_batch = _chosen.create_batch
index_names = _chosen.index_names
names_batch = _chosen.names_batch
names_in = _chosen.names_in
open_folder = _chosen.open_folder
read_batch = _chosen.read_batch
stat_batch = _chosen.stat_batch
stat_columns = _chosen.stat_columns
tar_blocks = _chosen.tar_blocks
tar_groups = _chosen.tar_groups


def folder_below(root: int, path: bytes) -> closing_fd:
    return closing_fd(open_folder(root, path))
