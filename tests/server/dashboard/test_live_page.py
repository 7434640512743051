"""The Live view, in each browser."""

import asyncio
from pathlib import Path

from swarmgate import config
from swarmgate.runtime import roll_call
from swarmgate.server.dashboard import verdicts
from tests.support.dashboard import KEYS, MARKUP, assert_fits_a_phone_and_ran_no_markup, copied_text
from tests.support.outside import program
from tests.support.provider import answer, error, hang
from tests.support.running import until
from tests.support.two_regions import regions, three_east_and_one_west
from tests.support.valkey import valkey
from tests.support.webdriver import ENTER, ESCAPE, TAB

SYMBOL_OF = "return getComputedStyle(document.querySelector(arguments[0]), '::before').content"
CALLS_SHOWN = "#recent-calls tbody [data-title=Agent]"


async def test_from_the_key_to_a_calls_story_and_a_cancelled_task_on_a_phone(start, provider, page, sign_in):
    steps = {"trivial": [{"when": {"queue_length": 1}, "model": "small"}]}
    gateway = await start({"limits": {"concurrency": 1}, "steps": steps}, keys=KEYS)
    provider.hold()
    calls = [gateway.later(gateway.chat(key="secret", task="job/part", agent=MARKUP)) for _ in range(2)]
    await until(lambda: gateway.waiting and provider.open)
    provider.script.append(answer())
    await gateway.chat(key="secret", priority="trivial", agent=MARKUP, task="tidy")
    await page.resize(390)
    await sign_in(gateway.url, "secret")
    await page.sees("#gates", "binds now")
    await page.sees_exactly("#recent-calls [data-title=Task]", ["tidy"])
    await assert_fits_a_phone_and_ran_no_markup(page)

    await page.click("button", "Why?")
    await page.sees("dialog", MARKUP, "because queue_length 1 reached 1: model=m → small")
    await page.press(ESCAPE)
    await page.click("[aria-label='Cancel job']")
    await page.click("dialog button", "Keep it")
    await page.click("[aria-label='Cancel job']")
    assert not any(call.done() for call in calls)
    await page.click("dialog button", "Cancel the task")
    assert [(await call)["reason"] for call in calls] == ["cancelled"] * 2


async def test_the_biggest_task_comes_first_and_hidden_rows_are_counted(start, provider, page):
    gateway = await start()
    provider.hold()
    for number in range(65):
        gateway.later(gateway.chat(task=f"small-{number}", agent="tidier"))
    for _ in range(40):
        gateway.later(gateway.chat(task="the-big-one", agent="crawler"))
    await until(lambda: gateway.waiting + gateway.running == 105)
    await page.open(gateway.url)
    first_row = "#tasks tbody tr:first-child"
    await page.sees(first_row, "the-big-one", "crawler", "openai/m")
    assert await page.texts(f"{first_row} [data-title=Calls]") == ["40"]
    await page.sees(f"{first_row} [data-title=Age]", " s")
    await page.sees(f"{first_row} [data-title=Spent]", "$")
    await page.sees("#tasks", f"{66 - len(await page.texts('#tasks tbody tr'))} more rows are not shown")

    await page.fill("[type=search]", "Crawler")
    await page.sees_exactly("#tasks [data-title=Task]", ["the-big-one"])
    await page.sees_no("#tasks", "not shown")
    await page.fill("[type=search]", "nobody")
    await page.sees("#tasks", "Nothing matches the filter.")

    await page.fill("[type=search]", "")
    provider.release()
    await page.sees("#recent-calls", "more rows are not shown")


async def test_a_limit_by_the_minute_shows_the_share_that_the_last_minute_used(start, page):
    gateway = await start({"limits": {"rpm": 600}})
    await asyncio.gather(*(gateway.chat(priority="critical") for _ in range(6)))
    await page.open(gateway.url)
    await page.sees("#gates", "1% of rpm 600")


async def test_long_waits_and_a_refusing_budget_look_wrong_without_their_colour(start, provider, page, monkeypatch):
    monkeypatch.setattr(verdicts, "BAD_WAIT_SECONDS", 0.1)
    gateway = await start({"limits": {"concurrency": 1}}, budgets=[{"agent": "spender", "calls": 1, "per": "month"}])
    for _ in range(2):
        await gateway.chat(agent="spender")
    provider.hold()
    for _ in range(3):
        gateway.later(gateway.chat())
    await page.open(gateway.url)
    await page.sees("#notices .bad", "Refusing calls", "spender")
    await page.sees("#notices .bad", "openai/m: 2 calls have waited up to")
    await page.sees(".gate[data-level=bad] .notice", "2 calls have waited up to", "a free slot")
    await page.sees("#totals .bad", "2")
    assert await page.texts(".gate .good") == []
    for part in ("#notices .bad", ".gate-head .badge", "#totals .bad"):
        assert "✖" in await page.run(SYMBOL_OF, part)

    await page.click("#advice summary")
    words = ["normal from 0", "yield from 0.5", "step-down from 0.7", "buffer from 0.85", "prune from 0.95"]
    await page.sees_exactly("#advice dt", words)
    await page.sees("#advice dd", "Speculative work is dropped")


