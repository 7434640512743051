"""Starts the soak's processes, makes trouble for them, and has the result audited."""

import asyncio
import random
import time
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

import psutil
import pytest

from swarmgate.core.budgets import period_of
from tests.soak import audit, budgets
from tests.soak.cluster import NODES, PATIENCE_SECONDS, SURVIVOR, Cluster
from tests.soak.order import Line, OrderWatch
from tests.soak.services import BusyAgent, Services
from tests.soak.settings import LASTING_CAP, TEAMS, Settings, key_of
from tests.soak.spenders import Spenders
from tests.soak.traffic import Traffic
from tests.soak.troubles import Troubles
from tests.support.identity import Identity

_CREDENTIAL_LIFE_SECONDS = 60  # So that they are renewed all through a long run.
_START_AND_AUDIT_SECONDS = 180


@dataclass
class Result:
    calls: list = field(default_factory=list)
    observed_calls: list = field(default_factory=list)
    scores: list = field(default_factory=list)
    troubles: Counter = field(default_factory=Counter)
    order: Counter = field(default_factory=Counter)
    pots: list = field(default_factory=list)
    seconds_let_in: list = field(default_factory=list)  # for each key that was revoked
    megabytes: list = field(default_factory=list)  # of the survivor, each second
    open_files: list = field(default_factory=list)
    rows: dict = field(default_factory=dict)
    billed: dict = field(default_factory=dict)
    counted_tokens: float = 0  # by the budget that covers all of the survivor's own agents
    ledger_tokens: int = 0  # of the same agents
    logs: list = field(default_factory=list)
    complaints: list = field(default_factory=list)


async def _wait_for_a_month_with_room(seconds):
    """The budgets are monthly. If they began again during the run, the audit would take that for lost spend."""
    now = time.time()
    _, month_ends_at = period_of("month", now)
    if month_ends_at - now < seconds:
        await asyncio.sleep(month_ends_at - now)


