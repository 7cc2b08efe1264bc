"""The library calls of the `storage` trial, in a process of their own so that their memory can be measured.

It takes STORE, and then `commit PATH...` or `exact FOLDER`. It prints the seconds of each call.
"""

import json
import sys
import time

from snapstore import Namespace, Store
from snapstore_bench.measure import wrong_result

NAMESPACE = "bench"
_LINE = b"/* an edit */\n"


def _commit(space: Namespace, path: str) -> float:
    started = time.perf_counter()
    with space.edit("@") as edit:
        content = _LINE + edit.read(path)
        edit.write(path, content)
    seconds = time.perf_counter() - started
    if [change.path for change in space.show().changes] != [path] or edit.tree.read(path) != content:
        raise wrong_result("the editor", "did not store the edit")
    return seconds


def _exact(space: Namespace, folder: str) -> float:
    before, started = space.resolve("@"), time.perf_counter()
    tree = space.import_folder(folder, exact=True)
    if tree.id == before:
        raise wrong_result("the exact snapshot", "did not record the edit")
    return time.perf_counter() - started


if __name__ == "__main__":
    location, job, *words = sys.argv[1:]
    with Store.open(location) as store:
        call = {"commit": _commit, "exact": _exact}[job]
        print(json.dumps([call(store.namespace(NAMESPACE), word) for word in words]))
