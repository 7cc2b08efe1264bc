"""A dry run that explains its conflicts, and a write that insists on the state which that dry run found."""

import pytest

from snapstore import ConflictError, InputError, Overlap
from support.files import read, write
from support.git_runs import LINES
from support.processes import commit_all, git


def staged(project, files, removed=()):
    run = project.copy_in()
    for name in removed:
        (run.workspace / name).unlink()
    write(run.workspace, files)
    run.copy_out(allow_empty=True)
    return run


def explained(call, *arguments):
    return call(*arguments, merge=True, on_conflict="skip", dry_run=True, explain=True)


def line(number, text):
    return LINES.replace(f"line {number}\n", f"{text}\n")


def refused(host, what, call, *arguments, **options):
    before = read(host)
    with pytest.raises(ConflictError, match=f"{what} has changed since you looked") as raised:
        call(*arguments, **options)
    assert raised.value.kind == "unexpected_result" and read(host) == before


@pytest.mark.parametrize("way", ["ours", "theirs", "markers"])
@pytest.mark.parametrize(
    "then", [LINES, line(5, "mine again"), None], ids=["taken back", "edited", "deleted"]
)
def test_a_choice_is_refused_once_the_users_file_has_changed(project, host, way, then):
    write(host, {"a": LINES})
    run = staged(project, {"a": line(5, "run")})
    write(host, {"a": line(5, "mine")})
    seen = explained(run.apply).seen
    write(host, {"a": then}) if then else (host / "a").unlink()
    refused(host, "a", run.apply, on_conflict=way, seen=seen)
    assert run.info().pending == 1


def test_only_the_paths_that_are_written_must_be_as_they_were(project, host):
    write(host, {"a": LINES, "b": LINES})
    run = staged(project, {"a": line(5, "run"), "b": line(5, "run")})
    seen = explained(run.apply).seen
    write(host, {"b": line(15, "mine"), "other": "1"})
    refused(host, "b", run.apply, merge=True, seen=seen)
    assert [item.path for item in run.apply(["a"], seen=seen).applied] == ["a"]
    refused(host, f"run {run.name}", run.apply, ["b"], merge=True, seen=seen)


def test_an_obstacle_that_has_gone_counts_as_a_change(project, host):
    run = staged(project, {"d/new": "1"})
    write(host, {"d": "a file"})
    preview = explained(run.apply)
    assert [(c.reason, c.choices) for c in preview.conflicts] == [("parent_is_file", ("ours",))]
    (host / "d").unlink()
    refused(host, "d/new", run.apply, on_conflict="ours", seen=preview.seen)


def test_a_newer_result_refuses_an_apply_and_a_delivery(project, host):
    commit_all(write(host, {"a": "1"}))
    run = staged(project, {"a": "2"})
    seen = explained(run.apply).seen
    write(run.workspace, {"b": "unseen"})
    run.copy_out()
    refused(host, f"run {run.name}", run.apply, seen=seen)
    refused(host, f"run {run.name}", run.apply, branch="topic", seen=seen)
    run.apply(branch="topic", seen=explained(run.apply).seen)
    assert git("show", "topic:b", cwd=host) == b"unseen"


def test_an_undo_and_a_revert_insist_on_what_they_showed(project, host):
    write(host, {"a": LINES})
    project.snapshot()
    run = staged(project, {"a": line(5, "run"), "b": "1"})
    run.apply(["a"])
    entry = f"@{project.snapshot().entry}"
    undoing, reverting = explained(run.undo).seen, explained(project.revert, entry).seen
    write(host, {"a": line(5, "mine")})
    refused(host, "a", run.undo, on_conflict="markers", seen=undoing)
    refused(host, "a", project.undo_last, on_conflict="markers", seen=undoing)
    refused(host, "a", project.revert, entry, on_conflict="markers", seen=reverting)
    for preview in (explained(run.undo), explained(project.revert, entry)):
        [conflict] = preview.conflicts
        assert conflict.choices == ("markers",)
        assert [(o.ours, o.theirs) for o in conflict.overlaps] == [(b"mine\n", b"line 5\n")]
    undoing = explained(run.undo).seen
    run.apply(["b"])
    refused(host, "the write to undo", run.undo, seen=undoing)


def test_a_reverted_snapshot_is_marked_until_the_revert_is_undone(project, host):
    project.snapshot()
    write(host, {"a": "1"})
    project.snapshot()
    project.revert("@2", seen=explained(project.revert, "@2").seen)
    assert [entry.entry for entry in project.log() if entry.rewound] == [2]
    project.undo_last()
    assert not any(entry.rewound for entry in project.log())


def test_each_conflict_has_its_lines_and_the_choices_that_work(project, host):
    names = ("edited", "deleted_here", "deleted_there", "moved")
    write(
        host,
        {
            **{name: f"{name}\n" * 3 + LINES + LINES.replace("line", name) * 3 for name in names},
            "binary": b"\0",
            "swapped": "file\n",
        },
    )
    before = {name: (host / name).read_text() for name in names}
    theirs = {name: text.replace("line 5\n", "run\n") for name, text in before.items()}
    files = {name: theirs[name] for name in names[:2]} | {"arrived": theirs["moved"], "binary": b"\0run"}
    run = staged(project, {**files, "taken": "1", "swapped/in": "1"}, ["deleted_there", "moved", "swapped"])
    write(host, {name: "first\n" + text.replace("line 5\n", "mine\n") for name, text in before.items()})
    write(host, {"binary": b"\0mine", "taken/mine": "1", "swapped": "my file\n"})
    (host / "deleted_here").unlink()
    found = {conflict.path: conflict for conflict in explained(run.apply).conflicts}
    assert {path: (conflict.choices, conflict.together) for path, conflict in found.items()} == {
        "binary": (("ours", "theirs"), ("binary",)),
        "deleted_here": (("ours", "theirs"), ("deleted_here",)),
        "deleted_there": (("ours", "theirs"), ("deleted_there",)),
        "edited": (("ours", "theirs", "markers"), ("edited",)),
        "moved": (("ours", "theirs", "markers"), ("arrived", "moved")),
        "swapped": (("ours", "theirs"), ("swapped",)),
        "swapped/in": (("ours", "theirs"), ("swapped",)),
        "taken": (("ours",), ("taken",)),
    }
    clash = Overlap(9, b"line 3\nline 4\n", b"line 5\n", b"line 6\nline 7\n", b"mine\n", b"run\n")
    assert found["edited"].overlaps == found["moved"].overlaps == (clash,)
    assert [(o.ours, o.theirs) for o in found["deleted_there"].overlaps] == [
        (b"first\n", None),
        (b"mine\n", None),
    ]
    assert [(o.ours, o.theirs) for o in found["deleted_here"].overlaps] == [(None, b"run\n")]
    assert found["binary"].overlaps == ()
    for conflict in {each.together: each for each in found.values()}.values():
        done = run.apply(conflict.together, on_conflict=conflict.choices[-1], seen=explained(run.apply).seen)
        assert done.resolved or [each.reason for each in done.conflicts] == ["marked"]
    assert run.info().pending == 0


def test_a_file_that_a_folder_replaces_is_applied_by_its_ids(project, host):
    write(host, {"x": "file", "other": "1"})
    run = staged(project, {"x/inside": "1"}, ["x"])
    assert run.apply(hunks=[change.id for change in run.diff()]).complete
    assert read(host) == {"other": b"1", "x/inside": b"1"} and run.info().pending == 0


def test_explain_needs_a_dry_run(project):
    with pytest.raises(InputError, match="is for a dry run"):
        staged(project, {"a": "1"}).apply(explain=True)
