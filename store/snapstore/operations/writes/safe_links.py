"""`apply --allow-links`: which links are relative and stay inside the project."""

import os
from contextlib import suppress

from snapstore.compare.edits import Edit
from snapstore.compare.protected import is_protected, may_hold_protected
from snapstore.objects import paths, trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import Kind

_MOST_HOPS = 40


class SafeLinks:
    """Decides whether a link stays inside the project.

    Its target may pass through other links, and an apply may write only some of those. So each is followed
    both as it is in the project and as it is in the result.
    """

    def __init__(self, objects: ObjectStore, folder: bytes, result: bytes, *, allow_protected: bool) -> None:
        self._objects = objects
        self._blobs = BlobReader(objects)
        self._folder = folder
        self._result = objects.root(result)
        self._allow_protected = allow_protected
        self._hops = 0

    def allows(self, edit: Edit) -> bool:
        # Through a link named `.claude`, any file could become that agent's settings.
        leads_to_settings = may_hold_protected(edit.path) and not is_protected(edit.path)
        if leads_to_settings and not self._allow_protected:
            return False
        self._hops = 0
        links = (side for side in (edit.old, edit.new) if side and side.kind is Kind.SYMLINK)
        return all(self._stays_inside(edit.path, self._blobs.read(link.id)) for link in links)

    def _stays_inside(self, link: bytes, target: bytes) -> bool:
        self._hops += 1
        names = [name for name in target.split(b"/") if name not in (b"", b".")]
        place, climbs = link.split(b"/")[:-1], 0
        while names[climbs : climbs + 1] == [b".."]:
            climbs += 1
        # A `..` after a name is refused, since that name may be a link, now or later.
        names = names[climbs:]
        leaves = target.startswith(b"/") or climbs > len(place)
        if leaves or self._hops > _MOST_HOPS or not all(map(paths.is_valid_name, names)):
            return False
        place = place[: len(place) - climbs]
        for depth, name in enumerate(names, 1):
            place.append(name)
            path = b"/".join(place)
            for text in self._targets_at(path):
                if not self._stays_inside(path, b"/".join([text, *names[depth:]])):
                    return False
        return True

    def _targets_at(self, path: bytes) -> set[bytes]:
        targets = set()
        entry = trees.find(self._objects.read_tree, self._result, path)
        if entry is not None and entry.kind is Kind.SYMLINK:
            targets.add(self._blobs.read(entry.id))
        with suppress(OSError, ValueError):
            parent = os.path.dirname(whole_path := os.path.join(self._folder, path))
            if os.path.realpath(parent) == parent:
                targets.add(os.readlink(whole_path))
        return targets
