"""The simulated tool of a world."""

import asyncio
import heapq
import itertools
import random
from collections import deque
from collections.abc import Callable

from swarmgate.sim.scenarios.tool_worlds.world import WhenFull, World

Reply = Callable[[int], None]  # It is given the HTTP status.

_QUICK_ERROR_ANSWER_TIMES = 0.02


class Tool:
    """Serves calls as its world says, and tells `on_change` its slots and the calls inside it whenever either moves.

    All calls in service advance at one speed, which is below 1 only while they share processors. So one running
    total of progress stands for all of them, and a call ends when that total reaches its mark.
    """

    def __init__(
        self, world: World, rng: random.Random, loop: asyncio.AbstractEventLoop, on_change: Callable[[int, int], None]
    ) -> None:
        self.slots = world.slots
        self.calls = 0
        self.refusals = 0  # Those for lack of room, and not the stray errors.
        self._world = world
        self._rng = rng
        self._loop = loop
        self._on_change = on_change
        self._waiting: deque[tuple[float, int, Reply]] = deque()
        self._serving: list[tuple[float, int, int, Reply]] = []  # A heap, by the mark at which each ends.
        self._order = itertools.count()
        self._progress = 0.0
        self._progress_at = loop.time()
        self._speed = 1.0
        self._timer: asyncio.TimerHandle | None = None
        if world.shift:
            loop.call_later(world.shift.at * world.answer_seconds, self._resize, world.shift.slots)

    @property
    def inside(self) -> int:
        return len(self._serving) + len(self._waiting)

    def send(self, answer_times: float, reply: Reply) -> None:
        """Take in a call that needs this much work."""
        world = self._world
        self.calls += 1
        status = world.errors.status if self._rng.random() < world.errors.share else 200
        if status != 200 and not world.errors.after_work:
            self._fail_quickly(status, reply)
        elif world.when_full is WhenFull.REFUSES and self.inside >= round(self.slots * (1 + world.queue_per_slot)):
            self.refusals += 1
            self._fail_quickly(503, reply)
        else:
            self._waiting.append((answer_times * world.answer_seconds, status, reply))
            self._update()

    def _fail_quickly(self, status: int, reply: Reply) -> None:
        self._loop.call_later(_QUICK_ERROR_ANSWER_TIMES * self._world.answer_seconds, reply, status)

    def _resize(self, slots: int) -> None:
        self.slots = slots
        self._update()

    def _finish_first(self) -> None:
        _, _, status, reply = heapq.heappop(self._serving)
        self._update()
        reply(status)

    def _update(self) -> None:
        now = self._loop.time()
        self._progress += (now - self._progress_at) * self._speed
        self._progress_at = now
        shares = self._world.when_full is WhenFull.SHARES
        while self._waiting and (shares or len(self._serving) < self.slots):
            seconds, status, reply = self._waiting.popleft()
            heapq.heappush(self._serving, (self._progress + seconds, next(self._order), status, reply))
        self._speed = self.slots / max(self.slots, len(self._serving)) if shares else 1.0
        if self._timer:
            self._timer.cancel()
        if self._serving:
            seconds_left = max(0.0, self._serving[0][0] - self._progress) / self._speed
            self._timer = self._loop.call_later(seconds_left, self._finish_first)
        self._on_change(self.slots, self.inside)
