import random
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from snapstore import InputError
from snapstore.folder.ignore.patterns import PatternList
from support.files import EMPTY_FOLDER, Link, let_clock_move, paths, read, scratch, stats, write
from support.processes import git, git_selection, snap

NAMES = ["a", "b", "ab", "a.c", "b.c.o", "A", "1", "-", "]", "a b", "a ", "#a", "!a", "*", "é", "\\", "[a]"]
ATOMS = [
    *("a", "b", "ab", ".c", ".o", "A", "é", " ", "\\ ", "\\#", "\\!", "\\*", "\\\\", "\\", "-", "]", "["),
    *("*", "*", "*.", "?", "[ab]", "[!a]", "[^b]", "[a-c]", "[c-a]", "[]]", "[a-]", "[\\]a]", "[a/]"),
    *("[[:alpha:]]", "[[:digit:][:upper:]]", "[[:nope:]]", "[[:a]", "[!]-b]", "[--1]"),
]
# Git 2.39 takes `a**/b` for `a` and `**/b`, against its manual. Stars double only as a whole name here.
word = st.lists(st.sampled_from(ATOMS), min_size=1, max_size=3).map("".join).filter(lambda w: "**" not in w)
segment = st.one_of(word, st.sampled_from(["**", "**", "***", "**\\", "*", "a", "b"]))
pattern = st.tuples(
    st.sampled_from(["", "", "", "!", "!", "/", "!/", "#"]),
    st.lists(segment, min_size=1, max_size=3).map("/".join),
    st.sampled_from(["", "", "", "/", " ", "\r"]),
).map("".join)
rule_text = st.lists(pattern, max_size=6).map("\n".join)
FOLDERS = ["", "a/", "b/", "a/b/", "a/a/", "a/b/ab/", "a.c/"]
EVERY_FILE = {f + name: "" for f in FOLDERS for name in NAMES if f"{f}{name}/" not in FOLDERS}


def recorded(project, **options):
    project.snapshot(**options)
    return paths(project)


@given(st.lists(st.tuples(rule_text, rule_text, rule_text, rule_text), min_size=3, max_size=3), st.booleans())
def test_decisions_equal_gits_over_generated_rules(rounds, ignore_case):
    with scratch() as (top, store):
        folder = write(top / "f", EVERY_FILE)
        git("init", cwd=folder)
        git("config", "core.ignoreCase", str(ignore_case), cwd=folder)
        for texts in rounds:
            files = (".gitignore", "a/.gitignore", "a/b/.gitignore", ".git/info/exclude")
            write(folder, dict(zip(files, texts, strict=True)))
            assert recorded(store.project(folder)) == git_selection(folder)


@pytest.mark.parametrize(
    "rules",
    [
        b"build\n!keep.log\n",
        b"*\n!*/\n!*.py\n",
        b"\xef\xbb\xbfbuild\r\n*.py\r\n",
        b"build/**\n!build/keep.log",
        b"**/deep/**/x.*\n",
        b"BUILD\n# *.py\n\n  \n*.log   \n",
    ],
)
def test_everyday_rules_decide_as_git_does(project, host, rules):
    files = ["build/keep.log", "build/x.py", "keep.log", "src/deep/er/x.py", "src/y.txt"]
    write(host, {".gitignore": rules, **dict.fromkeys(files, "")})
    git("init", cwd=host)
    assert recorded(project) == git_selection(host) != sorted([".gitignore", *files])


def test_the_search_of_a_whole_folder_misses_no_name_that_a_pattern_matches():
    rng, matched = random.Random(1), 0
    pieces = [*map(str.encode, "abA./*?"), b"*.", b"**", b"[ab]", b"[!a]", b"\\a", b"\\*", b"\\/"]
    for _ in range(3000):
        lines = [b"".join(rng.choices(pieces, k=rng.randint(1, 4))) for _ in range(2)]
        patterns, folder = PatternList(b"", lines, rng.random() < 0.3), rng.choice([b"", b"a/", b"a/b/"])
        names = [bytes(rng.choices(b"abA.*", k=rng.randint(1, 4))) for _ in range(3)]
        hits = {name for name in names if patterns.match(folder + name, name, True)}
        assert hits <= patterns.candidates(folder, names), (lines, folder, names)
        matched += len(hits)
    assert matched > 500


