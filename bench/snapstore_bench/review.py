"""What reviewing costs on a scratch copy of DIR: first views of the page, and huge diffs beside Git's.

python -m snapstore_bench.review DIR [--files N] [--megabytes N]     It needs Chromium and Playwright.
"""

import json
import shutil
import statistics
import subprocess
from functools import partial
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from snapstore import Store
from snapstore_bench.change_jobs import FEW
from snapstore_bench.corpus import Corpus, append
from snapstore_bench.measure import SNAP, Meter, timed_call, wrong_result
from snapstore_bench.trial import Figures, main

_REPEATS = 7
_LONG_FILE_LINES, _LONG_FILE_EDITS = 50_000, 2_400


def _first_view(browser: Browser, url: str, *, is_split: bool) -> float:
    """From a new tab until the first file's lines have been painted."""
    with browser.new_context() as context:
        context.add_init_script(f"localStorage.setItem('split', {json.dumps(is_split)})")
        page = context.new_page()

        def show() -> None:
            page.goto(url, wait_until="commit")
            page.wait_for_function("() => document.querySelector('section.file .hunk')")
            page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")

        seconds = timed_call(show).seconds
        # What the page does next must not run into the next sample.
        page.wait_for_selector(".checked")
        return seconds


def _medians(top: Path, project: Path, runs: tuple[str, str], *, is_split: bool = False) -> list[float]:
    """Of the first view of each run. The two take turns."""
    command = [*SNAP, "--store", str(top / "store"), "review", "--no-open", "--port", "0", "--json"]
    with subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE) as server, sync_playwright() as tool:
        try:
            assert server.stdout is not None
            url = json.loads(server.stdout.readline())["url"]
            browser = tool.chromium.launch(executable_path=shutil.which("chromium"))
            view = partial(_first_view, browser, is_split=is_split)
            samples = [[view(f"{url}&run={run}") for run in runs] for _ in range(_REPEATS)]
        finally:
            server.terminate()
    return list(map(statistics.median, zip(*samples, strict=True)))


def first_views(source: Path, top: Path, many: int) -> Figures:
    with Store.open(top / "store") as store:
        store.checkout(source, top / "project")
        corpus = Corpus(top / "project", store, read_all=False)
        for name, count in (("few", FEW), ("many", many)):
            run = store.project(corpus.folder).copy_in(name=name)
            append(run.workspace, corpus.choose(count), "/* run */\n")
            run.stop()
    few, most = _medians(top, corpus.folder, ("few", "many"))
    return {"few_seconds": round(few, 3), "many_seconds": round(most, 3), "ratio": round(most / few, 2)}


def long_file(top: Path) -> Figures:
    """A long file with scattered edits, beside a file of 100 lines with one."""

    def text(lines: int, edits: int = 0) -> str:
        edited = {lines * (2 * edit + 1) // (2 * edits) for edit in range(edits)}
        return "".join(f"value_{n} = compute({n}{', again' if n in edited else ''})\n" for n in range(lines))

    sizes = {"small": (100, 1), "long": (_LONG_FILE_LINES, _LONG_FILE_EDITS)}
    (folder := top / "long-file").mkdir()
    for name, (lines, _) in sizes.items():
        (folder / f"{name}.py").write_text(text(lines))
    with Store.open(top / "store") as store:
        for name, size in sizes.items():
            run = store.project(folder).copy_in(name=name)
            (run.workspace / f"{name}.py").write_text(text(*size))
            run.stop()
    figures: Figures = {}
    for layout in ("unified", "side_by_side"):
        small, long = _medians(top, folder, ("small", "long"), is_split=layout != "unified")
        figures[layout] = {
            "small_seconds": round(small, 3),
            "long_seconds": round(long, 3),
            "ratio": round(long / small, 2),
        }
    return figures


def huge_text(top: Path, middle: bytes) -> Figures:
    """Its first and last lines change."""
    for name in ("old", "new"):
        (top / name).write_bytes(b"%s\n%s%s\n" % (name.encode(), middle, name.encode()))
    with Meter(top) as meter:
        ours = meter.run([*SNAP, "diff", "old", "new", "--patch"], top)
        if meter.output.count(b"\n+") != 3:
            raise wrong_result("snap diff", "did not find just the two changes")
        theirs = meter.run(["git", "diff", "--no-index", "old", "new"], top, worst_code=1)
    figures = {
        "seconds": ours.seconds,
        "to_git": ours.seconds / theirs.seconds,
        "peak_mib": ours.peak_bytes / 2**20,
    }
    return {name: round(value, 2) for name, value in figures.items()}


def trial(top: Path, source: Path, files: int = 5000, megabytes: int = 55) -> Figures:
    size = megabytes * 10**6
    return {
        "first_view": first_views(source, top, files),
        "long_file": long_file(top),
        "numbered_lines": huge_text(top, b"".join(b"%07d\n" % n for n in range(size // 8))),
        "short_equal_lines": huge_text(top, b"a\n" * (size * 3 // 11)),
        "one_line_of_escapes": huge_text(top, b"\x1b" * (size * 4 // 11)),
    }


if __name__ == "__main__":
    main(trial, in_tmp=True)
