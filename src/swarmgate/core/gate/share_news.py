"""Fair shares over several nodes.

While calls have to wait at a gate, each node tells the others what its keys have been served, and which of them
wait. So all nodes count nearly the same use for each team and key. A node whose next ticket is not in turn gives it a
slightly worse rank, and the store then lets the other nodes go first. If all nodes do so, they take turns as equals,
so no disagreement can leave the gate idle.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from swarmgate.core.gate.fair_queue import FairQueue
from swarmgate.core.gate.sync import Served, Shares
from swarmgate.core.gate.ticket import Payer, Ticket

KEYS_TOLD_MAX = 64  # Those that were served last.
_CONTENDED_SECONDS = 2.0  # The news goes on for this long after a ticket was last blocked on some node.
_FRESH_SECONDS = 2.0  # A node that has not listened for longer has had no open ticket, and so is owed nothing.

_Account = tuple[int, Payer]  # A priority, and who was served at it.


@dataclass(slots=True)
class _Heard:
    """What has been counted of one other node's news."""

    number: int = 0
    served: dict[_Account, Served] = field(default_factory=dict)


class ShareNews:
    """Writes this node's news, and counts the other nodes' in the queues, of which there is one for each priority."""

    def __init__(self, queues: Sequence[FairQueue]) -> None:
        self.blocked_at = -math.inf
        self._queues = queues
        self._served: dict[_Account, Served] = {}  # The least lately changed first.
        self._number = 0
        self._is_wanted = False
        self._blocked_elsewhere_at = -math.inf
        self._heard: dict[str, _Heard] = {}
        self._heard_at = -math.inf

    def note_served(self, ticket: Ticket, tokens: float) -> None:
        """`tokens` is negative for a ticket that has used less than it was estimated at."""
        if not self._is_wanted or ticket.speculative:
            return
        account = ticket.priority, ticket.flow.payer
        self._number += 1
        before = self._served.pop(account, None)
        since, total = (before.since, before.tokens) if before else (self._number, 0.0)
        self._served[account] = Served(*account, since, self._number, total + tokens)
        if len(self._served) > KEYS_TOLD_MAX:
            del self._served[next(iter(self._served))]

    def own(self, now: float) -> Shares | None:
        """None while there is room for all, so that it then costs nothing."""
        is_blocked = now - self.blocked_at < _CONTENDED_SECONDS
        self._is_wanted = is_blocked or now - self._blocked_elsewhere_at < _CONTENDED_SECONDS
        if not self._is_wanted:
            self._served.clear()
            return None
        waiters = tuple([queue.waiters(now) for queue in self._queues])
        return Shares(is_blocked, waiters, tuple(self._served.values()))

    def take_in(self, news: dict[str, Shares], now: float) -> None:
        """`news` goes by node."""
        is_fresh = now - self._heard_at < _FRESH_SECONDS
        self._heard_at = now
        if not news and not self._heard:
            return
        self._heard = {node: self._heard.get(node) or _Heard() for node in news}
        for node, shares in news.items():
            self._count(shares.served, self._heard[node], is_fresh=is_fresh)
            if shares.is_blocked:
                self._blocked_elsewhere_at = now
        for priority, queue in enumerate(self._queues):
            queue.set_waiters_elsewhere([each for shares in news.values() for each in shares.waiters[priority]], now)

    def _count(self, all_served: tuple[Served, ...], heard: _Heard, *, is_fresh: bool) -> None:
        for served in reversed(all_served):
            if served.number <= heard.number:
                break
            account = served.priority, served.payer
            before = heard.served.get(account)
            heard.served[account] = served
            if is_fresh:
                counted = before.tokens if before and before.since == served.since else 0.0
                self._queues[served.priority].note_served_elsewhere(served.payer, served.tokens - counted)
        if all_served:
            heard.number = all_served[-1].number
        if len(heard.served) > 2 * KEYS_TOLD_MAX:
            heard.served = {(served.priority, served.payer): served for served in all_served}