@pytest.mark.parametrize("length", range(20, 30))
def test_an_extension_of_any_length_matches(length):
    name = b"a.b." + (extension := b"x" * length)
    patterns = PatternList(b"", [b"*." + extension])
    assert patterns.match(name, name, False) and not patterns.match(name + b"x", name + b"x", False)
    assert patterns.candidates(b"", [name, b"other"]) == {name}


def test_a_folder_with_many_ignored_extensions_misses_none():
    names = {b"f.e%d" % number for number in range(100)}
    assert PatternList(b"", [b"*" + name[1:] for name in names]).candidates(b"", names) == names


def test_names_full_of_dots_take_memory_in_proportion_to_their_length():
    names = [b"." * 4000 + b"%d" % number for number in range(10)]
    tracemalloc.start()
    try:
        assert not PatternList(b"", [b"*.o"]).candidates(b"", names)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50 * sum(map(len, names))


def test_repeated_stars_do_not_take_exponential_time():
    patterns = PatternList(b"", [b"*a" * 100 + b"b", b"**/a/" * 60 + b"b"])
    assert patterns.match(b"a/" * 200 + b"a" * 250, b"a" * 250, False) is None
    assert patterns.match(b"a" * 250 + b"b", b"a" * 250 + b"b", False).line == 1


def test_rules_above_the_root_count_only_inside_a_work_tree(store, host, tmp_path):
    write(host, {".gitignore": "/sub/deep/one\n", "sub/.gitignore": "two\n"})
    write(host / "sub/deep", dict.fromkeys(["one", "two", "three", "four", "five"], ""))
    write(tmp_path / "home", {".config/git/ignore": "four\n"})
    project = store.project(host / "sub/deep")
    assert len(recorded(project)) == 5
    git("init", cwd=host)
    write(host, {".git/info/exclude": "sub/deep/three\n"})
    assert recorded(project) == git_selection(project.folder) == ["five"]


@pytest.mark.parametrize(
    "config",
    [
        "[core]\n\texcludesFile = ~/my rules # comment\n",
        '\ufeff[Core] EXCLUDESFILE="~/my rules"\r\n',
        "[core]\nexcludesfile = wrong\n[include]\npath = more\n",
        '[includeIf "gitdir:host/"]\npath = more\n[includeIf "gitdir:other/"]\npath = wrong\n',
    ],
)
def test_the_global_excludes_file_is_found_as_git_finds_it(project, host, tmp_path, config):
    home = {".gitconfig": config, "more": "[core]\nexcludesfile = ~/my \\\nrules\n", "my rules": "secret\n"}
    write(tmp_path / "home", {**home, "wrong": "[core]\nexcludesfile = nothing\n"})
    write(host, {"secret": "", "kept": ""})
    git("init", cwd=host)
    assert recorded(project) == git_selection(host) == ["kept"]


@pytest.mark.parametrize(
    "rule",
    [
        "BUILD/",
        "*.LOG",
        "/Src/x.c",
        "s*/X.?",
        "[A-C]uild",
        "[Bb]UILD",
        "*.[C]",
        "[![:upper:]]*.log",
        "\\Build",
    ],
)
def test_core_ignore_case_counts_as_it_does_in_git(project, host, rule):
    write(host, {".gitignore": rule, **dict.fromkeys(["Build/a", "a.Log", "1.log", "src/x.C"], "")})
    git("init", cwd=host)
    let_clock_move()
    for setting in ("ignoreCase = false", "ignoreCase", "ignorecase = off", "ignorecase = yes"):
        with open(host / ".git/config", "a") as config:
            config.write(f"[core]\n{setting}\n")
        assert recorded(project) == git_selection(host)


def test_core_ignore_case_holds_in_a_run_but_not_in_a_nested_repository(project, host):
    write(host, {".gitignore": "*.log\n", "inner/.gitignore": "*.log\n", "inner/A.LOG": ""})
    for folder in (host, host / "inner"):
        git("init", cwd=folder)
    git("config", "core.ignoreCase", "true", cwd=host)
    snap("run", "--yes", "--", "touch", "B.LOG", "inner/B.LOG", cwd=host)
    assert (host / "inner/B.LOG").exists() and not (host / "B.LOG").exists()


