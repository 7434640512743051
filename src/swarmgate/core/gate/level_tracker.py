"""What a gate knows of its levels between two exchanges with the store."""

from swarmgate.core.cost import Cost
from swarmgate.core.gate.settlement import OWED, SENT, QuotaSettlement
from swarmgate.core.gate.sync import SyncReply, SyncRequest
from swarmgate.core.limits.limit import Limit


class LevelTracker:
    """The levels that the store last reported, and the settlements that it had not yet seen then."""

    def __init__(self) -> None:
        self.settlement = QuotaSettlement()  # The one that gathers corrections now.
        self.synced_at = 0.0
        self._last_sent = QuotaSettlement()
        self._last_request = SyncRequest((), [], {}, [], None, None)
        self._last_reply = SyncReply(0, [])

    def send_settlement(self) -> QuotaSettlement:
        """Hand over the corrections so far, and begin to gather the next."""
        self._last_sent = self.settlement
        self._last_sent.note_sent()
        self.settlement = QuotaSettlement()
        return self._last_sent

    def note_reply(self, request: SyncRequest, reply: SyncReply, now: float) -> None:
        self._last_sent.note_applied()
        self._last_request = request
        self._last_reply = reply
        self.synced_at = now

    def levels(self, limits: tuple[Limit, ...], held: Cost, now: float) -> tuple[tuple[Limit, float], ...]:
        """Each limit with what is left of it now. `held` is what this node holds of the stocks."""
        levels = self.before_settlements(limits, held, now)
        for settlement in (self._last_sent, self.settlement):
            if settlement.state is SENT or settlement.state is OWED:
                for index, limit in enumerate(limits):
                    if limit.refill_per_second:
                        levels[index] = settlement.correct(limit, levels[index])
        return tuple(zip(limits, levels, strict=True))

    def before_settlements(self, limits: tuple[Limit, ...], held: Cost, now: float) -> list[float]:
        """The reported levels, with the buckets' refill since then, and the change in what this node holds."""
        request = self._last_request
        seconds = now - self.synced_at
        levels = self._last_reply.levels.copy()
        for index, limit in enumerate(request.limits):
            if limit.refill_per_second:
                levels[index] = min(limit.size, levels[index] + seconds * limit.refill_per_second)
            else:
                levels[index] += request.settled[index] - getattr(held, limit.unit)
                for granted in request.grant_requests[: self._last_reply.granted]:
                    levels[index] += granted.charges[index]
        if request.limits is not limits:  # A limit was learned or configured since. What is in use stays in use.
            in_use = {limit.name: limit.size - level for limit, level in zip(request.limits, levels, strict=True)}
            levels = [limit.size - in_use.get(limit.name, 0) for limit in limits]
        return levels
