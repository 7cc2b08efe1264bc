"""A real browser, and a real `snap review` for it."""

import json
import subprocess
from contextlib import ExitStack

import pytest
from playwright.sync_api import sync_playwright

from support import needs
from support.processes import command


@pytest.fixture(scope="module")
def browser():
    chromium = needs.program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def serve(host):
    """Returns the address. `serve.process` is the last server."""

    def start(*arguments, prefix=(), at=None, cwd=host):
        words = [*prefix, *command(["review", "--port", "0", "--json", *arguments], at)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        start.process = stack.enter_context(subprocess.Popen(words, cwd=cwd, **pipes))
        stack.callback(start.process.terminate)
        return json.loads(start.process.stdout.readline())["url"]

    with ExitStack() as stack:
        yield start


@pytest.fixture
def review(browser, serve):
    """Opens the page. At the end, it must have thrown nothing, broken no policy and asked no other host."""
    context, faults = browser.new_context(permissions=["clipboard-read", "clipboard-write"]), []
    page = context.new_page()
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("dialog", faults.append)
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    page.on("request", lambda r: r.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(r.url))

    def open_page(*names, **options):
        page.goto(serve("--no-open", *names, **options))
        return page

    yield open_page
    context.close()
    assert faults == []
