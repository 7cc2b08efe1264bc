import re
from pathlib import Path

from support.files import write

TOP = Path(__file__).parents[1]


def test_the_python_example_runs(tmp_path, capsys):
    write(tmp_path / "web", {"index.html": ""})
    (example,) = re.findall(r"```python\n(.*?)```", (TOP / "docs/python.md").read_text(), re.DOTALL)
    exec(example, {})
    assert capsys.readouterr().out == "added notes.txt 1\nnotes.txt\n"


def test_the_reference_lists_every_kind_of_error():
    sources = (path.read_text() for root in ("store", "cli", "bench") for path in (TOP / root).rglob("*.py"))
    kinds = {kind for source in sources for kind in re.findall(r'[a-z]Error\(\s*"([a-z_]+)",', source)}
    reference = (TOP / "docs/commands.md").read_text()
    assert len(kinds) > 30 and [kind for kind in kinds if f"`{kind}`" not in reference] == []


def test_every_link_leads_to_a_page_and_a_heading():
    for page in [TOP / "README.md", *(TOP / "docs").glob("*.md")]:
        for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            text = (page.parent / (target or page.name)).read_text()
            headings = {
                re.sub(r"[^\w -]", "", h).lower().replace(" ", "-")
                for h in re.findall(r"^#+ (.*)", text, re.M)
            }
            assert not anchor or anchor in headings, (page, target, anchor)
