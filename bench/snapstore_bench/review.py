"""What reviewing costs on a scratch copy of DIR: the page's first view, and diffs of huge texts beside Git's.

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


def _first_view(browser: Browser, url: str) -> float:
    """From a new tab until the first file's lines are shown."""
    with browser.new_context() as context:
        page = context.new_page()

        def show() -> None:
            page.goto(url, wait_until="commit")
            page.wait_for_function("() => document.querySelector('section.file .hunk')")

        seconds = timed_call(show).seconds
        # What the page does next must not run into the next sample.
        page.wait_for_selector(".checked")
        return seconds


def first_views(source: Path, top: Path, many: int) -> Figures:
    with Store.open(top / "store") as store:
        store.checkout(source, top / "project")
        corpus = Corpus(top / "project", store, read_all=False)
        for name, count in (("few", FEW), ("many", many)):
            run = store.project(corpus.folder).copy_in(name=name)
            append(run.workspace, corpus.choose(count), "/* run */\n")
            run.stop()
    command = [*SNAP, "--store", str(top / "store"), "review", "--no-open", "--port", "0", "--json"]
    with (
        subprocess.Popen(command, cwd=corpus.folder, stdout=subprocess.PIPE) as server,
        sync_playwright() as tool,
    ):
        try:
            assert server.stdout is not None
            url = json.loads(server.stdout.readline())["url"]
            view = partial(_first_view, tool.chromium.launch(executable_path=shutil.which("chromium")))
            samples = [(view(f"{url}&run=few"), view(f"{url}&run=many")) for _ in range(_REPEATS)]
        finally:
            server.terminate()
    few, most = map(statistics.median, zip(*samples, strict=True))
    return {"few_seconds": round(few, 3), "many_seconds": round(most, 3), "ratio": round(most / few, 2)}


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
        "numbered_lines": huge_text(top, b"".join(b"%07d\n" % n for n in range(size // 8))),
        "short_equal_lines": huge_text(top, b"a\n" * (size * 3 // 11)),
        "one_line_of_escapes": huge_text(top, b"\x1b" * (size * 4 // 11)),
    }


if __name__ == "__main__":
    main(trial, in_tmp=True)
