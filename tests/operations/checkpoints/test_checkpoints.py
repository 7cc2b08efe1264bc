"""Checkpoints, and taking them back."""

import random

import pytest

from snapstore import ConflictError, InputError
from support.edits import random_edit
from support.files import changes, disk_usage, noise, read, write

LINES = "".join(f"{number}\n" for number in range(1, 10))


def step(project, event, files=None, conversation="c", **options):
    write(project.folder, files or {})
    return project.checkpoint(event, agent="test", conversation=conversation, **options)


def turn(project, *edits, conversation="c"):
    step(project, "turn_start", conversation=conversation)
    for files in edits:
        step(project, "tool", files, conversation)
    step(project, "turn_end", conversation=conversation)


def edit_line(host, old, new):
    return {"f": (host / "f").read_text().replace(f"{old}\n", f"{new}\n")}


def test_a_rewind_keeps_what_the_user_did_before_between_and_after(project, host):
    write(host, {"f": LINES})
    turn(project, edit_line(host, 1, "agent"), {"made": ""})
    write(host, edit_line(host, 4, "between"))
    turn(project, edit_line(host, 6, "again"))
    turn(project)
    write(host, {**edit_line(host, 9, "after"), "mine": ""})
    before = read(host)
    assert len(project.rewind(turns=2).entries) == 3
    assert read(host) == {"f": LINES.replace("4", "between").replace("9", "after").encode(), "mine": b""}
    with pytest.raises(InputError, match="left to rewind"):
        project.rewind()
    project.undo_last()
    assert read(host) == before
    project.rewind()
    assert "again" not in (host / "f").read_text() and (host / "made").exists()


def test_an_edit_of_the_agents_own_line_is_a_conflict_and_nothing_is_written(project, host):
    write(host, {"f": LINES})
    turn(project, {**edit_line(host, 1, "agent"), "made": ""})
    before = read(write(host, edit_line(host, "agent", "mine")))
    with pytest.raises(ConflictError):
        project.rewind()
    assert read(host) == before
    assert [conflict.path for conflict in project.rewind(on_conflict="skip").conflicts] == ["f"]
    assert read(host) == {"f": before["f"]}


def test_a_rewind_refuses_a_folder_that_changed_after_the_list(project, host):
    turn(project, {"made": ""})
    listed = project.rewind(dry_run=True)
    write(host, {"mine": ""})
    with pytest.raises(ConflictError, match="since the preview"):
        project.rewind(expect=listed.result)


def test_files_that_the_agent_ignored_or_stopped_ignoring_survive_and_are_named(project, host):
    write(host, {".gitignore": "secret\n", "secret": "s", "notes": "n"})
    turn(project, {".gitignore": "notes\nbuild/\n", "build/out": ""})
    assert set(project.rewind().ignored) >= {"build/", "secret"}
    assert read(host) == {".gitignore": b"secret\n", "secret": b"s", "notes": b"n", "build/out": b""}


@pytest.mark.parametrize("seed", range(8))
def test_rewinding_turns_one_by_one_passes_through_their_starts(project, host, seed):
    rng, starts = random.Random(seed), []
    for number in range(4):
        starts.append(step(project, "turn_start").id)
        for _ in range(rng.randint(1, 4)):
            random_edit(rng, host)
            for path in list(host.rglob("*ignore")):
                path.unlink()
            step(project, "tool", {f"turn-{number}": ""})
    for start in reversed(starts):
        project.rewind()
        assert changes(project.diff(start)) == []


def test_a_revert_takes_back_one_snapshot(project, host):
    write(host, {"f": LINES})
    project.snapshot()
    write(host, {**edit_line(host, 1, "one"), "made": ""})
    project.snapshot()
    write(host, edit_line(host, 9, "nine"))
    project.snapshot()
    assert [entry.entry for entry in project.log(paths=["made"])] == [2]
    assert changes(project.show("2").changes) == [("modified", "f"), ("added", "made")]
    project.revert("@2")
    assert read(host) == {"f": LINES.replace("9", "nine").encode()}
    with pytest.raises(InputError, match="oldest"):
        project.revert("@1")


def test_the_budget_drops_old_checkpoints_and_nothing_else(store, project, host, config):
    write(config, {"settings.toml": '[checkpoints]\nmax_size = "1M"\n'})
    manual = project.snapshot().id
    turn(project, {"f": noise(0)})
    project.tag("kept")
    run = project.copy_in()
    sizes = []
    for number in range(1, 60):
        turn(project, {"f": noise(number)})
        project.trim_checkpoints()
        sizes.append(disk_usage(store.path / "packs"))
    assert max(sizes) < 1.6 * 2**20 and 4 < len(project.log()) < 20
    assert manual in [entry.id for entry in project.log()] and run.workspace.exists()
    assert b"".join(project.cat("kept:f")) == noise(0) and store.verify().ok
    project.rewind()
    assert read(host) == {"f": noise(58)}


def test_the_latest_turn_can_be_rewound_whatever_the_budget(project, host, config):
    write(config, {"settings.toml": '[checkpoints]\nmax_age = "1ms"\n'})
    turn(project, {"f": "old"})
    turn(project, *({"f": noise(number)} for number in range(5)))
    assert project.trim_checkpoints() == 5
    assert project.rewind().complete and read(host) == {"f": b"old"}


def test_a_limit_that_cannot_be_read_is_named(project, config):
    write(config, {"settings.toml": '[checkpoints]\nmax_size = "lots"\n'})
    with pytest.raises(InputError, match="max_size"):
        project.trim_checkpoints()


def test_a_turn_that_a_restore_brought_back_is_rewound_again(project, host):
    turn(project, {"made": ""})
    project.rewind()
    project.restore("@2")
    project.rewind()
    assert read(host) == {}


def test_a_revert_never_reaches_past_a_dropped_checkpoint(project, host, config):
    project.snapshot()
    write(host, {"mine": ""})
    turn(project, {"tagged": ""})
    project.tag("kept")
    turn(project, {"between": ""})
    manual = (write(host, {"manual": ""}), project.snapshot())[1]
    for number in range(3):
        turn(project, {"f": noise(number)})
    write(config, {"settings.toml": '[checkpoints]\nmax_age = "1ms"\n'})
    assert project.trim_checkpoints() == 1
    for ref, path in (("kept", "tagged"), (f"@{manual.entry}", "manual")):
        assert [item.path for item in project.revert(ref, dry_run=True).applied] == [path]
    with pytest.raises(InputError, match="has been dropped"):
        project.revert("@~1")
    project.forget(entries=[manual.entry - 1])
    with pytest.raises(ConflictError, match="have been forgotten"):
        project.revert(f"@{manual.entry}")
    reverted = project.revert(f"@{manual.entry}", accept=["forgotten_entries"])
    assert [item.path for item in reverted.applied] == ["between", "manual"]
