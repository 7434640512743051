"""A gate and its store with no event loop. The test sets the time."""

from swarmgate.core.cost import ONE_CALL, Cost
from swarmgate.core.gate.gate import Gate
from swarmgate.core.gate.policy import GatePolicy
from swarmgate.core.gate.shared_levels import SharedLevels
from swarmgate.core.gate.sync import Strain
from swarmgate.core.gate.ticket import Ticket
from swarmgate.core.priority import Priority

CRITICAL, STANDARD, TRIVIAL = Priority
NO_FLOORS = (0.0, 0.0, 0.0)
NO_RESERVE = (0.0, 0.0, 0.0)


def tokens(count):
    return Cost(calls=1, slots=1, tokens=count)


class HandGate:
    """`granted` lists every grant, in order. Gates that are given the same store are nodes of one cluster."""

    def __init__(self, *limits, floors=NO_FLOORS, reserve=NO_RESERVE, store=None, node=""):
        self.gate = Gate("g", GatePolicy(limits, floors=floors, reserve=reserve))
        self.store = store or SharedLevels()
        self.node = node
        self.now = 0.0
        self.granted = []

    def submit(self, priority=STANDARD, cost=ONE_CALL, *, task="", syncs=True, **more):
        names = task.split("/") if task else []
        lineage = tuple("/".join(names[: depth + 1]) for depth in range(len(names)))
        ticket = Ticket(priority, cost, lineage=lineage, **more)
        self.gate.submit(ticket, self.now)
        if syncs:
            self.sync()
        return ticket

    def close(self, ticket, used=None):
        self.gate.close(ticket, used or ticket.cost)
        self.sync()

    def begin_exchange(self):
        """Returns the function that brings the store's reply to the gate."""
        request = self.gate.build_request(self.now, Strain() if self.node else None)
        reply = self.store.exchange(self.node, request, self.now)
        return lambda: self.granted.extend(self.gate.apply_reply(request, reply, self.now))

    def sync(self):
        self.gate.needs_sync = True
        while self.gate.needs_sync:
            self.begin_exchange()()

    def wait(self, seconds):
        """Time passes, with an exchange at each moment for which the gate asks."""
        until = self.now + seconds
        while self.gate.retry_at is not None and self.gate.retry_at <= until:
            self.now = self.gate.retry_at
            self.sync()
        self.now = until

    def level(self, name):
        return next(level for limit, level in self.gate.snapshot(self.now).levels if limit.name == name)
