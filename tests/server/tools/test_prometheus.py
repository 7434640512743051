import asyncio

import pytest
from aiohttp import web

from swarmgate import background
from swarmgate.server.tools import prometheus
from tests.support.running import logged_bugs, raise_once, until


@pytest.fixture
def start_with_gauges(start, provider, monkeypatch):
    """Starts a gateway with the tools `a` and `b`, whose gauges both show a pressure of 0.75."""

    async def metrics(request, seen):
        return web.Response(text="# TYPE depth gauge\ndepth 75\n")

    provider.usually = metrics
    monkeypatch.setattr(background, "RESTART_SECONDS", 0.01)
    tool = {"prometheus": {"url": f"{provider.url}/metrics", "metric": "depth"}, "pressure": {"max_queue_depth": 100}}
    return lambda: start(tools={"a": tool, "b": tool})


async def until_gauges_read(gateway, count):
    async def is_reached():
        return sum(gate["pressure"] == 0.75 for gate in (await gateway.status())["gates"]) == count

    await until(is_reached)


async def test_an_error_in_reading_a_gauge_is_logged_and_it_is_read_again(start_with_gauges, monkeypatch, caplog):
    raise_once(monkeypatch, prometheus, "value_of")
    await until_gauges_read(await start_with_gauges(), 2)
    (logged,) = logged_bugs(caplog)
    assert "Reading the gauge of" in logged


async def test_an_error_about_one_tool_does_not_stop_the_other_being_read(start_with_gauges, monkeypatch, caplog):
    monkeypatch.setattr(background, "RESTART_SECONDS", 3600)
    raise_once(monkeypatch, prometheus, "tool_gate")
    gateway = await start_with_gauges()
    await until_gauges_read(gateway, 1)
    assert (await gateway.gate("b"))["pressure"] == 0.75
    (logged,) = logged_bugs(caplog)
    assert "Reading the gauge of a failed" in logged


async def test_an_error_in_starting_the_readers_is_logged_and_they_start_later(start_with_gauges, monkeypatch, caplog):
    raise_once(monkeypatch, prometheus, "keep_running")
    await until_gauges_read(await start_with_gauges(), 2)
    (logged,) = logged_bugs(caplog)
    assert "Polling Prometheus gauges failed" in logged


async def test_the_readers_stop_with_the_gateway(start_with_gauges, stack):
    def readers():
        return [task for task in asyncio.all_tasks() if task.get_name().startswith("Reading the gauge")]

    await start_with_gauges()
    await until(lambda: len(readers()) == 2)
    await stack.aclose()
    await until(lambda: not readers())
