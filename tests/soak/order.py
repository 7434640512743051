"""Watches the order of priorities from outside, at a model whose answers are held.

A round fills the model's queue on both nodes, and then lets one answer go at a time. Times on a busy machine prove
nothing. So a call counts as passed only if it is still not sent long after a less important one was, with no further
answer let go.
"""

import asyncio
import time
from collections import Counter
from contextlib import suppress

import aiohttp

from tests.soak.cluster import NODES, Span
from tests.soak.settings import key_of
from tests.support.provider import FakeProvider, Says, answer
from tests.support.running import HI, ours, until

_PRIORITIES = ("critical", "standard", "trivial")
_CALLS_A_ROUND = 9
_SETTLE_SECONDS = 10


class Line(FakeProvider):
    """A provider that holds each call until it is let go."""

    def __init__(self, services):
        super().__init__()
        self.arrived = set()
        self.held = {}
        self.holds = True
        self.usually = self._behave
        self._services = services

    def let_one_go(self):
        if self.held:
            self.held.pop(next(iter(self.held))).set()

    async def _behave(self, request, seen):
        self.seen.clear()
        self.arrived.add(call := seen.headers["x-call"])
        self._services.arrivals[call] += 1
        if self.holds:
            await self.held.setdefault(call, asyncio.Event()).wait()
        says = Says()
        self._services.billed.setdefault(call, []).append((says.input, says.output))
        return await answer(says)(request, seen)


class OrderWatch:
    def __init__(self, cluster, line, traffic, rng):
        # Of `rounds`; of queued calls that were `sent`; of those sent in `calm`; and of those that `passed` a more
        # important call on the other node. That is only counted, since nodes that are slow hear of each other late.
        self.counts = Counter()
        self.complaints = []
        self._cluster = cluster
        self._line = line
        self._traffic = traffic
        self._rng = rng
        self._ranks = {}  # Of this round's calls, by name. 0 is critical.
        self._calls = []

    async def run(self, stop):
        while not stop.is_set():
            self._line.arrived.clear()
            self._line.holds = True
            self._calls = [self._traffic.new_call("chat") for _ in range(_CALLS_A_ROUND)]
            self._ranks = {call.name: self._rng.randrange(len(_PRIORITIES)) for call in self._calls}
            async with asyncio.TaskGroup() as group:
                for call in self._calls:
                    group.create_task(self._make(call))
                with suppress(TimeoutError, aiohttp.ClientError):  # A round that trouble has upset shows nothing.
                    await self._watch()
                self._line.holds = False
                while self._line.held:
                    self._line.let_one_go()
            await asyncio.sleep(0.5)

    async def _make(self, call):
        # The team of greater weight has the less important calls, which its weight must not help.
        rank = self._ranks[call.name]
        key = key_of("search" if rank else "labs") if self._cluster.admin_key else None
        headers = {"x-call": call.name} | ours(task=call.name, priority=_PRIORITIES[rank], max_wait=40, key=key)
        body = {"model": "m", "max_tokens": 10, "messages": HI}
        node = self._cluster.callers[call.node]
        try:
            got = await node.request("POST", "/line/v1/chat/completions", headers, json=body)
            call.reason = got["reason"] or ""
            call.ending = "answered" if got.status == 200 else "refused" if call.reason else "failed"
        except aiohttp.ClientError:
            call.ending = "cut off"
        call.ended_at = time.time()

    def _unsent(self):
        return [call for call in self._calls if call.ending == "none" and call.name not in self._line.arrived]

    async def _all_unsent_are_queued(self):
        await asyncio.sleep(0.1)
        unsent = self._unsent()
        for node in NODES:
            status = await self._cluster.status(node)
            pool_or_gate = (each for each in (*status["models"], *status["gates"]) if each["name"] == "line/m")
            # A node counts the other's waiting calls too, unless it is cut off.
            counted = [call for call in unsent if call.node == node or status["store"]["healthy"]]
            if next((each["waiting"] for each in pool_or_gate), 0) != len(counted):
                return False
        return unsent == self._unsent()

    async def _watch(self):
        began_at = time.time()
        await until(self._all_unsent_are_queued, _SETTLE_SECONDS)
        queued = self._unsent()
        while unsent := self._unsent():
            await until(lambda: self._line.held or self._unsent() != unsent, _SETTLE_SECONDS)
            self._line.let_one_go()
            await until(lambda: self._unsent() != unsent or self._line.held, _SETTLE_SECONDS)
            with suppress(TimeoutError):
                await until(lambda: self._unsent() != unsent, 1)
            sent = [call for call in unsent if call.name in self._line.arrived]
            try:
                await until(lambda: not self._passed_by(sent, on_one_node=True), _SETTLE_SECONDS)  # noqa: B023
            except TimeoutError:
                self.complaints.append(f"{sent} passed {self._passed_by(sent, on_one_node=True)}: {self._ranks}")
                return
            self.counts["sent"] += len(sent)
            if not any(Span(began_at - 7, time.time()).overlaps(span) for span in self._cluster.troubled):
                self.counts["calm"] += len(sent)
                self.counts["passed"] += bool(self._passed_by(sent, on_one_node=False))
        self.counts["rounds"] += bool(queued)

    def _passed_by(self, sent, *, on_one_node):
        return [
            call
            for call in self._unsent()
            for other in sent
            if self._ranks[call.name] < self._ranks[other.name] and (call.node == other.node or not on_one_node)
        ]
