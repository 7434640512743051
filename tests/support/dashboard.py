"""What the dashboard's browser tests share."""

from tests.support.webdriver import CONTROL

MARKUP = "<img src=x onerror=alert(1)>"
KEYS = [
    {"name": "ops", "key": "secret", "scopes": ["admin"]},
    {"name": "viewer", "key": "only-reads", "scopes": ["read"]},
    {"name": "bot", "key": "only-calls", "scopes": ["call"]},
]


async def assert_fits_a_phone_and_ran_no_markup(page):
    await page.resize(390)
    await page.until(page.overflowing, lambda parts: parts == [])
    assert await page.run("return document.images.length") == 0


async def copied_text(page):
    """What is in the clipboard, found by pasting it with the keyboard."""
    parent = "(document.querySelector('dialog') ?? document.body)"
    await page.run(f"{parent}.appendChild(document.createElement('textarea')).focus()")
    await page.press(CONTROL, "v")
    text = await page.until(lambda: page.run("return document.activeElement.value"))
    await page.run("document.activeElement.remove()")
    return text
