from playwright.async_api import expect

from tests.support.browser import browser_page
from tests.support.provider import answer
from tests.support.running import until
from tests.support.two_regions import regions, three_east_and_one_west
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


async def test_deployments_are_grouped_under_their_model(start, provider):
    last_resort = {"model": f"west/{MARKUP}", "order": 3}
    gateway = await start(providers=regions(provider, ["east/m", {"model": "west/m", "order": 2}, last_resort]))
    await three_east_and_one_west(gateway, provider)
    async with browser_page(viewport={"width": 380, "height": 700}) as page:
        await page.goto(gateway.url)
        pool = page.locator("#pools article")
        await expect(pool.get_by_role("heading")).to_have_text("openai/m · pool")
        await expect(pool).to_contain_text("4 calls in 5 min · 60% of input cached")
        cells = pool.locator(".scroll td")
        await expect(cells.and_(page.locator(":nth-child(1)"))).to_have_text(["east/m", "west/m", f"west/{MARKUP}"])
        await expect(cells.and_(page.locator(":nth-child(2)"))).to_have_text(["75%", "25%", "0%"])
        await expect(cells.and_(page.locator(":nth-child(3)"))).to_have_text(["80%", "0%", "\N{EN DASH}"])
        await expect(page.locator("#gates")).not_to_contain_text("east/m")
        assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth && !document.images.length")

        await page.get_by_role("searchbox").fill("west/m")
        await expect(page.locator("#gates h2")).to_have_text(["west/m · model"])
        await page.get_by_role("button", name="Why?").click()
        await expect(page.get_by_role("dialog")).to_contain_text("openai/m, at its deployment west/m, answered")
        assert page.errors == []


async def test_unpriced_calls_ungated_posts_and_a_failing_credential_are_shown_as_text(start, provider):
    aws = {"api": "bedrock", "region": "us-east-1", "base_url": provider.url, "auth": "cloud"}
    gateway = await start(providers={"aws": aws})
    await gateway.chat(provider="local")
    gateway.node.models.ungated_posts.add("openai", "<img src=x>", is_harmless=False)
    await gateway.post("/aws/model/m/converse", {"messages": []}, max_wait="1")
    async with browser_page(viewport={"width": 380, "height": 700}) as page:
        await page.goto(gateway.url)
        await expect(page.locator("#totals")).to_contain_text("Spentunknown")
        await expect(page.locator("#totals")).to_contain_text("Unpriced calls1")
        notices = page.locator("#notices")
        await expect(notices).to_contain_text("The cloud credential for aws cannot be had: NoCredentialsError")
        await expect(notices).to_contain_text("1 POST passed no gate on this node: openai /<img src=x> (1).")
        await page.get_by_role("button", name="Why?").first.click()
        await expect(page.get_by_role("dialog")).to_contain_text("could get no credential from that provider's cloud")
        assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth && !document.images.length")
        assert page.errors == []
