"""What the browser tests of the review page share."""

from playwright.sync_api import expect

from support.files import write

TEXT = "".join(f"value_{number} = {number}\n" for number in range(100))
expect.set_options(timeout=30_000)


def staged(project, files, name="fix", removed=()):
    run = project.copy_in(name=name)
    for path in removed:
        (run.workspace / path).unlink()
    write(run.workspace, files)
    run.copy_out(allow_empty=True)
    return run


def edited(*numbers, to="run"):
    return "".join(f"value_{n} = {repr(to) if n in numbers else n}\n" for n in range(100))


def press(within, name):
    within.get_by_role("button", name=name).last.click()


def answer(page, name):
    page.locator("dialog").get_by_role("button", name=name, exact=True).click()


def card(page, name):
    return page.locator(".file", has=page.locator(":scope > * > .path", has_text=name))


def says(page, words):
    expect(page.locator("#toast")).to_contain_text(words)


def ready(page):
    """Waits until the page knows what an apply would do."""
    expect(page.locator(".checked")).to_be_visible()
    return page


def look_away(page):
    """Hides the tab, as a switch to the editor does. The page then stops asking for news."""
    page.evaluate(
        """async () => {
            Object.defineProperty(document, "hidden", { value: true, configurable: true });
            await (await import("/answers.js")).settled();
        }"""
    )
