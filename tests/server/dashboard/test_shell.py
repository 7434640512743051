"""Loading the page, signing in and out, and moving between views, in each browser."""

import pytest

from tests.support.webdriver import ENTER

KEYS = [
    {"name": "ops", "key": "secret", "scopes": ["admin"]},
    {"name": "viewer", "key": "only-reads", "scopes": ["read"]},
    {"name": "bot", "key": "only-calls", "scopes": ["call"]},
]
VIEWS = ["Live", "History", "Spend", "Budgets", "Quality", "Calls", "Keys"]


@pytest.mark.parametrize("place", ["root", "prefix/", "prefix"])
async def test_it_loads_signs_in_shows_each_view_and_stays_signed_in_over_a_reload(start, page, behind_prefix, place):
    gateway = await start(keys=KEYS)
    proxy = await behind_prefix(gateway)
    await gateway.chat(key="secret", agent="reviewer")
    await page.open({"root": gateway.url, "prefix/": f"{proxy.url}/", "prefix": proxy.url}[place] + "#live?filter=rev")
    await page.fill("#key", f"secret{ENTER}")
    await page.sees("#recent-calls", "reviewer")
    assert await page.run("return document.querySelector('[type=search]').value") == "rev"

    await page.reload()
    await page.sees("#recent-calls", "reviewer")
    await page.sees_exactly("nav a", VIEWS)
    for title in VIEWS[::-1]:
        await page.click("nav a", title)
        await page.sees("nav [aria-current]", title)
        await page.sees(f"#view-{title.lower()}")
        await page.sees_no("#problem")
    assert "secret" not in " ".join([await page.url(), *proxy.paths])
