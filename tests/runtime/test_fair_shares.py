"""Shares of one model between teams, keys and agents, in virtual time."""

import asyncio
import itertools
import random
from collections import Counter

import pytest

from swarmgate.core.refusal import Reason
from tests.support.virtual import CRITICAL, bench, in_virtual_time

TEAMS = {"heavy": {"weight": 3}, "light": {}}
LIMITS = {"slots": {"concurrency": 6}, "tokens": {"tpm": 360_000, "burst_seconds": 2}}
ANYWHERE = (0, 1, 2)


class Crowd:
    """Callers that each send one call after another, and the tokens that each key has been served."""

    def __init__(self, world):
        self._world = world
        self._rng = random.Random(0)
        self._tokens = Counter()
        self._tasks = []

    def add(self, callers, key, *, team="", agents=("agent",), nodes=(0,), tokens=900, cap=10):
        names = itertools.cycle(agents) if isinstance(agents, tuple) else agents

        async def caller():
            while True:
                size = round(tokens * self._rng.uniform(0.5, 1.5))
                node = self._rng.choice(nodes)
                record = await self._world.call(tokens=size, cap=cap, key=key, team=team, agent=next(names), node=node)
                self._tokens[key] += record.usage.input + record.usage.output
                await asyncio.sleep(0.001)

        self._tasks += [asyncio.ensure_future(caller()) for _ in range(callers)]

    async def shares_over(self, seconds):
        await asyncio.sleep(3)
        self._tokens.clear()
        await asyncio.sleep(seconds)
        return {key: tokens / self._tokens.total() for key, tokens in self._tokens.items()}

    async def __aenter__(self):
        return self

    async def __aexit__(self, *error):
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)


def endless_names():
    return (f"agent-{number}" for number in itertools.count())


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize(
    ("nodes", "heavy_at", "light_at"),
    [(1, (0,), (0,)), (3, ANYWHERE, ANYWHERE), (3, (0,), (1, 2)), (3, (0,), ANYWHERE)],
    ids=["one node", "spread", "apart", "one of three"],
)
@in_virtual_time
async def test_teams_share_by_weight_and_a_teams_keys_share_equally(limit, nodes, heavy_at, light_at):
    async with bench({"limits": LIMITS[limit]}, nodes=nodes, teams=TEAMS) as world, Crowd(world) as crowd:
        crowd.add(10, "alone", team="heavy", nodes=heavy_at)
        for key, agents in (("a", 20), ("b", 7), ("c", 3)):
            crowd.add(agents, key, team="light", agents=tuple(map(str, range(agents))), nodes=light_at)
        shares = await crowd.shares_over(40)
    assert shares == pytest.approx({"alone": 3 / 4, "a": 1 / 12, "b": 1 / 12, "c": 1 / 12}, abs=0.03)


@pytest.mark.parametrize("tokens", [30, 900, 4000], ids=["light calls", "like calls", "heavy calls"])
@in_virtual_time
async def test_a_key_gains_nothing_by_inventing_names(tokens):
    limits = {"tpm": 120_000, "burst_seconds": 4}
    async with bench({"limits": limits}) as world, Crowd(world) as crowd:
        crowd.add(60, "inventive", agents=endless_names(), tokens=tokens)
        crowd.add(10, "plain")
        shares = await crowd.shares_over(150 if tokens > 900 else 40)
    assert shares["plain"] == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(("limit", "share"), [("slots", 1 / 2), ("tokens", 1 / 5)])
@in_virtual_time
async def test_a_large_cap_counts_only_where_the_quota_that_it_takes_is_short(limit, share):
    async with bench({"limits": LIMITS[limit]}) as world, Crowd(world) as crowd:
        crowd.add(10, "large cap", cap=2740)
        crowd.add(10, "small cap")
        shares = await crowd.shares_over(60)
    assert shares["large cap"] == pytest.approx(share, abs=0.04)


@in_virtual_time
async def test_a_team_that_was_idle_has_saved_up_nothing_and_a_lone_team_gets_all():
    async with bench({"limits": LIMITS["slots"]}, teams=TEAMS) as world, Crowd(world) as crowd:
        await world.call(key="late", team="heavy")
        crowd.add(12, "early", team="light")
        await asyncio.sleep(60.5)
        assert len(world.records) == pytest.approx(6 * 60, abs=7)
        crowd.add(12, "late", team="heavy")
        shares = await crowd.shares_over(10)
    assert shares["late"] == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize("limit", LIMITS)
@in_virtual_time
async def test_a_keys_calls_do_not_starve_on_a_node_that_is_busy_with_another_team(limit):
    async with bench({"limits": LIMITS[limit]}, nodes=3, teams=TEAMS) as world, Crowd(world) as crowd:
        crowd.add(10, "alone", team="heavy")
        crowd.add(10, "a", team="light", nodes=(1, 2))
        await asyncio.sleep(3)
        records = [await world.call(key="a", team="light", max_wait_seconds=20) for _ in range(8)]
    assert max(record.queued_seconds for record in records) < 4


@in_virtual_time
async def test_a_weight_never_outranks_a_priority():
    async with bench({"limits": {"concurrency": 1}}, teams=TEAMS) as world, Crowd(world) as crowd:
        crowd.add(10, "alone", team="heavy")
        await world.call(CRITICAL, tokens=50_000, key="a", team="light")
        record = await world.call(CRITICAL, key="a", team="light")
    assert record.queued_seconds < 1.1


@in_virtual_time
async def test_a_full_queue_drops_the_calls_of_the_team_that_has_filled_it():
    async with bench({"limits": {"concurrency": 1}}, queue={"max_tickets": 20}) as world:
        flood = [world.later(key=f"key-{n % 10}", team="flood", agent=f"agent-{n}") for n in range(40)]
        await asyncio.sleep(0.1)
        modest = await asyncio.gather(*(world.call(key="modest") for _ in range(8)))
        outcomes = Counter(record.outcome for record in await asyncio.gather(*flood))
    assert {record.outcome for record in modest} == {"ok"}
    assert outcomes == {"ok": 13, Reason.QUEUE_FULL: 27}
