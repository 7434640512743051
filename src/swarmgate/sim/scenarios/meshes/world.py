"""What a seed draws: the agents, their callers, and what goes wrong."""

import math
import random
from dataclasses import dataclass
from enum import Enum
from typing import Literal

RUN_SECONDS = 600.0
PATIENCE_IN_TASKS = 20  # A caller gives up after this many times as long as a task usually takes.


class Fault(Enum):
    """Its value completes the sentence "The agent ..."."""

    DEAD = "dies"
    FROZEN = "hangs"
    STUCK = "answers but finishes nothing"
    BAD_GATEWAY = "answers 502"
    ERRING = "answers with an internal error"
    FAILING = "fails every task"
    SLOW = "slows down"


Cure = Literal["for good", "until it recovers", "until a restart", "until it is replaced"]
_MAY_PASS = (Fault.FROZEN, Fault.BAD_GATEWAY, Fault.SLOW)


@dataclass(frozen=True)
class Trouble:
    fault: Fault
    begins_at: float
    seconds: float
    cure: Cure
    restart_seconds: float  # For this long before a restart or a replacement, nothing listens.
    slowdown: float


@dataclass(frozen=True)
class World:
    seed: int
    slots: tuple[int, ...]  # Of each agent.
    troubles: tuple[Trouble, ...]  # Of the first agents. The others stay well.
    task_seconds: float  # The median.
    spread: float  # Of the logarithm of a task's time.
    callers: int  # Each sends its next task when its last has ended.
    names: int  # That they share. With 0 they give none.
    streams: bool
    cancels: bool  # Whether a caller that gives up cancels its task, or only leaves.
    spoils_every: float | None  # One more caller sends tasks that fail at any agent, with this pause between them.
    renews: bool  # Whether the agents register and renew, or are listed for good and have cards.
    nodes: int

    @property
    def patience_seconds(self) -> float:
        return PATIENCE_IN_TASKS * self.task_seconds


def draw_world(seed: int, nodes: int = 1) -> World:
    rng = random.Random(seed)
    slots = tuple(rng.randint(1, 6) for _ in range(rng.randint(2, 6)))
    callers = max(2, round(sum(slots) * _log_uniform(rng, 0.5, 2.5)))
    return World(
        seed=seed,
        slots=slots,
        troubles=tuple(_draw_trouble(rng) for _ in range(rng.randint(1, len(slots) // 2))),
        task_seconds=_log_uniform(rng, 2, 6),
        spread=rng.uniform(0.1, 0.8),
        callers=callers,
        names=rng.choice([0, 3, callers]),
        streams=rng.random() < 0.5,
        cancels=rng.random() < 0.5,
        spoils_every=_log_uniform(rng, 0.3, 10) if rng.random() < 1 / 3 else None,
        renews=rng.random() < 0.5,
        nodes=nodes,
    )


def describe_mesh(seed: int) -> str:
    world = draw_world(seed)
    words = [
        f"slots {'+'.join(map(str, world.slots))}",
        f"{world.callers} callers",
        f"{world.task_seconds:.1f} s a task",
    ]
    if world.spoils_every:
        words.append("one caller spoils its tasks")
    words += [f"agent {number} {each.fault.value} {each.cure}" for number, each in enumerate(world.troubles, 1)]
    return ", ".join(words)


def _draw_trouble(rng: random.Random) -> Trouble:
    fault = rng.choice(list(Fault))
    cures: list[Cure] = ["for good", "until a restart", "until it is replaced"]
    if fault in _MAY_PASS:
        cures.append("until it recovers")
    cure = rng.choice(cures)
    return Trouble(
        fault=fault,
        begins_at=rng.choice([0.0, rng.uniform(10, 300), rng.uniform(10, 300), rng.uniform(10, 300)]),
        seconds=math.inf if cure == "for good" else _log_uniform(rng, 2, 250),
        cure=cure,
        restart_seconds=rng.uniform(2, 10),
        slowdown=_log_uniform(rng, 3, 30),
    )


def _log_uniform(rng: random.Random, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))
