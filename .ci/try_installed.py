"""Uses the installed `snap` as a new user would: a snapshot, a run, the review page, apply and undo.

Arguments are passed on to `snap run`. It needs the `serve` extra, and nothing from the checkout.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import parse_qs
from urllib.request import ProxyHandler, Request, build_opener


def snap(*arguments):
    return subprocess.check_output(["snapstore", "--quiet", *arguments], text=True)


def changes_on_the_review_page():
    command = ["snapstore", "review", "--no-open", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            address, _, fragment = json.loads(server.stdout.readline())["url"].partition("/#")
            place = parse_qs(fragment)

            def get(path):
                request = Request(address + path, headers={"Authorization": f"Bearer {place['token'][0]}"})
                return build_opener(ProxyHandler({})).open(request, timeout=60).read().decode()

            # Following every reference finds a file of the page that the package lacks.
            wanted, loaded = {""}, set()
            while missing := wanted - loaded:
                loaded.add(name := missing.pop())
                wanted.update(re.findall(r'"(?:\.?/)?(\w+\.(?:js|css))"', get(f"/{name}")))
            assert {"main.js", "review.js", "style.css"} <= loaded, loaded
            listing = get(f"/api/v1/projects/{place['project'][0]}/review/changes?run=trial")
            return [change["name"] for change in json.loads(listing)["changes"]]
        finally:
            server.terminate()


with tempfile.TemporaryDirectory() as scratch:
    os.environ.update(SNAPSTORE_DIR=f"{scratch}/store", XDG_CONFIG_HOME=f"{scratch}/config")
    os.mkdir(f"{scratch}/project")
    os.chdir(f"{scratch}/project")
    notes = Path("notes.txt")
    notes.write_text("before\n")

    snap("snapshot")
    assert snap("cat", "@:notes.txt") == "before\n"
    snap("run", "--name", "trial", *sys.argv[1:], "--", "sh", "-c", "echo after > notes.txt")
    assert notes.read_text() == "before\n"
    assert changes_on_the_review_page() == ["notes.txt"]
    snap("apply", "--yes")
    assert notes.read_text() == "after\n"
    snap("undo", "--yes")
    assert notes.read_text() == "before\n"
