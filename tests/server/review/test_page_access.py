"""Who may use the review page, and that what it shows stays text."""

import os
import urllib.error
import urllib.request

import pytest
from playwright.sync_api import expect

from support.files import Executable, read, write
from support.review_page import press, staged

pytestmark = pytest.mark.slow


def test_hostile_names_and_contents_stay_text(project, host, review):
    markup = '<img src=x onerror="alert(1)">'
    drawing = '<svg xmlns="http://www.w3.org/2000/svg"><script>alert(1)</script></svg>'
    names = [markup, "a\u202eb\n#?&%", "caf\udce9", "__proto__/constructor.constructor"]
    staged(project, {**dict.fromkeys(names, f"{markup}\x1b\n"), "x.svg": drawing + "\n"}, name="a#b&c")
    page = review()
    expect(page.locator(".path")).to_have_text([markup, names[3], "a\\u202eb\\n#?&%", "caf\\xe9", "x.svg"])
    expect(page.locator(".added.code")).to_have_text([f"{markup}\\x1b"] * 4 + [drawing])
    expect(page.locator("img")).to_have_count(1)
    press(page, "Tick all")
    press(page, "Apply 5 files")
    expect(page.locator(".empty")).to_contain_text("has been applied")
    assert read(host).keys() == {*names, "x.svg"}


def test_who_is_refused_and_what_the_browser_is_given(serve, tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "opened")
    write(tmp_path, {"browser": Executable(f'#!/bin/sh\necho "$1" > {tmp_path}/opened\n'.encode())})
    monkeypatch.setenv("BROWSER", str(tmp_path / "browser"))
    origin, _, token = serve().partition("&token=")
    origin, opened = origin.partition("/#")[0], (tmp_path / "opened").read_text().strip()

    def ask(path, **headers):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return direct.open(urllib.request.Request(origin + path, headers=headers))
        except urllib.error.HTTPError as refusal:
            return refusal

    api, signed, ticket = (
        "/api/v1/projects/host/review/overview",
        {"Authorization": f"Bearer {token}"},
        {"X-Ticket": opened.partition("ticket=")[2]},
    )
    assert "default-src 'none'; script-src 'self'" in ask("/").headers["Content-Security-Policy"]
    assert [ask(api).status, ask(api, **signed).status, ask(api, **signed, Origin=origin).status] == [
        401,
        200,
        200,
    ]
    assert (
        ask(api, **signed, Origin="http://example.com").status == ask("/", Host="example.com").status == 403
    )
    assert token not in opened and ask("/token", **ticket).read().decode() == token
    assert ask("/token", **ticket).status == 401
