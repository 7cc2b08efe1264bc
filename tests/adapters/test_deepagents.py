"""A real agent of deepagents, with a model that follows a script."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support import manual, needs

pytestmark = pytest.mark.slow


@pytest.fixture
def connect(space, monkeypatch):
    needs.package("deepagents")
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    from snapstore.adapters.deepagents import SnapstoreBackend

    return lambda: SnapstoreBackend(space)


def scripted(*steps):
    """Each step is a list of tool calls, which the agent makes in parallel."""
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    def message(number, step):
        calls = [{"name": name, "args": args, "id": f"{number}-{i}"} for i, (name, args) in enumerate(step)]
        return AIMessage("", tool_calls=calls)

    return Model(messages=iter([*(message(*each) for each in enumerate(steps)), AIMessage("done")]))


def test_an_agent_uses_every_file_tool(connect, space):
    backend = connect()
    from deepagents import create_deep_agent

    model = scripted(
        [("write_file", {"file_path": f"/src/{name}.py", "content": f"{name} = 1\n"}) for name in "abc"],
        [("edit_file", {"file_path": "/src/a.py", "old_string": "1", "new_string": "2"})],
        [("delete", {"file_path": "/src/c.py"})],
        [("ls", {"path": "/src"})],
        [("read_file", {"file_path": "/src/a.py"})],
        [("glob", {"pattern": "{a,c}.py"})],
        [("grep", {"pattern": "= 1", "glob": "*.py", "output_mode": "content"})],
        [("read_file", {"file_path": "/src/c.py"})],
    )
    messages = create_deep_agent(model, backend=backend).invoke({"messages": "go"})["messages"]
    *_, listed, read, globbed, found, missing = answers = [each for each in messages if each.type == "tool"]
    assert [each.status for each in answers] == ["success"] * 9 + ["error"]
    assert "/src/b.py" in listed.text and "c.py" not in listed.text
    assert "a = 2" in read.text and "no src/c.py" in missing.text
    assert "/src/a.py" in globbed.text and "b.py" not in globbed.text
    assert "b = 1" in found.text and "a.py" not in found.text
    assert dict(space.tree("head").read_many(["src/a.py"])) == {"src/a.py": b"a = 2\n"}
    assert [entry.message for entry in space.log(limit=2)] == ["delete /src/c.py", "edit /src/a.py"]
    assert space.tree("@~1").read("src/c.py") == b"c = 1\n"


def test_backends_that_edit_one_file_at_once_lose_nothing(connect, space):
    connect().write("/a", "".join(f"todo {number}\n" for number in range(6)))
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda n: connect().edit("/a", f"todo {n}", f"done {n}"), range(6)))
    assert [each.occurrences for each in results] == [1] * 6
    assert space.tree("head").read("a").decode() == "".join(f"done {number}\n" for number in range(6))


def test_bytes_and_line_endings_survive(connect):
    backend = connect()
    files = [("/a.png", b"\x89PNG\0"), ("/dos", b"a\r\nb\r\n"), ("/old", b"caf\xe9 b\n"), ("/dos/x", b"")]
    assert [each.error for each in backend.upload_files(files)] == [None, None, None, "invalid_path"]
    assert backend.read("/a.png").file_data == {"content": "iVBORwA=", "encoding": "base64"}
    assert backend.edit("/dos", "a\nb", "a\nc\nb").occurrences == 1
    assert "not UTF-8" in backend.edit("/old", "b", "c").error
    assert backend.grep("b", "/old").matches == [{"path": "/old", "line": 1, "text": "caf\ufffd b"}]
    assert backend.grep("b", max_count=1).truncated and not backend.grep("b", max_count=2).truncated
    assert backend.grep("b", glob="*.none").matches == []
    downloaded = backend.download_files(["/dos", "/gone", "/"])
    assert [each.content or each.error for each in downloaded] == [
        b"a\r\nc\r\nb\r\n",
        "file_not_found",
        "is_directory",
    ]


def test_a_mistake_of_the_model_is_an_answer_and_stores_nothing(connect, space):
    backend = connect()
    backend.write("/a", "x x")
    before = space.log()
    results = [
        backend.write("/../out", ""),
        backend.write("/a/b", ""),
        backend.write("/b", "\ud800"),
        backend.read("/\ud800"),
        backend.edit("/a", "x", "y"),
        backend.delete("/gone"),
        backend.ls("/gone"),
        backend.glob("../*"),
        backend.grep("x", "/gone"),
    ]
    assert all(each.error for each in results) and space.log() == before


def test_the_example_of_the_guide(connect, store):
    names = {"model": scripted([("write_file", {"file_path": "/plan.md", "content": "1"})]), "store": store}
    exec(manual.example_with(manual.TOP / "docs/storage.md", "adapters.deepagents"), names)
    names["agent"].invoke({"messages": "go"})
    assert store.namespace("acme/chat-2").tree("head").read("plan.md") == b"1"
