import pytest

from swarmgate import background
from swarmgate.mesh.agents import refresher
from swarmgate.mesh.agents.agent_client import AgentClient
from swarmgate.mesh.agents.registry import Registry
from tests.support.agents import RealAgent
from tests.support.running import logged_bugs, raise_once, until


@pytest.fixture(autouse=True)
def _short_ticks(monkeypatch):
    monkeypatch.setattr(refresher, "TICK_SECONDS", 0.01)
    monkeypatch.setattr(background, "RESTART_SECONDS", 0.01)


async def test_an_error_in_a_refresh_is_logged_and_cards_are_still_read(start, stack, monkeypatch, caplog):
    agent = await RealAgent("a").start(stack)
    gateway = await start(agents=[{"url": agent.url}], mesh={"card_seconds": 0.01})
    raise_once(monkeypatch, Registry, "remove_expired")
    await until(lambda: logged_bugs(caplog))
    agent.card.skills[0].id = "new-skill"
    await until(lambda: gateway.node.mesh.registry.with_capability("new-skill"))
    (logged,) = logged_bugs(caplog)
    assert "Refreshing the registry failed" in logged


async def test_an_error_in_adding_one_agent_is_logged_and_both_agents_are_added(start, stack, monkeypatch, caplog):
    agents = [await RealAgent(name).start(stack) for name in "ab"]
    raise_once(monkeypatch, AgentClient, "read_card")
    gateway = await start(agents=[{"name": agent.name, "url": agent.url} for agent in agents])
    registry = gateway.node.mesh.registry
    assert registry.get("b")
    await until(lambda: registry.get("a"))
    assert logged_bugs(caplog) == ["Refreshing a failed."]


async def test_an_error_in_refreshing_one_agent_is_logged_and_stops_no_other(start, stack, monkeypatch, caplog):
    agents = [await RealAgent(name).start(stack) for name in "ab"]
    gateway = await start(agents=[{"url": agent.url} for agent in agents], mesh={"card_seconds": 0.01})
    raise_once(monkeypatch, AgentClient, "read_card")
    await until(lambda: logged_bugs(caplog))
    for agent in agents:
        agent.card.skills[0].id = "new-skill"
    await until(lambda: len(gateway.node.mesh.registry.with_capability("new-skill")) == 2)
    assert logged_bugs(caplog) in (["Refreshing a failed."], ["Refreshing b failed."])
