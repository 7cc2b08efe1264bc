"""Generated folders."""

import os

from hypothesis import strategies as st

from support.files import EMPTY_FOLDER, Executable, Link

AWKWARD_NAMES = ["公共.cpp", "[slug]", "-x", "a b", 'q"uote', "new\nline", os.fsdecode(b"caf\xe9"), "n" * 255]

names = st.sampled_from(["a", "b", "a.b", "a-", "a0", "back\\slash", "tab\t", *AWKWARD_NAMES])
_lines = st.sampled_from([b"one\n", b"two\n", b"three\r\n", b"\n", b"-- x\n", b"\xe9\n", b"cr\r", b"end"])
contents = st.one_of(st.lists(_lines, max_size=12).map(b"".join), st.binary(max_size=200))
_leaves = st.one_of(contents, contents, contents.map(Executable), names.map(Link))


def _flattened(tree, prefix=""):
    files = {}
    for name, value in tree.items():
        if isinstance(value, dict):
            files.update(_flattened(value, f"{prefix}{name}/") or {prefix + name: EMPTY_FOLDER})
        else:
            files[prefix + name] = value
    return files


_nodes = st.recursive(_leaves, lambda inner: st.dictionaries(names, inner, max_size=4), max_leaves=8)
folders = st.dictionaries(names, _nodes, max_size=5).map(_flattened)
