"""The History, Spend, Quality and Calls views, in each browser."""

import time
from contextlib import closing
from urllib.parse import unquote

import pytest

from swarmgate.config import schema
from swarmgate.server.dashboard.history import calls
from swarmgate.store.ledger import call_search
from swarmgate.store.ledger.database import open_ledger
from swarmgate.store.ledger.sqlite import FILE_NAME
from tests.support.history import MARKUP, fill_past
from tests.support.ledger_calls import call_at, prune, write
from tests.support.outside import free_port
from tests.support.running import until
from tests.support.valkey import valkey
from tests.support.webdriver import ENTER, ESCAPE

ROWS = "#call-list tbody tr"
PRESSED = ".segments [aria-pressed=true]"


@pytest.fixture
async def gateway(start, tmp_path):
    fill_past(tmp_path / FILE_NAME)
    return await start()


@pytest.fixture(params=["root", "prefix"])
async def url(request, gateway, behind_prefix):
    return f"{gateway.url if request.param == 'root' else (await behind_prefix(gateway)).url}/"


async def share(page):
    """Opens the page's URL afresh, as whoever is sent it would."""
    url = await page.url()
    await page.open("about:blank")
    await page.open(url)


async def has_rows(page, count):
    await page.until(lambda: page.texts(ROWS), lambda rows: len(rows) == count)


async def test_history_follows_its_range_and_team_and_leads_to_the_calls(page, url):
    await page.open(f"{url}#history")
    await page.sees(".tiles div", "Calls 3")
    await page.sees("#chart-waits", "The longest was 4.0 s", "trivial")
    await page.sees("#chart-pressure", "The highest was 0.90")
    await page.sees("#chart-steps", "1 call was")
    await page.sees("#chart-refusals", "refused 1 call", "budget")
    await page.click(".segments button", "7 days")
    await page.sees(".tiles div", "Calls 63")
    await page.run("document.querySelector('select[name=team]').focus()")
    await page.press("a")
    await page.sees(".tiles div", "Calls 2")

    await share(page)
    await page.sees(".tiles div", "Calls 2")
    await page.sees_exactly(PRESSED, ["7 days"])
    await page.click("a[href*=refused]")
    await has_rows(page, 1)
    await page.sees(ROWS, "linter", "budget")


async def test_a_drag_over_a_chart_narrows_the_range_and_back_undoes_it(page, gateway):
    await page.open(f"{gateway.url}/#history?range=7d")
    await page.point_at("#chart-calls .u-over")
    moves = [{"type": "pointerMove", "origin": "pointer", "x": x, "y": 0} for x in (-20, 50, 70)]
    actions = [moves[0], {"type": "pointerDown", "button": 0}, *moves[1:], {"type": "pointerUp", "button": 0}]
    await page.command("POST", "actions", {"actions": [{"type": "pointer", "id": "mouse", "actions": actions}]})
    await page.sees_exactly(PRESSED, ["From and to…"])
    await page.sees(".tiles div", "Calls 60")
    await page.back()
    await page.sees(".tiles div", "Calls 63")


async def test_from_and_to_are_shown_and_entered_in_the_browsers_time_zone(page, gateway):
    await page.open(f"{gateway.url}/#spend?from=2026-01-01&to=2026-01-31")
    await page.sees("#spend-groups", "No call began")
    await page.click(".custom-range button")
    await page.until(page.url, lambda url: unquote(url).endswith("from=2026-01-01T00:00Z&to=2026-02-01T00:00Z"))
    await page.run("document.querySelector('[name=to]').value = ''")
    await page.click(".custom-range button")
    await page.sees(".tiles div", "Spend $184.50")


async def test_spend_is_grouped_sorted_and_narrowed(page, url):
    names = "#spend-groups td:first-child"
    await page.open(f"{url}#spend")
    await page.sees(".tiles div", "Spend $184.50")
    await page.sees_exactly(names, ["search", "(none)", "ads"])
    await page.sees("#chart-spend", "Spend each day", "search", "ads")
    await page.click(".segments button", "By agent")
    await page.sees_exactly(names, ["coder", MARKUP, "linter"])
    await page.click("#spend-groups th button", "Spend")
    await page.sees_exactly(names, ["linter", MARKUP, "coder"])

    await page.reload()
    await page.sees_exactly(names, ["linter", MARKUP, "coder"])
    await page.click(f"{names} a", "<img")
    await page.sees(".tiles div", "Spend $1.00")
    await share(page)
    await page.sees_exactly(names, ["p/big"])
    await page.click(".chips button", "agent: <img")
    await page.sees_exactly(names, ["p/big", "p/small"])


