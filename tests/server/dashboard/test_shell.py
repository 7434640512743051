"""Loading the page, signing in and out, and moving between views, in each browser."""

import pytest

from swarmgate import config
from tests.support.dashboard import KEYS
from tests.support.prefix_proxy import PREFIX
from tests.support.webdriver import ENTER

VIEWS = ["Live", "History", "Spend", "Budgets", "Quality", "Calls", "Keys"]
SEARCH_TEXT = "return document.querySelector('#view-live [type=search]').value"


@pytest.mark.parametrize("is_behind_prefix", [False, True], ids=["root", "prefix"])
async def test_it_signs_in_survives_a_reload_and_shows_each_view(start, page, sign_in, behind_prefix, is_behind_prefix):
    gateway = await start(keys=KEYS)
    proxy = await behind_prefix(gateway)
    await gateway.chat(key="secret", agent="reviewer")
    await sign_in(f"{proxy.url if is_behind_prefix else gateway.url}/", "secret")
    await page.sees("#recent-calls", "reviewer")

    await page.reload()
    await page.sees("#recent-calls", "reviewer")
    await page.sees_exactly("nav a", VIEWS)
    for title in reversed(VIEWS):
        await page.click("nav a", title)
        await page.sees(f"#view-{title.lower()}")
        await page.sees_no("#health", "Loading")
        assert await page.texts("nav [aria-current], #problem") == [title]
    assert "secret" not in " ".join([await page.url(), *proxy.paths])
    assert [path for path in proxy.paths if not path.startswith(f"{PREFIX}/")] == []


async def test_a_prefix_without_its_last_slash_gets_one(start, page, behind_prefix):
    proxy = await behind_prefix(await start())
    await page.open(f"{proxy.url}#budgets")
    await page.sees("#budgets")
    assert await page.url() == f"{proxy.url}/#budgets"
    (await page.errors()).clear()  # The browser had begun to ask for files beside the prefix.


async def test_a_link_opens_the_same_view_in_the_same_state(start, page, sign_in):
    gateway = await start(keys=KEYS)
    for agent in ("a&b #1", "other"):
        await gateway.chat(key="secret", agent=agent)
    await sign_in(f"{gateway.url}/#live?filter=oth", "secret")
    await page.sees_exactly("#recent-calls [data-title=Agent]", ["other"])
    assert await page.run(SEARCH_TEXT) == "oth"

    await page.fill("[type=search]", "A&B #")
    await page.sees_exactly("#recent-calls [data-title=Agent]", ["a&b #1"])
    await page.click("nav a", "Budgets")
    await page.sees("#budgets")
    await page.back()
    await page.reload()
    await page.sees_exactly("#recent-calls [data-title=Agent]", ["a&b #1"])
    assert await page.run(SEARCH_TEXT) == "A&B #"

    await page.open(f"{gateway.url}/#constructor?%")
    await page.sees("nav [aria-current]", "Live")


async def test_each_key_that_will_not_do_is_told_why(start, page):
    expired = {"name": "old", "key": "has-expired", "scopes": ["admin"], "expires": "2020-01-01"}
    gateway = await start(keys=[*KEYS, expired])
    await page.open(gateway.url)
    await page.sees("#sign-in")
    assert await page.texts("#sign-in-error") == [""]
    for key, reason in [
        ("wrong", "does not know that key"),
        ("only-calls", "The key 'bot' lacks the 'read' scope."),
        ("\N{LEFT DOUBLE QUOTATION MARK}secret\N{RIGHT DOUBLE QUOTATION MARK}", "does not know that key"),
        ("has-expired", "The key 'old' expired at 2020-01-0"),
    ]:
        await page.fill("#key", f"{key}{ENTER}")
        await page.sees("#sign-in-error", reason)
    await page.fill("#key", f" Bearer secret {ENTER}")
    await page.sees("#viewer", "ops · admin")


async def test_a_read_key_is_offered_nothing_that_it_may_not_do_and_can_sign_out(start, provider, page, sign_in):
    gateway = await start(keys=KEYS)
    provider.hold()
    gateway.later(gateway.chat(key="only-calls", task="nightly"))
    await sign_in(gateway.url, "only-reads")
    await page.sees("#tasks", "nightly")
    await page.sees("#viewer", "viewer")
    assert await page.texts("#tasks button") == []
    assert "Keys" not in await page.texts("nav a")
    await page.open(f"{gateway.url}/#keys")
    await page.sees("#problem", "lacks the 'admin' scope")

    await page.click("#sign-out")
    await page.sees("#sign-in")
    assert await page.run("return [sessionStorage.length, document.body.textContent.includes('nightly')]") == [0, False]
    await page.reload()
    await page.sees("#sign-in")


async def test_a_key_that_is_revoked_while_it_watches_is_signed_out(start, page, sign_in):
    gateway = await start(keys=KEYS)
    key = (await gateway.post("/api/keys", {"name": "guest", "scopes": ["read"]}, key="secret")).json["key"]
    await sign_in(gateway.url, key)
    await page.sees("#totals", "Waiting")
    await gateway.request("DELETE", "/api/keys/guest", {"x-swarmgate-key": "secret"})
    await page.sees("#sign-in-error", "The key 'guest' was revoked")
    assert await page.texts("#totals") == []


async def test_a_gateway_without_keys_asks_for_none(start, page):
    gateway = await start()
    await page.open(gateway.url)
    await page.sees("#health", "Live")
    assert await page.texts("#sign-in, #sign-out") == []


@pytest.mark.parametrize("hangs_up", [False, True], ids=["502", "no reply"])
async def test_old_figures_are_marked_while_the_gateway_is_away(start, page, behind_prefix, hangs_up):
    proxy = await behind_prefix(await start())
    proxy.hangs_up = hangs_up
    await page.open(f"{proxy.url}/")
    await page.sees("#health", "Live")
    proxy.is_away = True
    await page.sees("#problem", "The gateway does not answer", "The figures below are old")
    await page.sees(".stale #totals", "Waiting")
    await page.sees_exactly("#health", ["No answer"])
    proxy.is_away = False
    await page.sees("#health", "Live")
    assert await page.texts("#problem, .stale") == []


async def test_a_paused_page_says_so_and_goes_on_when_it_is_told_to(start, page):
    gateway = await start()
    await page.open(gateway.url)
    await page.sees("#health", "Live")
    await page.click("#pause")
    await page.sees("#health", "Paused at")
    gateway.node.configure(config.from_mapping(gateway.settings | {"mode": "observe"}))
    await page.click("#pause", "Resume")
    await page.sees("#notices", "Nothing is enforced")
    await page.sees("#health", "Live")
