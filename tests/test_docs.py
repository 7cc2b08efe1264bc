"""The manual's examples, settings, links and lists. `test_docs_commands` runs its commands."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from snapstore import SandboxOptions
from snapstore_cli import main, registry
from support import manual, needs
from support.files import read, write
from support.manual import PAGES, TOP, blocks
from support.processes import snap

pytestmark = pytest.mark.slow


@pytest.fixture
def web(tmp_path, config, monkeypatch):
    needs.bubblewrap()
    monkeypatch.setenv("PATH", manual.install_programs(tmp_path))
    return manual.sample_project(tmp_path)


def parse(line):
    words = shlex.split(line.partition(" > ")[0], comments=True)[1:]
    name, rest = main._split_off_command(words)
    main._parse(*main.prepare(name), rest)


def test_the_commands_of_long_measurements_parse():
    lines = [line for page in PAGES for line in re.findall(r"^    (snap .*)", page.read_text(), re.MULTILINE)]
    assert lines
    for line in lines:
        parse(line)


@pytest.mark.parametrize("name", registry.NAMES)
def test_every_help_has_an_example_that_parses_and_every_command_is_in_the_reference(name, capsys):
    with pytest.raises(SystemExit):
        main.main([name, "--help"])
    parse(re.search(r"example:\n.*?(snap [^)\n]*)", capsys.readouterr().out)[1])
    assert re.search(f"`{name}[` ]", (TOP / "docs/commands.md").read_text())


def test_the_settings_of_the_manual_are_valid(project, config):
    page = TOP / "docs/sandboxes.md"
    write(config, {"settings.toml": blocks(page, "toml")[0], "sandbox.json": blocks(page, "json")[0]})
    assert project.policy(SandboxOptions(agent="qa")).command == ("pytest",)
    (config / "sandbox.json").unlink()
    for name in ("agents.md", "workspaces.md"):
        write(config, {"settings.toml": blocks(TOP / "docs" / name, "toml")[0]})
        values = project.policy(SandboxOptions(agent="mine" if name == "agents.md" else None)).values
        assert ("workspace.git", True) in [(value.key, value.value) for value in values]


def test_the_python_examples_run(web, capsys):
    namespace = {}
    for example in blocks(TOP / "docs/python.md", "python"):
        exec(example, namespace)
    assert capsys.readouterr().out == "added notes.txt 1\nnotes.txt\n"


def test_the_storage_examples_run(web, tmp_path):
    """`tests/adapters` runs those that need another package."""
    exec(manual.example_with(TOP / "README.md", "namespace"), names := {})
    assert (tmp_path / "resumed/NOTES.md").exists()
    names["space"].delete()
    shutil.rmtree(tmp_path / "resumed")
    for example in blocks(TOP / "docs/storage.md", "python"):
        if not re.search("snapstore.adapters|import fsspec", example):
            exec(example, names)
    assert read(tmp_path / "resumed") == read(web) and names["store"].namespaces() == []


def example(name, *arguments, cwd=None):
    program = sys.executable if name.endswith(".py") else "sh"
    done = subprocess.run(
        [program, TOP / "docs/examples" / name, *arguments], cwd=cwd, capture_output=True, text=True
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, done.stdout


def test_the_sandbox_tool(web):
    scripts = ["touch wrong; exit 1", "touch slow; sleep 600", "touch right"]
    assert example("sandbox_tool.py", web, *scripts) == (0, "added right\n")
    assert snap("ps", "--json", cwd=web).json["runs"] == []


def test_the_checkpoints(web):
    assert example("checkpoints.py", web) == (0, "deleted bad.txt\ndeleted good.txt, deleted later.txt\n")
    assert {"good.txt", "later.txt", "mine.txt"} & read(web).keys() == {"mine.txt"}


def test_the_sandbox_behind_pipes(web):
    assert example("pipes.sh", "./codemod.sh; rm Makefile", cwd=web)[0] == 0
    assert (web / "index.html").read_text() == "page\nchanged\n" and not (web / "Makefile").exists()


def test_the_ci_job(web, tmp_path):
    assert example("ci-diff.sh", tmp_path / "patch", "true", cwd=web)[0] == 0
    assert example("ci-diff.sh", tmp_path / "patch", "./codemod.sh", cwd=web)[0] == 1
    assert "+changed" in (tmp_path / "patch").read_text()


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completion(tmp_path, shell):
    script = write(tmp_path, {"script": snap("completion", shell).raw}) / "script"
    trials = {
        "bash": f"source {script}; COMP_WORDS=(snap run --prov) COMP_CWORD=2; _shtab_snap; echo $COMPREPLY",
        "fish": f"source {script}; complete -C 'snap run --prov'",
        "zsh": f"zsh -n {script} && grep -o -m1 -e --provider {script}",
    }
    done = subprocess.run([needs.program(shell), "-c", trials[shell]], capture_output=True, text=True)
    assert done.stdout.startswith("--provider"), done.stderr


def test_the_reference_lists_every_kind_of_error():
    sources = (path.read_text() for root in ("store", "cli", "bench") for path in (TOP / root).rglob("*.py"))
    kinds = {kind for source in sources for kind in re.findall(r'[a-z]Error\(\s*"([a-z_]+)",', source)}
    reference = (TOP / "docs/commands.md").read_text()
    assert len(kinds) > 30 and [kind for kind in kinds if f"`{kind}`" not in reference] == []


def test_every_link_leads_to_a_page_and_a_heading():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            text = (page.parent / (target or page.name)).read_text(errors="replace")
            titles = re.findall(r"^#+ (.*)", text, re.MULTILINE)
            headings = {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}
            assert not anchor or anchor in headings, (page, target, anchor)
