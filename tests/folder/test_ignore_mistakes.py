import shutil

import pytest

from snapstore import InputError, Store
from snapstore.folder.scan import scanner
from support.files import Link, let_clock_move, paths, write
from support.processes import git, git_selection, snap

RULES = "# private\nsecret\n*.log\n"
UNREADABLE = pytest.mark.parametrize(
    ("text", "cause"),
    [
        (RULES.encode("utf-16"), "UTF-16"),
        (RULES.encode("utf-16-le"), "UTF-16"),
        (RULES.encode("utf-16-be"), "UTF-16"),
        ("秘密".encode("utf-16"), "UTF-16"),
        (b"build\r\n" + "secret\r\n".encode("utf-16-le"), "UTF-16"),
        (RULES.replace("\n", "\r").encode(), "CR alone"),
        (b"build\rsecret\n", "CR alone"),
    ],
    ids=["bom", "le", "be", "no-nul", "appended", "cr", "mixed"],
)


@UNREADABLE
def test_an_unreadable_snapignore_stops_the_scan_before_anything_is_recorded(project, host, text, cause):
    write(host, {"sub/.snapignore": text, "sub/secret": ""})
    let_clock_move()
    for attempt in (project.snapshot, project.snapshot, project.copy_in):
        with pytest.raises(InputError, match=f"rules in sub/.snapignore: .*{cause}"):
            attempt()
    assert not project.log()
    assert project.snapshot(no_ignore=True).files == 2
    with pytest.raises(InputError, match=cause):
        project.snapshot()
    assert project.snapshot(exclude=["sub"]).files == 0


def test_a_snapignore_that_is_a_link_is_refused(project, host):
    write(host, {".snapignore": Link("rules"), "rules": RULES})
    with pytest.raises(InputError, match=r"\.snapignore: it is a symbolic link"):
        project.snapshot()


def test_worker_processes_and_archives_refuse_it_too(host, tmp_path, monkeypatch):
    write(host, {"a/f": "", "b/.snapignore": RULES.encode("utf-16"), "c/f": ""})
    monkeypatch.setattr(scanner, "_FILES_BEFORE_WORKERS", 0)
    with Store.open(jobs=2) as store, pytest.raises(InputError, match=r"b/\.snapignore"):
        store.project(host).snapshot()
    archive = shutil.make_archive(tmp_path / "all", "tar", host)
    empty = write(tmp_path / "other", {"f": ""})
    assert "b/.snapignore: it holds UTF-16" in snap("diff", "--gitignore", archive, empty, code=2).err


@UNREADABLE
@pytest.mark.parametrize("name", ["sub/.gitignore", ".git/info/exclude"])
def test_gits_files_are_read_as_git_reads_them_with_a_warning_each_time(project, host, name, text, cause):
    git("init", cwd=host)
    write(host, {name: text, "sub/secret": ""})
    let_clock_move()
    for _ in range(3):
        (warning,) = project.snapshot().warnings
        assert f"{name} do not work" in warning and cause in warning
    assert paths(project) == git_selection(host)


def test_a_watcher_hides_neither_the_warning_nor_the_refusal(project, host):
    write(host, {"a/.gitignore": RULES.encode("utf-16"), "b/.snapignore": RULES})
    project.start_watcher()
    try:
        let_clock_move()
        last = [project.snapshot() for _ in range(3)][-1]
        assert last.watched and "a/.gitignore" in last.warnings[0]
        write(host, {"b/.snapignore": RULES.encode("utf-16")})
        for _ in range(2):
            with pytest.raises(InputError, match="UTF-16"):
                project.snapshot()
    finally:
        project.stop_watcher()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"caf\xe9", "is not UTF-8"),
        ("secret\xa0", "no-break space"),
        ("\ufeffsecret", "invisible character"),
        ("  secret", "is indented"),
        ("secret\t", "ends in a tab"),
        ("../secret", "a ../"),
        ("config\\secret", "backslash"),
        ("secret # mine", "comment after the pattern"),
        ('"my secret"', "is in quotes"),
    ],
)
def test_a_line_of_a_snapignore_that_may_match_nothing_is_named(project, host, line, cause):
    write(host, {".snapignore": b"build\n" + (line if isinstance(line, bytes) else line.encode())})
    (warning,) = project.snapshot().warnings
    assert warning.startswith("line 2 of .snapignore") and cause in warning


def test_unusual_but_intended_rules_get_no_warning(project, host):
    text = "\ufeff# it's \\mine\xa0\r\nIcon\r\r\nIcon[\r]\n \t\n\\#a\nmy\\ file\\ \n#*#\ncafé  \n.*\nlast\r"
    write(host, {".snapignore": text, ".gitignore": text + "\n./not ours # to judge"})
    assert project.snapshot().warnings == ()


def test_snapshot_and_run_show_the_warnings(host):
    assert "warnings" not in snap("snapshot", "--json", cwd=host).json
    write(host, dict.fromkeys([".gitignore", ".worktreeinclude"], RULES.encode("utf-16")))
    said = (
        "the rules in .gitignore do not work, since it holds UTF-16 text or NUL bytes; "
        "save it as UTF-8 with LF or CRLF line ends"
    )
    taken = snap("snapshot", "--json", cwd=host)
    assert (taken.json["warnings"], taken.err) == ([said], f"warning: {said}\n")
    told = snap("run", "--deps", "--", "true", cwd=host).err
    assert said in told and said.replace(".gitignore", ".worktreeinclude") in told
