"""A simulated agent: its work, its troubles, and the tasks that it costs its callers."""

import asyncio
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field

from swarmgate.sim.kit import virtual_time
from swarmgate.sim.scenarios.meshes.world import Fault, Trouble, World

SPOILED = "spoiled"  # The text of a task that fails at any agent.
_FAILS_AT_ONCE = (Fault.BAD_GATEWAY, Fault.ERRING, Fault.FAILING)
_LOOK_AGAIN_SECONDS = 1.0


@dataclass(eq=False)
class Work:
    """One task at one agent."""

    id: str
    text: str
    arrived_at: float
    state: str = "working"
    fault: Fault | None = None  # The trouble that it met, if any.
    stopped: asyncio.Event = field(default_factory=asyncio.Event)
    running: "asyncio.Task[None] | None" = None

    def stop(self, state: str) -> None:
        if not self.stopped.is_set():
            self.state = state
            self.stopped.set()
            if self.running:
                self.running.cancel()


class SimulatedAgent:
    """It runs as many tasks as it has slots, and queues the others. Like many real ones, it numbers tasks from 1."""

    def __init__(self, world: World, number: int) -> None:
        self.name = f"agent-{number + 1}"
        self.url = f"sim://{self.name}"
        self.slots = world.slots[number]
        self.trouble = world.troubles[number] if number < len(world.troubles) else None
        self.fault: Fault | None = None
        self.works: dict[str, Work] = {}
        self.open: set[Work] = set()
        self.latest_by_text: dict[str, Work] = {}
        self.process_ended = asyncio.Event()
        self.on_change: list[Callable[[], None]] = []
        self._world = world
        self._rng = random.Random(f"{world.seed} {self.name}")
        self._free_slots = asyncio.Semaphore(self.slots)

    def begin(self, text: str) -> Work:
        work = Work(str(len(self.works) + 1), text, virtual_time.now(), fault=self.fault)
        self.works[work.id] = work
        self.latest_by_text[text] = work
        if self.fault in _FAILS_AT_ONCE or text == SPOILED:
            work.stop("failed")
        else:
            self.open.add(work)
            work.running = asyncio.create_task(self._run(work))
            work.running.add_done_callback(lambda _: self._note_stopped(work))
        return work

    async def live(self) -> None:
        """Go through its trouble, if it has one."""
        if trouble := self.trouble:
            await asyncio.sleep(trouble.begins_at)
            self._become(trouble.fault)
            if math.isfinite(trouble.seconds):
                await asyncio.sleep(trouble.seconds)
                await self._get_well(trouble)

    def stop(self) -> None:
        for work in list(self.open):
            work.stop("failed")

    async def _get_well(self, trouble: Trouble) -> None:
        if trouble.cure != "until it recovers":
            self._become(Fault.DEAD)
            await asyncio.sleep(trouble.restart_seconds)
            self.works = {}
            self.process_ended = asyncio.Event()
        if trouble.cure == "until it is replaced":
            self.url += "/new"
        self._become(None)

    def _become(self, fault: Fault | None) -> None:
        self.fault = fault
        for work in self.open:
            work.fault = work.fault or fault
        if fault is Fault.DEAD:
            self.process_ended.set()
            self.stop()
        for observer in self.on_change:
            observer()

    async def _run(self, work: Work) -> None:
        seconds_left = self._world.task_seconds * self._rng.lognormvariate(0, self._world.spread)
        async with self._free_slots:
            while seconds_left > 1e-9:
                speed = self._speed()
                seconds = min(seconds_left / speed, _LOOK_AGAIN_SECONDS) if speed else _LOOK_AGAIN_SECONDS
                await asyncio.sleep(seconds)
                seconds_left -= seconds * speed
        work.running = None
        work.stop("failed" if self.fault in _FAILS_AT_ONCE else "completed")

    def _speed(self) -> float:
        if self.fault in (Fault.FROZEN, Fault.STUCK):
            return 0.0
        return 1 / self.trouble.slowdown if self.trouble and self.fault is Fault.SLOW else 1.0

    def _note_stopped(self, work: Work) -> None:
        self.open.discard(work)
        for observer in self.on_change:
            observer()
