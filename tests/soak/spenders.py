"""Callers that use up one small budget after another. With teams, each has a key that is made and then revoked."""

import asyncio
import itertools
import time
from dataclasses import dataclass, field

import aiohttp

from tests.soak.cluster import NODES, PATIENCE_SECONDS, Span
from tests.soak.settings import CAPS, TEAMS
from tests.support import keys

CALLERS_A_POT = 4
_SECONDS_A_POT = 30
_REFUSALS_A_POT = 6
_TALK = [{"role": "user", "content": "Spend."}]


@dataclass
class Spender:
    """An agent or a run-time key, and so one pot."""

    name: str
    measure: str
    key: str | None = None
    calls: list = field(default_factory=list)
    revoking: Span | None = None  # From the first request to revoke its key until one succeeded.
    calls_after_revoking: list = field(default_factory=list)

    @property
    def refusals(self):
        return sum(call.reason == "budget" for call in self.calls)


class Spenders:
    def __init__(self, cluster, traffic, rng):
        self.all = []
        self.complaints = []
        self._cluster = cluster
        self._traffic = traffic
        self._rng = rng

    async def run(self, stop):
        for number, measure in enumerate(itertools.cycle(CAPS)):
            if stop.is_set():
                return
            spender = Spender(f"{measure}-{number}", measure)
            if self._cluster.admin_key and not await self._make_key(spender):
                await asyncio.sleep(0.5)
                continue
            is_done = asyncio.Event()
            async with asyncio.TaskGroup() as group:
                for _ in range(CALLERS_A_POT):
                    group.create_task(self._spend(spender, is_done))
                await self._wait_until_spent(spender, stop)
                if spender.key:
                    await self._revoke(spender)
                is_done.set()
            self.all.append(spender)
            if spender.key:
                await self._try_revoked_key(spender)
                await self._try_revoked_key(self._rng.choice(self.all))  # A node may have restarted since.

    async def _spend(self, spender, is_done):
        while not is_done.is_set():
            spender.calls.append(call := self._traffic.new_call(self._rng.choice(["chat", "messages"])))
            await self._traffic.make(call, _TALK, key=spender.key, agent=spender.name)
            await asyncio.sleep(0.1)

    async def _wait_until_spent(self, spender, stop):
        """Some keys are revoked early, while their calls wait and run."""
        ends_at = time.time() + (self._rng.choice([0.5, *[_SECONDS_A_POT] * 3]))
        while spender.refusals < _REFUSALS_A_POT and time.time() < ends_at and not stop.is_set():
            await asyncio.sleep(0.1)

    async def _make_key(self, spender):
        """It may be refused while the ledger is away, or a node does not answer."""
        node = self._cluster.callers[self._rng.choice(NODES)]
        try:
            got = await keys.order(node, spender.name, team=self._rng.choice(list(TEAMS)))
        except aiohttp.ClientError:
            return False
        if got.status not in (200, 409, 503):
            self.complaints.append(f"making {spender.name} got {got.status}: {got.body}")
        spender.key = got.json.get("key")
        return got.status == 200

    async def _revoke(self, spender):
        began_at = time.time()
        while time.time() < began_at + PATIENCE_SECONDS:
            try:
                got = await keys.revoke(self._cluster.callers[self._rng.choice(NODES)], spender.name)
            except aiohttp.ClientError:
                continue
            if got.status != 503:  # After an answer that was lost, the key is already revoked.
                spender.revoking = Span(began_at, time.time())
                return
            await asyncio.sleep(0.2)
        raise TimeoutError(f"{spender.name} could not be revoked")

    async def _try_revoked_key(self, spender):
        for node in NODES:
            ends_at = time.time() + PATIENCE_SECONDS
            while time.time() < ends_at:
                spender.calls_after_revoking.append(call := self._traffic.new_call("tool", node))
                await self._traffic.make(call, _TALK, key=spender.key)
                if call.key_was_refused:
                    break
                await asyncio.sleep(0.1)
            else:
                self.complaints.append(f"the {node} does not refuse the revoked key {spender.name}")
