import pytest


@pytest.fixture
def space(store):
    return store.namespace("tenant/chat")


@pytest.fixture
def make(space):
    """Stores files, on top of a tree if one is given."""

    def make(files, base=None):
        with space.edit(base) as edit:
            for path, content in files.items():
                edit.remove(path) if content is None else edit.write(path, content)
        return edit.tree

    return make
