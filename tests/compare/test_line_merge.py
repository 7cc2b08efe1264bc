import random
import subprocess

from snapstore.compare.line_merge import merge_lines
from support import needs


def edited(rng, lines, positions, mark):
    result = []
    for position, line in enumerate(lines):
        new = b"%s %d\n" % (mark, position)
        result += rng.choice([[], [new], [new, line], [line, new]]) if position in positions else [line]
    return b"".join(result)


def test_clean_merges_equal_gits(tmp_path):
    rng, both_clean = random.Random(0), 0
    for _ in range(300):
        lines = [rng.choice([b"line %d\n" % n] * 4 + [b"}\n", b"\n"]) for n in range(rng.randint(6, 40))]
        chosen = rng.sample(range(len(lines)), 4)
        ours, theirs = edited(rng, lines, chosen[:2], b"ours"), edited(rng, lines, chosen[2:], b"theirs")
        for name, content in (("ours", ours), ("base", b"".join(lines)), ("theirs", theirs)):
            (tmp_path / name).write_bytes(content)
        git = subprocess.run(
            [needs.program("git"), "merge-file", "-p", "ours", "base", "theirs"], capture_output=True
        )
        merged, is_clean = merge_lines(b"".join(lines), ours, theirs, b"run")
        if git.returncode == 0 and is_clean:
            both_clean += 1
            assert merged == git.stdout
    assert both_clean > 150


def test_the_same_edit_on_both_sides_is_taken_once():
    assert merge_lines(b"a\nb\nc\nd\n", b"A\nb\nc\nd\n", b"A\nb\nc\n", b"") == (b"A\nb\nc\n", True)


def test_markers_follow_the_files_line_ends_and_stand_on_lines_of_their_own():
    merged = merge_lines(b"a\r\nb", b"a\r\nmine", b"a\r\ntheirs", b"run x")
    assert merged == (b"a\r\n<<<<<<< yours\r\nmine\r\n=======\r\ntheirs\r\n>>>>>>> run x\r\n", False)
