"""Runs the manual's `sh` blocks, page by page. A `text` block is the output of the block before it."""

import re
import shutil
from contextlib import ExitStack
from itertools import pairwise

import pytest

from snapstore_bench import containers, s3_server
from support import manual, needs
from support.files import Executable, write
from support.manual import PAGES, TOP, all_blocks, blocks
from support.processes import commit_all, git

pytestmark = pytest.mark.slow

# These need a package registry or a cluster. Each is listed with the file that runs it, and its words there.
RUN_ELSEWHERE = {
    **{
        line: ("tests/tasks/test_cluster_guide.py", "docs/cluster.md")
        for block in blocks(TOP / "docs/cluster.md", "sh")
        for line in block.splitlines()
    },
    "pip install '.[serve]'": (".ci/check-install", "pip install '.[serve]'"),
    "make demo": (".ci/run", "make demo"),
    "make test": (".ci/run", "make test"),
    "npm install openapi-fetch openapi-typescript": (".ci/programs", "openapi-fetch@"),
    "npx openapi-typescript openapi.json --default-non-nullable=false -o snapstore.d.ts": (
        "tests/server/test_http.py",
        "--default-non-nullable=false",
    ),
}
# Their indented blocks are diagrams, byte layouts, and measurements that take many minutes.
MAY_INDENT = {"architecture.md", "format.md", "performance.md", "reliability.md"}

CODEX = b"""#!/bin/sh
set -e
for prompt; do :; done
if [ "$prompt" = login ]; then
  mkdir ~/.codex && echo '{"OPENAI_API_KEY": "key"}' > ~/.codex/auth.json
  exit
fi
echo "$prompt" >> index.html
git commit --quiet --all --message "$prompt"
"""


def commands_of(block):
    return [line.partition(" #")[0].strip() for line in block.text.splitlines()]


def is_run_here(block):
    return block.language == "sh" and not set(commands_of(block)) <= RUN_ELSEWHERE.keys()


def masked(output):
    for pattern, name in [
        (r"Workspace: /\S*/workspaces/\w+", "WORKSPACE"),
        (r"/\S*/tmp\.\w+", "SCRATCH"),
        (r"stored \d+ B", "SIZE"),
        (r"\b[0-9a-f]{12,64}\b", "ID"),
        (r"\d{4}-\d\d-\d\d \d\d:\d\d(:\d\d)?", "TIME"),
    ]:
        output = re.sub(pattern, name, output)
    # A progress bar, which only a busy machine gets to draw, leaves an empty line.
    return [line.rstrip() for line in output.splitlines() if line.strip()]


class Scene:
    """What each page takes for granted. A method is named after its page."""

    def __init__(self, page, folder, request, stack):
        self.page, self.folder, self.request, self.stack = page, folder, request, stack
        self.monkeypatch = request.getfixturevalue("monkeypatch")
        self.web = manual.sample_project(folder)

    def _export(self, variables):
        for name, value in variables.items():
            self.monkeypatch.setenv(name, value)

    def _image(self, name, program):
        """Busybox under the name that the page uses, with a script in place of its main program."""
        needs.podman()
        folder = self.stack.enter_context(containers.podman_folder())
        variables = self.stack.enter_context(containers.private_podman(folder))
        write(folder, {f"busybox/usr/bin/{program}": Executable(b"#!/bin/sh\ntest -e index.html\n")})
        containers.make_busybox_image(folder, variables, f"localhost/{name}")
        self._export({**variables, "SNAPSTORE_DOCKER": "podman"})

    def readme(self):
        needs.program("curl")
        write(self.folder, {"bin/codex": Executable(CODEX)})
        commit_all(self.web)
        git("init", "--quiet", "--bare", self.folder / "origin", cwd=self.web)
        git("remote", "add", "origin", self.folder / "origin", cwd=self.web)

    def git(self):
        self.readme()

    def agents(self):
        self.readme()

    def diff(self):
        for version, kind in (("1.0", "gztar"), ("1.1", "zip")):
            write(self.folder / f"app-{version}", {"app.py": f"version = {version}\n"})
            shutil.make_archive(self.folder / f"app-{version}", kind, self.folder, f"app-{version}")
        for number in range(4):
            commit_all(write(self.web, {"index.html": f"page {number}\n"}))
        git("branch", "topic", "HEAD~1", cwd=self.web)

    def review(self):
        needs.program("curl")

    def tasks(self):
        self.readme()
        write(self.web, {"plan.json": blocks(self.page, "json")[0]})

    def remotes(self):
        for program in ("weed", "curl"):
            needs.program(program)
        self._export(s3_server.variables_for(self.stack.enter_context(s3_server.seaweed(self.folder / "s3"))))

    def sandboxes(self):
        self._image("python:3.12", "python")
        self.request.getfixturevalue("cloud")

    def workspaces(self):
        self._image("node:22", "npm")
        write(self.folder, {"home/.config/snapstore/settings.toml": 'network.mode = "block"'})

    def toolchains(self):
        crate = ".cargo/registry/src/example.com-1/left-1/lib.rs"
        cargo = Executable(f"#!/bin/sh\ntest -e ~/{crate}\n".encode())
        write(self.folder, {"bin/cargo": cargo, f"home/{crate}": ""})

    def http(self):
        needs.program("curl")
        self._export({"SNAPSTORE_TOKEN": "token"})


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")], ids=lambda page: page.name)
def test_the_commands_of_a_page_run_and_print_what_it_shows(page, tmp_path, config, monkeypatch, request):
    needs.bubblewrap()
    monkeypatch.setenv("PATH", manual.install_programs(tmp_path))
    with_next = pairwise([*all_blocks(page), manual.Block("", "")])
    steps = [(block, following) for block, following in with_next if is_run_here(block)]
    with ExitStack() as stack:
        scene = Scene(page, tmp_path, request, stack)
        getattr(scene, page.stem.lower(), lambda: None)()
        outputs = manual.type_into_terminal([block.text for block, _ in steps], cwd=scene.web, notes=tmp_path)
    for (block, following), output in zip(steps, outputs, strict=True):
        if following.language == "text":
            assert masked(output) == masked(following.text), block.text
        elif page.name == "tutorial.md":
            assert not masked(output), block.text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_block_escapes_the_tests(page):
    if page.name in MAY_INDENT:
        return
    prose = re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    assert not re.findall(r"\n\n(?: {4}|\t).*|.*(?:```|~~~|<pre).*", prose), "use an unindented ```sh block"
    for previous, block in pairwise([manual.Block("", ""), *all_blocks(page)]):
        is_output = block.language == "text" and is_run_here(previous)
        is_python = block.language == "python" and page.name in (
            "python.md",
            "remotes.md",
            "storage.md",
            "README.md",
        )
        assert is_output or is_python or block.language in ("sh", "toml", "json"), block.text


def test_the_commands_that_need_a_registry_are_run_elsewhere():
    shown = {line for page in PAGES for block in all_blocks(page) for line in commands_of(block)}
    for line, (path, words) in RUN_ELSEWHERE.items():
        assert line in shown and words in (TOP / path).read_text()
