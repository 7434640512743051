"""The History, Spend, Quality and Calls views, in each browser."""

from urllib.parse import unquote

import pytest

from swarmgate.server.dashboard.history import calls
from swarmgate.store.ledger import call_search
from swarmgate.store.ledger.sqlite import FILE_NAME
from tests.support.history import MARKUP, fill_past
from tests.support.outside import free_port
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
