from playwright.async_api import expect

from tests.support.browser import browser_page
from tests.support.provider import answer
from tests.support.running import until
from tests.support.valkey import valkey

MARKUP = "<img src=x onerror=alert(1)>"
KEYS = [{"name": "ops", "key": "secret", "scopes": ["admin"]}]
expect.set_options(timeout=20_000)


async def test_from_the_key_to_a_calls_story_and_a_cancelled_task(start, provider):
    steps = {"trivial": [{"when": {"queue_length": 1}, "model": "small"}]}
    gateway = await start({"limits": {"concurrency": 1}, "steps": steps}, keys=KEYS)
    async with browser_page(viewport={"width": 380, "height": 700}, color_scheme="dark") as page:
        await page.goto(gateway.url)
        await page.get_by_label("Gateway key").fill("secret")
        await page.keyboard.press("Enter")
        await expect(page.locator("#welcome")).to_contain_text(f"OPENAI_BASE_URL={gateway.url}/openai/v1")

        provider.hold()
        calls = [gateway.later(gateway.chat(key="secret", task="job/part")) for _ in range(2)]
        await until(lambda: gateway.waiting and provider.open)
        provider.script.append(answer())
        await gateway.chat(key="secret", priority="trivial", agent=MARKUP)
        await expect(page.locator("#gates")).to_contain_text("binds now")
        await page.get_by_role("button", name="Why?").focus()
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("dialog")).to_contain_text("because queue_length 1 reached 1: model=m → small")
        await expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
        await page.keyboard.press("Escape")

        page.on("dialog", lambda dialog: dialog.accept())
        await page.get_by_role("button", name="Cancel job", exact=True).click()
        assert [(await call)["reason"] for call in calls] == ["cancelled"] * 2
        assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth && !document.images.length")
        assert page.errors == []
        assert [url for url in page.urls if not url.startswith(gateway.url)] == []


async def test_any_node_shows_the_whole_cluster(start, stack):
    store = stack.enter_context(valkey())
    a, b = [await start(store=store.url) for _ in range(2)]
    await a.chat(agent="elsewhere")

    async def calls_shown():
        return (await b.get("/_dashboard")).json["calls"]

    await until(calls_shown)
    view = (await b.get("/_dashboard")).json
    assert view["calls"][0]["agent"] == "elsewhere"
    assert view["totals"]["calls"] == 1
    assert view["gates"][0]["name"] == "openai/m"