async def test_quality_shows_each_step_and_finds_an_agent(page, url):
    await page.open(f"{url}#quality")
    await page.sees("#quality-steps tr", "model p/small", "from p/big", "too few scores", "$2.00")
    await page.sees("#quality-agents tr", "linter")
    await page.fill("#view-quality [type=search]", "coder")
    await page.sees("#quality-agents", "Nothing matches")
    await share(page)
    await page.sees("#quality-agents", "Nothing matches")
    await page.click(".segments button", "1 hour")
    await page.sees("#quality-steps", "No call took a step")


async def test_calls_are_searched_sorted_and_paged_and_an_open_story_is_in_the_url(page, url):
    await page.open(f"{url}#calls?range=7d")
    await has_rows(page, 50)
    await page.click("button", "Next page")
    await has_rows(page, 13)
    await page.fill("#view-calls [type=search]", " PR-1")  # A new search begins on the first page.
    await has_rows(page, 20)
    await page.click("#call-list th button", "Cost")
    await page.sees("#call-list th", "Cost ▾")
    await page.press(ENTER)  # The heading has kept the focus.
    await page.sees(f"{ROWS}:first-child", "coder", "pr-1", "$2.10")
    await page.click(f"{ROWS} button", "Story")
    await page.sees("dialog", "for $2.1000", "Task pr-1")

    await share(page)
    await page.sees("dialog", "for $2.1000", "Task pr-1")
    await page.press(ESCAPE)
    await page.until(page.url, lambda url: "call=" not in url)
    await page.sees(f"{ROWS}:first-child", "$2.10")
    await page.back()
    await page.click("dialog a", "coder")
    await page.sees_no("dialog")
    await page.sees(".chips button", "agent: coder")
    await has_rows(page, 50)


async def test_a_search_that_ran_out_of_time_says_so_and_can_go_on(page, gateway, monkeypatch):
    monkeypatch.setitem(calls.SEARCH_SECONDS, "quick", 0)
    monkeypatch.setattr(call_search, "BLOCK_CALLS", 1)
    monkeypatch.setattr(call_search, "_BLOCKS_AT_ONCE_MAX", 10)
    await page.open(f"{gateway.url}/#calls?range=7d&q=pr-0")
    await page.sees(".notice", "not finished", "only the latest 10 calls")
    await page.sees("#call-list", "No call has matched so far")
    await page.click("button", "Search the rest")
    await has_rows(page, 20)
    await page.sees_no(".notice")


async def test_a_bad_link_says_what_is_wrong_and_shows_no_figures_until_it_is_mended(page, gateway):
    await page.open(f"{gateway.url}/#spend")
    await page.sees(".tiles")
    await page.open(f"{gateway.url}/#spend?from=yesterday")
    await page.sees("#problem", "`from` must be like")
    await page.sees_no(".tiles")
    await page.sees_no("#problem", "figures below")
    await page.click(".segments button", "24 hours")
    await page.sees(".tiles div", "Spend $1.50")
    await page.open(f"{gateway.url}/#calls?call={'0' * 24}")
    await page.sees("dialog", "no such call")


async def test_a_ledger_that_is_away_is_named(page, start):
    gateway = await start(ledger={"url": f"postgresql://test@127.0.0.1:{free_port()}/away"})
    await page.open(f"{gateway.url}/#history")
    await page.sees("#problem", "The ledger cannot be read")


async def test_each_view_fits_a_phone(page, gateway):
    await page.resize(390)
    for view in ("history", "spend", "quality", "calls"):
        await page.open(f"{gateway.url}/#{view}?from=2020-01-01&agent=linter")
        await page.sees(f"#view-{view} .results .card")
        assert await page.overflowing() == []


async def test_each_view_says_that_a_sqlite_ledger_may_lack_other_nodes(page, start, stack, tmp_path):
    store = stack.enter_context(valkey())
    gateway = await start(store=store.url)
    assert not (await gateway.get("/_dashboard/history/spend")).json["may_lack_nodes"]
    await start(store=store.url, data_dir=str(tmp_path / "other"))
    await until(lambda: gateway.node.store.nodes == 2)
    for view in ("history", "spend", "quality", "calls"):
        await page.open(f"{gateway.url}/#{view}")
        await page.sees(f"#view-{view} .notice", "only a part of the calls")


