"""The same gate on the other nodes, as last heard from the store."""

from swarmgate.core.cost import NOTHING, Cost
from swarmgate.core.gate.sync import PeerState


class Peers:
    def __init__(self) -> None:
        self.notices: dict[str, PeerState] = {}

    def hear(self, notices: dict[str, PeerState]) -> list[float]:
        """Returns the weight that each priority has been granted elsewhere since the last time."""
        served = [0.0, 0.0, 0.0]
        for node, notice in notices.items():
            before = self.notices.get(node, notice)
            if before is not notice:
                served = [s + max(0.0, a - b) for s, a, b in zip(served, notice.served, before.served, strict=True)]
        self.notices = notices
        return served

    def waiting(self, priority: int) -> int:
        return sum([notice.waiting[priority] for notice in self.notices.values()])

    def any_waiting(self) -> bool:
        return any(any(notice.waiting) for notice in self.notices.values())

    def running(self, priority: int) -> int:
        return sum([notice.running[priority] for notice in self.notices.values()])

    def all_running(self) -> int:
        return sum([sum(notice.running) for notice in self.notices.values()])

    def open_tickets(self) -> int:
        return sum([notice.open_tickets for notice in self.notices.values()])

    def tokens_in_flight(self) -> float:
        return sum([notice.tokens_in_flight for notice in self.notices.values()])

    def plus_queued(self, total: Cost, down_to_priority: int) -> Cost:
        for notice in self.notices.values():
            for queued in notice.queued[: down_to_priority + 1]:
                total = total.plus(queued)
        return total

    def plus_demand_above(self, total: Cost, priority: int) -> Cost:
        for notice in self.notices.values():
            total = total.plus(notice.demand_above[priority])
        return total

    def ahead(self) -> Cost:
        total = NOTHING
        for notice in self.notices.values():
            total = total.plus(notice.ahead)
        return total

    def strain(self) -> float:
        return max((notice.strain for notice in self.notices.values()), default=0.0)