async def test_the_row_under_the_pointer_stays_there_while_the_page_changes_around_it(start, page):
    gateway = await start()
    for agent in ("first", "aimed-at", "third"):
        await gateway.chat(agent=agent)
    await page.open(gateway.url)
    await page.point_at("#recent-calls tbody tr:nth-child(2) button")

    # More rows come, and above them a card and a notice. Then the notice goes.
    for provider in ("openai", "local", "azure"):
        await gateway.chat(agent="newer", provider=provider)
    gateway.node.configure(config.from_mapping(gateway.settings | {"mode": "observe"}))
    await page.sees("#recent-calls", "Rows paused while you are here · 3 new")
    await page.sees("#totals", "Calls since start 6")
    await page.sees("#notices", "Nothing is enforced")
    await page.click_where_pointing()
    await page.sees("dialog h2", "aimed-at asked for")
    await page.press(ESCAPE)
    gateway.node.configure(config.from_mapping(gateway.settings))
    await page.sees_no("#notices", "Nothing is enforced")
    await page.click_where_pointing()
    await page.sees("dialog h2", "aimed-at asked for")

    await page.click("dialog button", "Close")
    await page.click("h1")
    await page.sees_exactly(CALLS_SHOWN, ["newer"] * 3 + ["third", "aimed-at", "first"])
    await page.sees_no(".held")


async def test_a_table_with_the_focus_is_paused_and_says_so_even_with_the_pointer_on_another(start, provider, page):
    gateway = await start()
    await gateway.chat(agent="focused")
    provider.script.append(hang)
    gateway.later(gateway.chat(task="job"))
    await page.open(gateway.url)
    await page.point_at("#tasks td")
    await page.run("document.querySelector('#tasks button').focus()")
    await page.press(TAB)
    await gateway.chat(agent="newer")
    await page.sees("#recent-calls", "Rows paused while you are here · 1 new")
    await page.sees("#totals", "Calls since start 2")
    await page.press(ENTER)
    await page.sees("dialog h2", "focused asked for")


async def test_a_cancellation_that_fails_says_so(start, provider, page, behind_prefix):
    gateway = await start()
    proxy = await behind_prefix(gateway)
    provider.hold()
    call = gateway.later(gateway.chat(task="job"))
    await page.open(f"{proxy.url}/")
    await page.click("#tasks button", "Cancel")
    proxy.is_away = True
    await page.click("dialog button", "Cancel the task")
    await page.sees("dialog", "Cancelling job failed", "The gateway does not answer")
    await page.click("dialog button", "Close")

    proxy.is_away = False
    await page.click("#tasks button", "Cancel")
    await page.click("dialog button", "Cancel the task")
    assert (await call)["reason"] == "cancelled"


async def test_the_welcome_has_one_call_that_can_be_copied_and_works(start, page, sign_in, behind_prefix):
    gateway = await start(api_key="stored", keys=KEYS)
    proxy = await behind_prefix(gateway)
    await sign_in(f"{proxy.url}/", "secret")
    await page.sees("#base-urls tr", "local", f"{proxy.url}/local/v1")
    await assert_fits_a_phone_and_ran_no_markup(page)
    await page.click("#welcome button", "Copy")
    await page.sees("#welcome", "Copied")
    command = await copied_text(page)
    assert command.startswith(f"curl {proxy.url}/")
    assert "secret" not in command

    environment = {"PATH": str(Path(program("curl")).parent), "SWARMGATE_KEY": "only-calls"}
    shell = await asyncio.create_subprocess_shell(command, env=environment, stdout=asyncio.subprocess.DEVNULL)
    assert await shell.wait() == 0
    await page.sees_exactly("#recent-calls [data-title=Outcome]", ["ok"])
    await page.sees_no("#welcome")


async def test_a_story_names_the_budget_or_the_key_that_was_refused(start, provider, page):
    gateway = await start(budgets=[{"agent": "spender", "calls": 1, "per": "month"}])
    for _ in range(2):
        await gateway.chat(agent="spender")
    provider.script.append(error(401))
    await gateway.chat()
    await page.open(gateway.url)
    await page.click("#recent-calls tr:nth-child(1) button")
    await page.sees("dialog", "key", "401")
    await page.press(ESCAPE)
    await page.click("#recent-calls tr:nth-child(2) button")
    await page.sees("dialog li", "budget of", "spender")


