"""The Keys view, in each browser."""

from swarmgate.server.api.keys import PAGE_ROWS
from tests.support.dashboard import KEYS, MARKUP, assert_fits_a_phone_and_ran_no_markup, copied_text
from tests.support.webdriver import ENTER


async def test_an_admin_makes_a_key_sees_it_once_and_revokes_it(start, page, sign_in, behind_prefix):
    gateway = await start(keys=KEYS, teams={"search": {}}, api_key="stored")
    proxy = await behind_prefix(gateway)
    await sign_in(f"{proxy.url}/#keys", "secret")
    await page.sees_exactly("#keys-list [data-title=Name]", ["bot", "ops", "viewer"])
    assert await page.texts("#keys-list button") == []

    await page.click("button", "Make a key")
    await page.fill("[name=name]", "nightly")
    await page.fill("[name=models]", f"openai/*, local/{MARKUP}")
    await page.fill("[name=expires]", "3d")
    await page.fill("[name=team]", f"serach{ENTER}")
    await page.sees("dialog", "Making the key failed", "search")
    await page.click("dialog button", "Close")
    await assert_fits_a_phone_and_ran_no_markup(page)
    await page.fill("[name=team]", f"search{ENTER}")
    await page.click("dialog button", "Copy")
    await page.sees("dialog", "Copied")
    secret = await copied_text(page)
    await page.click("dialog button", "Done")
    await page.sees("#make-key:focus")
    await page.sees("#keys-list tr", "nightly", "search", "live", "call", MARKUP, "never", "in 3 d", "by ops")
    assert secret not in await page.run("return document.documentElement.outerHTML + JSON.stringify(sessionStorage)")

    assert (await gateway.chat(key=secret)).status == 200
    (listed,) = (await gateway.get("/api/keys?search=nightly", key="secret")).json["keys"]
    assert listed["models"] == ["openai/*", f"local/{MARKUP}"]
    await page.reload()
    await page.sees("#keys-list tr", "nightly")
    await page.sees_no("#keys-list tr", "nightly", "never")
    await assert_fits_a_phone_and_ran_no_markup(page)

    await page.click("#keys-list button", "Revoke")
    await page.click("dialog button", "Keep it")
    assert (await gateway.chat(key=secret)).status == 200
    await page.click("#keys-list button", "Revoke")
    await page.click("dialog button", "Revoke the key")
    await page.sees("#keys-list tr", "nightly", "revoked")
    await page.sees_exactly("#key-audit tbody [data-title=Did]", ["revoked", "made"])
    await page.sees("#key-audit tr", "ops revoked nightly search")
    assert (await gateway.chat(key=secret)).status == 401


async def test_a_revocation_that_fails_says_so(start, page, sign_in, behind_prefix):
    gateway = await start(keys=KEYS)
    proxy = await behind_prefix(gateway)
    await gateway.post("/api/keys", {"name": "nightly"}, key="secret")
    await sign_in(f"{proxy.url}/#keys", "secret")
    await page.click("#keys-list button", "Revoke")
    proxy.is_away = True
    await page.click("dialog button", "Revoke the key")
    await page.sees("dialog", "Revoking nightly failed", "The gateway does not answer")


async def test_keys_that_are_not_listed_are_counted_and_can_be_found(start, page, sign_in):
    many = [{"name": f"z-{number:03}", "key": f"key-{number}"} for number in range(PAGE_ROWS)]
    gateway = await start(keys=KEYS + many)
    await sign_in(f"{gateway.url}/#keys", "secret")
    await page.sees("#keys-list", "3 more rows are not shown")
    await page.fill("[type=search]", "Z-099")
    await page.sees_exactly("#keys-list [data-title=Name]", ["z-099"])


async def test_a_gateway_without_an_admin_key_says_why_it_can_make_none(start, page):
    gateway = await start()
    await page.open(f"{gateway.url}/#keys")
    await page.sees("#view-keys .notice", "admin")
    assert await page.texts("#make-key") == []


async def test_a_new_secret_stays_when_the_address_changes_view(start, page, sign_in):
    gateway = await start(keys=KEYS)
    await sign_in(f"{gateway.url}/#keys", "secret")
    await page.click("button", "Make a key")
    await page.fill("[name=name]", f"nightly{ENTER}")
    await page.sees("dialog", "Copy it now")
    await page.run("location.hash = 'budgets'")
    await page.sees("#budgets")
    await page.sees("dialog", "Copy it now")
