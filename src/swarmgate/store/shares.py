"""A node's own share of a gate, for while the store is silent."""

import math

from msgspec.structs import replace

from swarmgate.core.exchange import Answer, Ask, Notice, Want
from swarmgate.core.levels import Levels

EQUAL_PART = 0.15  # of each limit is split evenly, and the rest by how busy each node was
_RECENT_SECONDS = 2.0


class Share:
    def __init__(self, last: tuple[Ask, Answer, float] | None, nodes: int, now: float) -> None:
        """`last` is the gate's last exchange with the store, and when that was."""
        self._levels = Levels()
        self._part = 1 / nodes
        if last:
            ask, answer, at = last
            own, elsewhere = _busyness(ask.notice), sum(map(_busyness, answer.notices.values()))
            if now - at < _RECENT_SECONDS and own + elsewhere:
                self._part = EQUAL_PART / nodes + (1 - EQUAL_PART) * own / (own + elsewhere)
            levels = {limit.name: level for limit, level in zip(ask.limits, answer.levels, strict=True)}
            self.exchange(Ask(ask.limits, [0.0] * len(levels), levels, 0.0, [], None, None), at)

    def exchange(self, ask: Ask, now: float) -> Answer:
        """A share that is smaller than one call still lets one through at a time."""
        part = self._part
        limits = tuple(
            replace(limit, size=limit.size * part, refill_per_second=limit.refill_per_second * part)
            for limit in ask.limits
        )
        wants = [
            Want(
                want.rank,
                [
                    min(take + (need - take) * part, limit.size)
                    for limit, need, take in zip(limits, want.needs, want.takes, strict=True)
                ],
                want.takes,
            )
            for want in ask.wants
        ]
        ceilings = {name: level * part for name, level in ask.ceilings.items()}
        answer = self._levels.exchange(
            "", Ask(limits, ask.settled, ceilings, ask.pause_seconds, wants, None, None), now
        )
        answer.levels = [level / part for level in answer.levels]
        return answer

    def written_back(self, ask: Ask, now: float) -> dict[str, float]:
        """Ceilings for the store, whose buckets have refilled as if nobody had called meanwhile."""
        levels = self.exchange(Ask(ask.limits, [0.0] * len(ask.limits), {}, 0.0, [], None, None), now).levels
        own = {limit.name: max(0.0, level) for limit, level in zip(ask.limits, levels, strict=True)}
        return {name: min(level, ask.ceilings.get(name, math.inf)) for name, level in own.items()}


def _busyness(notice: Notice | None) -> int:
    return sum(notice.waiting) + sum(notice.running) if notice else 0
