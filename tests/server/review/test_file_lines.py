"""Cutting a long file's changes into pages."""

from snapstore import Change
from snapstore_cli.server.review import file_lines
from support.files import write
from support.review_page import staged


def test_the_later_pages_of_a_file_share_one_comparison_until_it_changes(project, monkeypatch):
    def added_lines():
        [change] = run.diff()
        pages = [file_lines._page(change, number)[0] for number in range(6)]
        return b"".join(line.text for page in pages for part in page for line in part.lines).decode()

    first, second = ("".join(f"{word} {number}\n" for number in range(3000)) for word in ("one", "two"))
    run = staged(project, {"long": first})
    compared, hunks = [], Change.hunks
    monkeypatch.setattr(Change, "hunks", lambda change: compared.append(change.id) or hunks(change))
    assert added_lines() == first and len(compared) == 2
    write(run.workspace, {"long": second})
    run.copy_out()
    assert added_lines() == second