class Soak:
    """The seed fixes the configs and the troubles. What each call meets also depends on the machine's timing."""

    def __init__(self, seed, features, callers):
        self._seed = seed
        self._features = features
        self._callers = callers
        self._stack = AsyncExitStack()
        self._result = Result()

    async def run(self, seconds, calm_seconds):
        """Troubles come `calm_seconds` apart. Each happens at least once, however few the `seconds`."""
        await _wait_for_a_month_with_room(seconds + _START_AND_AUDIT_SECONDS)
        async with self._stack:
            await self._start()
            stop = asyncio.Event()
            ends_at = time.monotonic() + seconds
            async with asyncio.TaskGroup() as group:
                for number in range(self._callers):
                    group.create_task(self._traffic.caller(number, stop))
                for work in (self._spenders.run, self._order.run, self._sample):
                    group.create_task(work(stop))
                await asyncio.sleep(calm_seconds)
                while time.monotonic() < ends_at or not self._troubles.all_have_happened:
                    await self._troubles.make_some()
                    await asyncio.sleep(calm_seconds)
                await self._wait_for_something_to_audit()
                stop.set()
            await self._audit()
        return self._result

    def _rng(self, purpose):
        return random.Random(f"{purpose} {self._seed}")

    async def _start(self):
        stack, features, rng = self._stack, self._features, self._rng("calls")
        services = self._services = await stack.enter_async_context(Services(rng))
        line = await stack.enter_async_context(Line(services))
        agents = [await BusyAgent(name, services, rng).start(stack) for name in "ab"]
        cluster = self._cluster = Cluster(features, stack)
        identity = Identity()
        if "clouds" in features:
            identity.life_seconds = _CREDENTIAL_LIFE_SECONDS
            await identity.start(stack, stack.enter_context(pytest.MonkeyPatch.context()), cluster.folder)
            cluster.environment |= identity.environment(cluster.folder)
            await services.start_clouds(stack, identity)
        settings = Settings(features, services, agents, line.url, self._callers, self._rng("settings"))
        await cluster.start(settings.draw())
        self._troubles = Troubles(features, cluster, settings, identity, self._rng("troubles"))
        self._traffic = Traffic(features, cluster, rng)
        self._spenders = Spenders(cluster, self._traffic, rng)
        self._order = OrderWatch(cluster, line, self._traffic, rng)

    async def _sample(self, stop):
        process = psutil.Process(self._cluster.processes[SURVIVOR].pid)
        while not stop.is_set():
            self._result.megabytes.append(process.memory_info().rss / 1e6)
            self._result.open_files.append(process.num_fds())
            await asyncio.sleep(1)

    async def _wait_for_something_to_audit(self):
        """A gateway that served nothing would break no rule. A slow machine needs longer to show enough."""
        for _ in range(PATIENCE_SECONDS):
            answered = {call.kind for call in self._traffic.calls if call.ending == "answered"}
            seen = {f"an answer to {kind}": kind in answered for kind in self._traffic.kinds}
            seen["a pot that refused"] = any(spender.refusals for spender in self._spenders.all)
            seen["a round of priorities"] = self._order.counts["rounds"]
            if "outcomes" in self._features:
                seen["an outcome"] = any(score.outcomes for score in self._traffic.scores)
            if all(seen.values()):
                return
            await asyncio.sleep(1)
        self._result.complaints += [f"the run never had {name}" for name, was_seen in seen.items() if not was_seen]

    async def _audit(self):
        result, cluster, services = self._result, self._cluster, self._services
        for node in NODES:
            result.complaints += await self._leftovers(node)
        counted = await self._counted_spend()
        await cluster.stop_nodes()

        result.calls = self._traffic.calls
        result.observed_calls = audit.observed(result.calls, cluster)
        result.scores = self._traffic.scores
        result.troubles = self._troubles.counts
        result.order = self._order.counts
        result.rows = audit.ledger_rows([cluster.ledger_of(node) for node in NODES])
        result.billed = services.billed
        result.logs = cluster.log_entries()
        outages = cluster.store_outages()
        result.pots = [budgets.pot_of(spender, result.billed, cluster, outages) for spender in self._spenders.all]
        with_keys = [spender for spender in self._spenders.all if spender.key]
        result.seconds_let_in = [budgets.seconds_let_in(spender) for spender in with_keys]
        keyed_calls = {call.name for each in with_keys for call in (*each.calls, *each.calls_after_revoking)}
        result.ledger_tokens = audit.survivors_tokens(cluster)
        result.counted_tokens = counted[SURVIVOR][LASTING_CAP]

        result.complaints += audit.endings(result.calls, cluster, result.rows, services.arrivals, keyed_calls)
        result.complaints += audit.bills(result.calls, result.rows, result.billed)
        result.complaints += audit.held_back(result.observed_calls)
        result.complaints += audit.outcomes(result.scores, cluster)
        result.complaints += audit.errors(result.logs)
        result.complaints += budgets.overspent(result.pots)
        result.complaints += budgets.misjudged_keys(with_keys, cluster)
        result.complaints += self._spenders.complaints + self._order.complaints
        for node in NODES:
            result.complaints += budgets.miscounted(node, counted[node], result.ledger_tokens)

    async def _leftovers(self, node):
        """A killed node's slots, and leases that nobody settled, take some seconds to come back."""
        caller = self._cluster.callers[node]
        keys = [key_of(team) for team in TEAMS] if "teams" in self._features else [None]
        for _ in range(5 * PATIENCE_SECONDS):
            tasks = [task for key in keys for task in (await caller.get("/api/tasks", key=key)).json["tasks"]]
            found = list(audit.leftovers(await self._cluster.status(node), tasks))
            if not (found := found + ["a request to a service is still open"] * self._services.open_requests):
                break
            await asyncio.sleep(0.2)
        return found

    async def _counted_spend(self):
        """The counts lag behind the calls, most of all after a failover, when both nodes may agree on an old one."""
        await self._cluster.drop_budgets_with_many_pots()  # Status lists only a hundred pots.
        for _ in range(5 * PATIENCE_SECONDS):
            counted = {node: budgets.counted_spend(await self._cluster.status(node)) for node in NODES}
            in_ledger = await asyncio.to_thread(audit.survivors_tokens, self._cluster)
            if all(counted[node].get(LASTING_CAP) == in_ledger for node in NODES):
                break
            await asyncio.sleep(0.2)
        return counted
