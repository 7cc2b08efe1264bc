"""Content for remotes, and what a remote really holds."""

import base64
import json
import random
import tempfile
from pathlib import Path

import zstandard

from snapstore import Store
from snapstore.transfer.remotes.urls import open_storage

_FOLDERS = ("packs", "catalog", "unfinished", "indexes", "trees", "tags")


def noise(seed, files=20, size=100_000):
    rng = random.Random(seed)
    return {f"d{number % 4}/{seed}-{number}": rng.randbytes(size) for number in range(files)}


def objects_in(url):
    """Every key with its content, the catalog's decompressed."""
    storage = open_storage(url, None, 120, None)
    keys = [f"{folder}/{name}" for folder in _FOLDERS for name in storage.list(folder)]
    found = {key: storage.get(key, 1 << 30).content for key in keys}
    found["catalog/head"] = base64.b64decode(
        json.loads(storage.get("snapstore-remote.json", 1 << 20).content)["head"]
    )
    return {
        key: zstandard.decompress(data[16:]) if key.startswith("catalog/") else data
        for key, data in found.items()
    }


def packs_in(url):
    return [key for key in objects_in(url) if key.startswith("packs/")]


def holds(url, *pieces):
    """Random bytes do not compress, so they lie in a pack as they are."""
    return any(piece in content for content in objects_in(url).values() for piece in pieces)


def pull_everything(url):
    """Pulls each entry and each tag, each into an empty store, which checks all of it. Returns their ids."""
    with tempfile.TemporaryDirectory() as top, Store.open(Path(top, "lister")) as lister:
        remote = lister.remote(url)
        ids = {entry.id for entry in remote.log()} | set(remote.tags().values())
        for id in ids:
            with Store.open(Path(top, id)) as store:
                assert store.project(top).pull(id, url).id == id
        return ids
