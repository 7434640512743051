"""A running call lends its slot to its task's descendants, so that waiting for them cannot deadlock.

Each slot is lent to one ticket at a time, and that ticket may lend it on, so loans form chains. The slot is free
when the last ticket of its chain has ended. A slot that is held on another node is represented here by a stand-in
ticket, and so can be lent once on each node.
"""

from itertools import chain, islice
from typing import NamedTuple

from swarmgate.core.cost import NOTHING
from swarmgate.core.gate.ticket import RUNNING, WAITING, Ticket
from swarmgate.core.priority import PRIORITIES, Priority

LENDERS_TOLD_MAX = 256

_TicketSet = dict[Ticket, None]  # A set that keeps the order of arrival.


class Loan(NamedTuple):
    """A running ticket, and a waiting one that may run on its slot."""

    lender: Ticket
    borrower: Ticket


class Lending:
    """The loans at one gate: who could lend, who could borrow, and who runs on whose slot."""

    def __init__(self) -> None:
        self._lenders: dict[str, _TicketSet] = {}  # By task: its running tickets whose slot is not lent.
        self._borrowers: dict[str, list[_TicketSet]] = {}  # By task and priority: its descendants' waiting tickets.
        self._matched_tasks: dict[str, None] = {}  # The tasks that have both.
        self._stand_ins: dict[str, Ticket] = {}
        self._lender_of: dict[Ticket, Ticket] = {}
        self._borrower_of: dict[Ticket, Ticket] = {}

    @property
    def loans(self) -> int:
        return len(self._lender_of)

    @property
    def loans_from_other_nodes(self) -> int:
        return sum([stand_in in self._borrower_of for stand_in in self._stand_ins.values()])

    def is_borrower(self, ticket: Ticket) -> bool:
        return ticket in self._lender_of

    def note_waiting(self, ticket: Ticket) -> None:
        for ancestor in _tasks_to_borrow_from(ticket):
            if ancestor not in self._borrowers:
                self._borrowers[ancestor] = [{} for _ in PRIORITIES]
            self._borrowers[ancestor][ticket.priority][ticket] = None
            if ancestor in self._lenders:
                self._matched_tasks[ancestor] = None

    def note_no_longer_waiting(self, ticket: Ticket) -> None:
        for ancestor in _tasks_to_borrow_from(ticket):
            by_priority = self._borrowers[ancestor]
            del by_priority[ticket.priority][ticket]
            if not any(by_priority):
                del self._borrowers[ancestor]
                self._matched_tasks.pop(ancestor, None)

    def best_loan(self) -> Loan | None:
        """The loan to the most important ticket that can borrow, if any can."""
        for priority in PRIORITIES:
            for task in self._matched_tasks:
                for borrower in self._borrowers[task][priority]:
                    if borrower.state is WAITING:
                        return Loan(next(iter(self._lenders[task])), borrower)
        return None

    def can_lend(self, lender: Ticket) -> bool:
        return lender in self._lenders.get(lender.lineage[-1], ())

    def note_grant(self, ticket: Ticket, lender: Ticket | None) -> None:
        if lender:
            self._remove_lender(lender)
            self._link(lender, ticket)
        self._add_lender(ticket)

    def note_end(self, ticket: Ticket) -> bool:
        """Take a running ticket out of its chain. Returns whether its slot is free now."""
        self._remove_lender(ticket)
        lender = self._lender_of.pop(ticket, None)
        borrower = self._borrower_of.pop(ticket, None)
        if lender and borrower:
            self._link(lender, borrower)
        elif lender:
            del self._borrower_of[lender]
            self._add_lender(lender)
        elif borrower:
            del self._lender_of[borrower]
        return lender is None and borrower is None

    def own_lenders(self) -> tuple[str, ...]:
        """The tasks that hold a slot on this node, for the other nodes to know."""
        tickets = chain(self._borrower_of, *self._lenders.values())
        tasks = (ticket.lineage[-1] for ticket in tickets if ticket.state is RUNNING)
        return tuple(islice(dict.fromkeys(tasks), LENDERS_TOLD_MAX))

    def set_other_nodes_lenders(self, tasks: set[str]) -> int:
        """Returns the number of borrowers whose lender has ended there, and which now hold a slot of this node's."""
        slots_inherited = 0
        for task in sorted(self._stand_ins.keys() - tasks):
            if not self.note_end(self._stand_ins.pop(task)):
                slots_inherited += 1
        for task in sorted(tasks - self._stand_ins.keys()):
            self._stand_ins[task] = Ticket(Priority.STANDARD, NOTHING, lineage=(task,))
            self._add_lender(self._stand_ins[task])
        return slots_inherited

    def _link(self, lender: Ticket, borrower: Ticket) -> None:
        self._lender_of[borrower] = lender
        self._borrower_of[lender] = borrower

    def _add_lender(self, ticket: Ticket) -> None:
        task = ticket.lineage[-1]
        self._lenders.setdefault(task, {})[ticket] = None
        if task in self._borrowers:
            self._matched_tasks[task] = None

    def _remove_lender(self, ticket: Ticket) -> None:
        task = ticket.lineage[-1]
        if task not in self._lenders:
            return
        self._lenders[task].pop(ticket, None)
        if not self._lenders[task]:
            del self._lenders[task]
            self._matched_tasks.pop(task, None)


def _tasks_to_borrow_from(ticket: Ticket) -> tuple[str, ...]:
    """A batch never borrows. It would take its other slots ahead of more important tickets."""
    return ticket.lineage[:-1] if ticket.cost.slots <= 1 else ()
