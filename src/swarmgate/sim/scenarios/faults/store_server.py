"""Stands for a Valkey that fails: it goes away, and comes back as it was, empty, or as a replica that was behind."""

import asyncio
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from swarmgate.core.clock import Clock
from swarmgate.core.gate.shared_levels import NODE_TTL_SECONDS
from swarmgate.store.memory import MemoryStore

Loss = Literal["nothing", "all", "the last writes"]
LOSSES: tuple[Loss, ...] = ("nothing", "all", "the last writes")
REPLICA_LAG_SECONDS = 0.3
# Each way, on average. It is slow, which leaves more room for races and makes fewer exchanges to simulate.
DELAY_SECONDS = 0.015
DELAY_SECONDS_MAX = 1.5 * DELAY_SECONDS

_Report = tuple[float, float, float, float, float, float]
_Claim = tuple[int, float, float, float]
_decode_request = msgspec.msgpack.Decoder(tuple[str, list[_Report], list[list[_Claim]]]).decode


@dataclass
class _StoredPot:
    """What has been spent of a pot, and what each node has spent and holds."""

    spent: float = 0.0
    spent_by: dict[str, float] = field(default_factory=dict)
    held_by: dict[str, float] = field(default_factory=dict)
    seen_at: dict[str, float] = field(default_factory=dict)

    def used(self, now: float) -> float:
        return self.spent + sum(
            held for node, held in self.held_by.items() if now - self.seen_at[node] < NODE_TTL_SECONDS
        )


class StoredPots:
    """The twin of `store/lua/budgets.lua`. A test compares the two on random requests."""

    def __init__(self) -> None:
        self._pots: dict[str, _StoredPot] = {}

    def run(self, keys: list[str], request: bytes | None, now: float) -> bytes:
        if request is None:
            return msgspec.msgpack.encode([self._pots.get(key, _StoredPot()).spent for key in keys])
        node, reports, reservations = _decode_request(request)
        pots = [
            self._pots.setdefault(key, _StoredPot(opening)) for key, (*_, opening) in zip(keys, reports, strict=True)
        ]
        for pot, (known, own_acknowledged, own_spent, held, *_) in zip(pots, reports, strict=True):
            own_stored = pot.spent_by.get(node, 0.0)
            pot.spent = max(pot.spent, known) + max(0.0, own_spent - max(own_stored, own_acknowledged))
            pot.spent_by[node] = max(own_spent, own_stored)
            pot.held_by[node] = held
            pot.seen_at[node] = now
        decisions = [_reserve(node, pots, claims, now) for claims in reservations]
        return msgspec.msgpack.encode(([pot.spent for pot in pots], decisions))

    def held(self, now: float) -> float:
        """Over all pots, by the nodes that have lately reported."""
        return sum(pot.used(now) - pot.spent for pot in self._pots.values())


def _reserve(node: str, pots: list[_StoredPot], claims: list[_Claim], now: float) -> tuple[int, list[float]]:
    amounts = []
    for place, (number, cap, least, most) in enumerate(claims, 1):
        used = pots[number - 1].used(now)
        if used + least > cap * (1 + 1e-9):
            return place, [used]
        amounts.append(min(most, cap - used))
    for (number, *_), amount in zip(claims, amounts, strict=True):
        pots[number - 1].held_by[node] += amount
    return 0, amounts


class FailingServer:
    """All that the nodes of one seed share."""

    def __init__(self, clock: Clock, nodes: int) -> None:
        self.nodes = nodes
        self.memory = MemoryStore(clock)  # Gates and notes.
        self.pots = StoredPots()
        self.receivers: dict[str, Callable[[str, str, bytes, float], None]] = {}  # Of messages, by node.
        self.is_up = True
        self.is_silent = False  # While it is away, it neither answers nor refuses.
        self.has_failed = False
        self.has_lost_data = False
        self.restarts = 0  # A connection from before the latest is broken.
        self._clock = clock
        self._is_failing = False

    def fail(self, seconds: float, loss: Loss, *, is_silent: bool) -> None:
        """It goes away after REPLICA_LAG_SECONDS, so that there are last writes to lose."""
        if self._is_failing:
            return
        self._is_failing = True
        data = self.memory, self.pots
        if loss == "all":
            data = MemoryStore(self._clock), StoredPots()
        elif loss == "the last writes":
            data = deepcopy(data, {id(self._clock): self._clock})

        def go_away() -> None:
            self.is_up = False
            self.is_silent = is_silent
            self.has_failed = True
            self.has_lost_data |= loss != "nothing"

        def come_back() -> None:
            self.memory, self.pots = data
            self.restarts += 1
            self.is_up = True
            self._is_failing = False

        loop = asyncio.get_running_loop()
        loop.call_later(REPLICA_LAG_SECONDS, go_away)
        loop.call_later(REPLICA_LAG_SECONDS + seconds, come_back)