async def test_a_story_names_the_model_at_which_a_stepped_call_waited(start, provider, page):
    steps = {"trivial": [{"when": {"queue_length": 3}, "model": "small"}]}
    gateway = await start({"limits": {"concurrency": 1}, "steps": steps})
    provider.script.append(hang)
    gateway.later(gateway.chat())
    await until(lambda: provider.open)
    stepped = gateway.later(gateway.chat(priority="trivial", agent="patient"))
    await page.open(gateway.url)
    await page.sees(".gate .notice", "1 call has waited")
    for _ in range(3):
        gateway.later(gateway.chat())
    assert (await stepped)["served-by"] == "openai/small"
    await page.click("button", "Why?")
    await page.sees("dialog li", "It waited", "at openai/m")


async def test_nodes_whose_configs_differ_are_pointed_out(start, stack, page):
    store = stack.enter_context(valkey())
    gateway, _ = [await start({"limits": {"rpm": rpm}}, store=store.url) for rpm in (100, 200)]
    await page.open(gateway.url)
    await page.sees("#nodes", "2 nodes")
    await page.sees("#notices .warn", "config", "providers")


async def test_deployments_are_grouped_under_their_model(start, provider, page):
    last_resort = {"model": f"west/{MARKUP}", "order": 3}
    gateway = await start(providers=regions(provider, ["east/m", {"model": "west/m", "order": 2}, last_resort]))
    await three_east_and_one_west(gateway, provider)
    await page.open(gateway.url)
    await page.sees_exactly("#pools h2", ["openai/m · pool"])
    await page.sees("#pools", "4 calls in 5 min · 60% of input cached")
    assert await page.texts("#pools [data-title=Deployment]") == ["east/m", "west/m", f"west/{MARKUP}"]
    assert await page.texts("#pools [data-title='Share of calls']") == ["75%", "25%", "0%"]
    assert await page.texts("#pools [data-title='Input cached']") == ["80%", "0%", "\N{EN DASH}"]
    await page.sees_no("#gates", "east/m")
    await assert_fits_a_phone_and_ran_no_markup(page)

    await page.fill("[type=search]", "west/m")
    await page.sees_exactly("#gates h2", ["west/m · model"])
    await page.click("button", "Why?")
    await page.sees("dialog", "openai/m, at its deployment west/m, answered")


async def test_unpriced_calls_ungated_posts_and_a_failing_credential_are_shown_as_text(start, provider, page):
    aws = {"api": "bedrock", "region": "us-east-1", "base_url": provider.url, "auth": "cloud"}
    gateway = await start(providers={"aws": aws})
    await gateway.chat(provider="local")
    gateway.node.models.ungated_posts.add("openai", "<img src=x>", is_harmless=False)
    await gateway.post("/aws/model/m/converse", {"messages": []}, max_wait="1")
    await page.open(gateway.url)
    await page.sees("#totals", "Spent unknown", "Unpriced calls 1")
    await page.sees("#notices", "The cloud credential for aws cannot be had: NoCredentialsError")
    await page.sees("#notices", "1 POST passed no gate on this node: openai /<img src=x> (1).")
    await assert_fits_a_phone_and_ran_no_markup(page)
    await page.click("button", "Why?")
    await page.sees("dialog", "could get no credential from the cloud of aws")


async def test_a_task_named_with_dots_is_cancelled_and_its_story_closes_with_the_view(start, provider, page):
    gateway = await start()
    provider.hold()
    call = gateway.later(gateway.chat(task=".."))
    await page.open(gateway.url)
    await page.click("#tasks button", "Cancel")
    await page.click("dialog button", "Cancel the task")
    assert (await call)["reason"] == "cancelled"
    await page.click("button", "Why?")
    await page.sees("dialog", "cancelled")
    await page.run("location.hash = 'budgets'")
    await page.sees_no("dialog")


async def test_a_node_that_falls_silent_is_named_until_it_answers_again(start, stack, page, monkeypatch):
    monkeypatch.setattr(roll_call, "CALL_SECONDS", 0.02)
    monkeypatch.setattr(roll_call, "SILENT_SECONDS", 0.3)
    store = stack.enter_context(valkey())
    a, b = [await start(store=store.url, mode=mode) for mode in ("enforce", "observe")]
    await page.open(a.url)
    await page.sees("#notices", "config differs")
    with monkeypatch.context() as patch:
        patch.setattr(b.node.store, "publish", lambda *message: None)
        await page.sees("#notices", "1 node fell silent without shutting down", "last heard")
    await page.sees_no("#notices", "fell silent")
