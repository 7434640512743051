"""A running call lends its slot to its task's descendants, so that waiting for them cannot deadlock.

Each slot is lent to one ticket at a time, which may lend it on. A borrower still pays every per-minute limit.
A slot that is held on another node is lent here through a stand-in, so once on each node.
"""

from itertools import chain, islice

from swarmgate.core.cost import NOTHING
from swarmgate.core.gate.ticket import RUNNING, WAITING, Ticket
from swarmgate.core.priority import Priority

LENDERS_TOLD_MAX = 256


class Lending:
    def __init__(self) -> None:
        self._idle: dict[str, dict[Ticket, None]] = {}  # by task: running tickets whose slot is not lent
        self._waiting: dict[str, dict[Ticket, None]] = {}  # by task: waiting tickets of its descendants
        self.ready: dict[str, None] = {}  # tasks that are in both
        self._stand_ins: dict[str, Ticket] = {}
        self._lender_of: dict[Ticket, Ticket] = {}
        self._borrower_of: dict[Ticket, Ticket] = {}

    def lenders(self) -> tuple[str, ...]:
        """For the other nodes: the tasks that run here."""
        tickets = chain(self._borrower_of, *self._idle.values())
        own = (ticket.lineage[-1] for ticket in tickets if ticket.state is RUNNING)
        return tuple(islice(dict.fromkeys(own), LENDERS_TOLD_MAX))

    def hear(self, lenders: set[str]) -> int:
        """Returns how many borrowers now hold a slot of this node's, since their lender has ended."""
        inherited = 0
        for task in self._stand_ins.keys() - lenders:
            inherited += not self.ends(self._stand_ins.pop(task))
        for task in lenders - self._stand_ins.keys():
            self._stand_ins[task] = Ticket(Priority.STANDARD, NOTHING, lineage=(task,))
            self.runs(self._stand_ins[task], None)
        return inherited

    def waits(self, ticket: Ticket) -> None:
        for ancestor in ticket.lineage[:-1]:
            self._add(self._waiting, ancestor, ticket)

    def stops_waiting(self, ticket: Ticket) -> None:
        for ancestor in ticket.lineage[:-1]:
            self._remove(self._waiting, ancestor, ticket)

    def offer(self) -> tuple[Ticket, Ticket] | None:
        """A lender, and a ticket that may run on its slot."""
        for task in self.ready:
            for borrower in self._waiting[task]:
                if borrower.state is WAITING:
                    return next(iter(self._idle[task])), borrower
        return None

    def can_lend(self, lender: Ticket) -> bool:
        return lender in self._idle.get(lender.lineage[-1], ())

    def runs(self, ticket: Ticket, lender: Ticket | None) -> None:
        """Note a grant."""
        if lender:
            self._remove(self._idle, lender.lineage[-1], lender)
            self._lender_of[ticket], self._borrower_of[lender] = lender, ticket
        self._add(self._idle, ticket.lineage[-1], ticket)

    def ends(self, ticket: Ticket) -> bool:
        """Note a close. Returns whether the slot is free now, and not with a lender or a borrower."""
        self._remove(self._idle, ticket.lineage[-1], ticket)
        lender, borrower = self._lender_of.pop(ticket, None), self._borrower_of.pop(ticket, None)
        if lender and borrower:
            self._lender_of[borrower], self._borrower_of[lender] = lender, borrower
        elif lender:
            del self._borrower_of[lender]
            self._add(self._idle, lender.lineage[-1], lender)
        elif borrower:
            del self._lender_of[borrower]
        return lender is None and borrower is None

    @property
    def loans(self) -> int:
        return len(self._lender_of)

    @property
    def loans_from_elsewhere(self) -> int:
        return sum([stand_in in self._borrower_of for stand_in in self._stand_ins.values()])

    def _add(self, table: dict[str, dict[Ticket, None]], task: str, ticket: Ticket) -> None:
        table.setdefault(task, {})[ticket] = None
        if task in self._idle and task in self._waiting:
            self.ready[task] = None

    def _remove(self, table: dict[str, dict[Ticket, None]], task: str, ticket: Ticket) -> None:
        if task in table:
            table[task].pop(ticket, None)
            if not table[task]:
                del table[task]
                self.ready.pop(task, None)
