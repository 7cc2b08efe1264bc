import pytest


@pytest.fixture
def space(store):
    return store.namespace("tenant/chat")
