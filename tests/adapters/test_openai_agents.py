"""The real SDK's local sandbox, saved and resumed."""

import asyncio
import json
import sys

import pytest

from support import manual, needs

pytestmark = pytest.mark.slow

SET_UP = """
git init -q . && echo deps/ > .gitignore && mkdir deps && echo 'value = 7' > deps/library.py
echo 'import library; assert library.value == 7' > check.py && ln -s check.py link
echo secret > key && chmod 600 key
"""
COMMIT = "echo step >> steps && git add -A && git -c user.name=a -c user.email=a@example.com commit -qm step"


@pytest.fixture
def client(monkeypatch, tmp_path):
    needs.package("agents")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    from agents.sandbox.sandboxes.unix_local import UnixLocalSandboxClient

    from agents import set_tracing_disabled

    set_tracing_disabled(True)
    return UnixLocalSandboxClient()


@pytest.fixture
def spec(client, store):
    from snapstore.adapters.openai_agents import SnapstoreSnapshotSpec

    return SnapstoreSnapshotSpec(store=store.path)


async def shell(session, script):
    result = await session.exec("sh", "-ec", script, shell=False)
    assert result.ok(), result.stderr
    return result.stdout.decode()


async def put_away(client, session):
    """Saves the workspace and deletes it. What remains is the JSON that an application would keep."""
    await session.aclose()
    state = json.dumps(client.serialize_session_state(session.state))
    await client.delete(session)
    return state


async def resume(client, state):
    session = await client.resume(client.deserialize_session_state(json.loads(state)))
    await session.start()
    return session


def test_a_project_survives_saving_and_resuming_and_every_save_is_kept(client, spec, store):
    needs.program("git")

    async def work():
        session = await client.create(snapshot=spec)
        await session.start()
        await shell(session, SET_UP)
        for _ in range(3):
            await shell(session, COMMIT)
            session = await resume(client, await put_away(client, session))
        check = (
            f"git fsck; git status --short; PYTHONPATH=deps {sys.executable} link; git rev-list --count HEAD"
        )
        shown = await shell(session, f"{check}; ls -l key")
        await client.delete(session)
        return shown

    assert asyncio.run(work()).split()[:2] == ["3", "-rw-------"]
    [space] = store.namespaces("sandboxes/")
    assert [space.tree(entry.id).read("steps").count(b"\n") for entry in space.log()] == [3, 2, 1]


def test_a_save_does_not_replace_that_of_another_session(client, spec, store, tmp_path):
    from agents.sandbox.errors import WorkspaceStopError

    async def work():
        sessions = [await client.create(snapshot=spec.build("shared")) for _ in range(2)]
        for name, session in zip(("first", "second"), sessions, strict=True):
            await session.start()
            await shell(session, f"touch {name}")
        await sessions[0].stop()
        await sessions[1].stop()

    with pytest.raises(WorkspaceStopError) as caught:
        asyncio.run(work())
    space = store.namespace("sandboxes/shared")
    assert "first" in space.tree("head")
    assert "second" in space.tree(caught.value.__cause__.context["reason"].split()[-1])


def test_restoring_what_was_never_saved_is_the_sdk_s_error(spec):
    from agents.sandbox.errors import SnapshotRestoreError

    assert not asyncio.run(spec.build("new").restorable())
    with pytest.raises(SnapshotRestoreError):
        asyncio.run(spec.build("new").restore())


def test_the_example_of_the_guide(client, store):
    names = {"client": client}
    exec(manual.example_with(manual.TOP / "docs/storage.md", "adapters.openai_agents"), names)

    async def work():
        async with await client.create(snapshot=names["config"].sandbox.snapshot) as session:
            await shell(session, "touch made")

    asyncio.run(work())
    assert ["made" in space.tree("head") for space in store.namespaces("acme/")] == [True]