@pytest.mark.parametrize("condition", ["gitdir:~/code/", "gitdir:~/code/h*/.git", "gitdir/i:~/code/HOST/"])
def test_a_conditional_include_holds_through_a_link(project, host, tmp_path, monkeypatch, condition):
    home = {".gitconfig": f'[includeIf "{condition}"]\npath = more\n', "code": Link(str(tmp_path))}
    write(tmp_path / "home", {**home, "more": "[core]\nexcludesfile = ~/rules\n", "rules": "secret\n"})
    write(host, {"secret": "", "kept": ""})
    git("init", cwd=host)
    assert recorded(project) == ["kept"]
    monkeypatch.setenv("PWD", str(tmp_path / "home/code/host"))
    assert git_selection(host) == ["kept"]


def test_nested_repositories_are_recorded_without_their_git_data(project, host, tmp_path):
    write(host, {".gitignore": "*.log\n", "x.log": "", "new/a.log": "", "new/b": "", "linked/c.log": ""})
    git("init", cwd=host / "new")
    git("init", "--separate-git-dir", tmp_path / "elsewhere", cwd=host / "linked")
    let_clock_move()
    before = stats(host)
    assert recorded(project) == [".gitignore", "linked/c.log", "new/a.log", "new/b"]
    assert stats(host) == before
    write(tmp_path, {"elsewhere/info/exclude": "c.log\n"})
    assert recorded(project) == [".gitignore", "new/a.log", "new/b"]


def test_a_root_that_its_parent_ignores_is_entered(store, host):
    write(host, {".gitignore": "build/\n", "build/out": ""})
    git("init", cwd=host)
    assert recorded(store.project(host / "build")) == ["out"]


def test_a_warning_says_when_rules_leave_out_everything(host):
    assert snap("snapshot", host).err == ""
    write(host, {".gitignore": "*\n", "file": ""})
    assert "the ignore rules leave out everything" in snap("snapshot", host).err


def test_the_later_source_wins(project, host):
    write(host, {".snapignore": "!a\nb\n.*\n", "d/.gitignore": "a\n!b\ne\n"})
    write(host / "d", dict.fromkeys("abce", ""))
    assert recorded(project) == ["d/a", "d/c"]
    assert recorded(project, exclude=["a", "c"], include=["b", "c"]) == ["d/b", "d/c"]
    assert recorded(project, no_ignore=True, exclude=[".*"]) == ["d/a", "d/b", "d/c", "d/e"]


def test_include_reaches_into_an_ignored_folder_and_brings_all_of_a_named_one(project, host):
    write(host, {".gitignore": ".*\nbuild/\n*.o\n", "build/a/keep": "", "build/a/x.o": "", "build/b": ""})
    write(host, {"build/a/void": EMPTY_FOLDER})
    assert recorded(project, include=["./build/a/keep"]) == ["build/a/keep"]
    assert recorded(project, include=["build/a"]) == ["build/a/keep", "build/a/void", "build/a/x.o"]
    assert recorded(project, include=["build"], exclude=["a"]) == ["build/b"]


def test_an_ignore_file_that_is_a_link_is_not_followed(project, host):
    write(host, {".gitignore": Link("rules"), "rules": "rules\n"})
    assert recorded(project) == [".gitignore", "rules"]


def test_an_ignore_file_counts_even_when_it_ignores_itself(project, host):
    write(host, {"d/.gitignore": "*\n", "d/e/f": ""})
    let_clock_move()
    assert recorded(project) == []
    write(host, {"d/.gitignore": ".gitignore\n"})
    assert recorded(project) == ["d/e/f"]


def test_an_ignore_file_over_the_limit_is_refused_by_name(project, host):
    write(host, {"d/.gitignore": b"#" * ((16 << 20) + 1)})
    with pytest.raises(InputError, match=r"d/\.gitignore is larger than the limit of 16 MiB"):
        project.snapshot()
    assert project.log() == []


def test_ignored_names_the_file_and_line_that_decide(host):
    write(host, {".gitignore": "# c\nbuild/\n*.log\n", "build/a/b": "", "src/x.log": "", "src/y": ""})
    before = read(host)
    assert snap("ignored", "--exclude", "y", cwd=host).out == (
        "build/      .gitignore:2: build/\nsrc/x.log   .gitignore:3: *.log\nsrc/y       --exclude y\n"
    )
    assert snap("ignored", "--json", "build/a/b", "src/y", cwd=host).json == {
        "ignored": [
            {"path": "build/a/b", "is_folder": False, "source": ".gitignore", "line": 2, "pattern": "build/"}
        ]
    }
    assert read(host) == before