async def test_a_model_that_calls_were_stepped_from_leads_to_its_steps(page, gateway):
    await page.open(f"{gateway.url}/#history?model=p/big")
    await page.sees(".extent", "counts at the model that served it")
    await page.click("a", "Quality has the steps from p/big")
    await page.sees("#quality-agents tr", "linter", "from p/big")
    await page.sees_exactly(PRESSED, ["24 hours"])


async def test_a_call_that_its_key_may_not_make_is_where_the_page_says(page, start, tmp_path):
    with closing(open_ledger(tmp_path / FILE_NAME, write=True)) as database:
        write(database, [call_at(time.time() - 60, outcome="rejected", status=403, attempts=0)])
    await page.open(f"{(await start()).url}/#history")
    await page.sees("#chart-refusals", "refused 0 calls", "(403) is under Failures")
    await page.sees("#chart-failures", "1 other call")
    await page.click("a[href*=not-ok]")
    await page.sees(ROWS, "rejected")


async def test_a_sort_of_the_same_figures_does_not_make_them_newer(page, gateway):
    await page.open(f"{gateway.url}/#spend")
    await page.sees("#health", "Updated")
    updated = await page.texts("#health")
    await page.run("const now = Date.now; Date.now = () => now() + 5000")
    await page.click("#spend-groups th button", "Calls")
    await page.sees("#spend-groups th", "Calls ▾")
    assert await page.texts("#health") == updated


async def test_the_line_of_dates_names_its_zone(page, gateway):
    await page.bidi("emulation.setTimezoneOverride", timezone="America/Los_Angeles", contexts=[page.tab])
    await page.open(f"{gateway.url}/#spend?from=2026-01-01&to=2026-01-31")
    await page.sees(".extent", "31 Jan 2026, 16:00 (America/Los_Angeles)", "midnight UTC, which is 16:00 here")


async def test_the_focus_stays_in_the_list_when_a_name_is_followed(page, gateway):
    await page.open(f"{gateway.url}/#spend")
    await page.sees("#spend-groups a", "search")
    await page.run("document.querySelector('#spend-groups td a').focus()")
    await page.press(ENTER)
    await page.sees(".card:focus-within", "By agent", "coder")


async def test_the_tabs_carry_the_range_and_an_ignored_filter_is_named(page, gateway):
    await page.open(f"{gateway.url}/#quality?range=7d&team=ads")
    await page.sees(".notice", "cannot be narrowed by team")
    await page.click("nav a", "Live")
    await page.click("nav a", "History")
    await page.sees(".tiles div", "Calls 63")
    await page.sees_no(".notice")


async def test_small_and_partly_priced_sums_are_not_misstated(page, start, tmp_path):
    with closing(open_ledger(tmp_path / FILE_NAME, write=True)) as database:
        write(
            database, [call_at(time.time() - 60, dollars=3.66), call_at(time.time() - 60, dollars=None, unpriced=True)]
        )
    await page.open(f"{(await start()).url}/#history")
    await page.sees(".tiles div", "Spend $3.66+")
    ticks = "return import('./_static/lib/format.js').then((format) => arguments[0].map(format.exactDollars))"
    assert await page.run(ticks, [0, 0.015, 0.1, 1.25, 2500]) == ["$0", "$0.015", "$0.10", "$1.25", "$2.5K"]


async def test_quality_names_deleted_rows_as_the_cause_of_what_it_leaves_out(page, start, tmp_path):
    fill_past(tmp_path / FILE_NAME)
    with closing(open_ledger(tmp_path / FILE_NAME, write=True)) as database:
        prune(database, time.time(), schema.Ledger(retention_days=1))
    await page.open(f"{(await start()).url}/#quality")
    await page.sees(".extent", "have been deleted")


async def test_the_tabs_stay_where_they_are_on_a_phone(page, start, sign_in):
    gateway = await start(keys=[{"name": "viewer", "key": "reads", "scopes": ["read"]}])
    top_of_tabs = "return document.querySelector('nav').getBoundingClientRect().top"
    await page.resize(390)
    await sign_in(gateway.url, "reads")
    await page.sees("#health", "Live")
    top = await page.run(top_of_tabs)
    await page.click("nav a", "Spend")
    await page.sees("#health", "Updated")
    assert await page.run(top_of_tabs) == top
