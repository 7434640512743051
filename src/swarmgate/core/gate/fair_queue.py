"""Fair shares of tokens: between teams by their weights, then between a team's keys, then between a key's agents.

A caller can invent agents, conversations and tasks, but not keys or teams. Invented names only divide its key's share.
"""

import math
from collections import Counter
from itertools import islice
from typing import NamedTuple

from swarmgate.core.cost import Cost
from swarmgate.core.gate.key_queue import FlowEnds, KeyQueue
from swarmgate.core.gate.shared_levels import NODE_TURN_SECONDS
from swarmgate.core.gate.sync import Waiter
from swarmgate.core.gate.ticket import RUNNING, Payer, Ticket
from swarmgate.core.gate.turns import Party, Turns

IDLE_KEYS_MAX = 256  # Beyond these, keys that have nothing waiting are forgotten, with what they had used.
OVERRUN_TOKENS_MAX = 1_000_000  # One absurd report of usage must not send its flow to the back for good.
_WAITERS_TOLD_MAX = 16

_Team = Party[Turns[KeyQueue]]


class _Member(NamedTuple):
    """A key, and the team in which it takes turns."""

    team: _Team
    key: Party[KeyQueue]

    @property
    def payer(self) -> Payer:
        return Payer(self.team.name, self.key.name, self.team.weight)


class FairQueue:
    """Waiting tickets that are all equally important."""

    def __init__(self) -> None:
        self._turns: Turns[Turns[KeyQueue]] = Turns()
        self._teams: dict[str, _Team] = {}
        self._members: dict[tuple[str, str], _Member] = {}  # By team and key, the least lately seen first.
        self._waiting: dict[_Member, float] = {}  # Since when each has gone unserved, the longest first.
        self._elsewhere: dict[_Member, float] = {}  # The same, on other nodes.
        self._flow_ends = FlowEnds()

    # Tickets

    def add(self, ticket: Ticket) -> None:
        team, key = member = self._arrive(ticket.flow.payer)
        key.inside.add(ticket)
        team.waiting += 1
        key.waiting += 1
        self._waiting.setdefault(member, ticket.submitted_at)
        self._add_ready(member, 1, 0.0)

    def request(self, ticket: Ticket) -> None:
        """While it is with the store it counts as served, so that one batch is shared out too."""
        ticket.is_requested = True
        self._add_ready(self._member_of(ticket), -1, ticket.share_of(ticket.cost))

    def put_back(self, ticket: Ticket) -> None:
        member = self._member_of(ticket)
        member.key.inside.put_back(ticket)
        if ticket.is_requested:
            ticket.is_requested = False
            self._add_ready(member, 1, -ticket.share_of(ticket.cost))

    def note_grant(self, ticket: Ticket) -> None:
        """Call this before the granted ticket is removed."""
        member = self._member_of(ticket)
        member.key.inside.note_grant(ticket)
        del self._waiting[member]
        self._waiting[member] = ticket.granted_at

    def remove(self, ticket: Ticket, *, is_served: bool) -> None:
        team, key = member = self._member_of(ticket)
        weight = ticket.share_of(ticket.cost)
        key.inside.remove(ticket)
        team.waiting -= 1
        key.waiting -= 1
        if not key.waiting:
            del self._waiting[member]
        if ticket.is_requested:
            self._add_ready(member, 0, -weight)
        else:
            self._add_ready(member, -1, 0.0)
        if is_served:
            self._charge(member, weight)
        else:
            self._flow_ends.correct(ticket.flow, -ticket.cost.weight)
        if ticket.state is RUNNING:
            team.unsettled += weight
            key.unsettled += weight

    def settle(self, ticket: Ticket, used: Cost) -> float:
        """Returns by how much its key's share was overrun. That is negative if it used less than its estimate."""
        self._flow_ends.correct(ticket.flow, min(used.tokens - ticket.cost.tokens, OVERRUN_TOKENS_MAX))
        payer = ticket.flow.payer
        estimate = ticket.share_of(ticket.cost)
        overrun = min(ticket.share_of(used) - estimate, OVERRUN_TOKENS_MAX)
        for party in self._members.get((payer.team, payer.key), ()):
            party.note_settled(estimate, overrun)
        if overrun:
            self._correct(payer, overrun)
        return overrun

    # Reading

    def first(self) -> Ticket | None:
        """The next ticket to be served, of those that are not with the store."""
        team = self._turns.first()
        key = team and team.inside.first()
        return key.inside.first() if key else None

    def last(self) -> Ticket | None:
        """The last counted ticket of the key that has most, in the team that has most for its weight."""
        counted: Counter[_Team] = Counter()
        for team, key in self._waiting:
            counted[team] += key.inside.counted
        fullest = max(counted, key=lambda team: counted[team] / team.weight, default=None)
        queues = [key.inside for team, key in self._waiting if team is fullest]
        return max(queues, key=lambda queue: queue.counted).last() if queues else None

    def tickets(self) -> list[Ticket]:
        """All of its tickets, in no order."""
        return [ticket for _, key in self._waiting for ticket in key.inside.tickets()]

    # Other nodes

    def waiters(self, now: float) -> list[Waiter]:
        """The key that is in turn, and those that have gone unserved for longest."""
        first = self.first()
        if first is None:
            return []
        members = [self._member_of(first)]
        for member, unserved_since in islice(self._waiting.items(), _WAITERS_TOLD_MAX):
            if now - unserved_since > NODE_TURN_SECONDS and member != members[0]:
                members.append(member)
        return [Waiter(member.payer, now - self._waiting[member]) for member in members]

    def is_ahead_of_other_nodes(self, ticket: Ticket) -> bool:
        """Whether a ticket that waits on another node should go before this one."""
        if not self._elsewhere:
            return False
        member = self._member_of(ticket)
        # A key's calls on one node would starve if another node always took the key's turn a moment sooner.
        if self._elsewhere.get(member, math.inf) + NODE_TURN_SECONDS < self._waiting[member]:
            return True
        team, key = member
        return self._turns.is_ahead_of_other_nodes(team) or team.inside.is_ahead_of_other_nodes(key)

    def note_served_elsewhere(self, payer: Payer, tokens: float) -> None:
        """`tokens` is negative if the key's calls have used less than they were estimated at."""
        if tokens > 0:
            self._charge(self._arrive(payer), tokens)
        else:
            self._correct(payer, tokens)

    def set_waiters_elsewhere(self, waiters: list[Waiter], now: float) -> None:
        if not waiters and not self._elsewhere:
            return
        elsewhere: dict[_Member, float] = {}
        for waiter in waiters:
            member = self._arrive(waiter.payer)
            elsewhere[member] = min(now - waiter.unserved_seconds, elsewhere.get(member, math.inf))
            self._elsewhere.setdefault(member, now)  # It must not be forgotten to make room for the next.
        for team, _ in self._elsewhere:
            team.inside.elsewhere = []
        self._elsewhere = elsewhere
        self._turns.elsewhere = list(dict.fromkeys(team for team, _ in elsewhere))
        for team, key in elsewhere:
            team.inside.elsewhere.append(key)

    def _arrive(self, payer: Payer) -> _Member:
        name = payer.team, payer.key
        member = self._members.pop(name, None) or self._new_member(payer)
        self._members[name] = member
        team, key = member
        team.weight = payer.weight  # A reload may have changed it.
        self._turns.catch_up(team)
        team.inside.catch_up(key)
        return member

    def _new_member(self, payer: Payer) -> _Member:
        if len(self._members) >= 2 * (len(self._waiting) + len(self._elsewhere) + IDLE_KEYS_MAX):
            self._forget_idle_keys()
        if payer.team not in self._teams:
            self._teams[payer.team] = Party(payer.team, Turns())
        return _Member(self._teams[payer.team], Party(payer.key, KeyQueue(self._flow_ends)))

    def _forget_idle_keys(self) -> None:
        for name, member in list(self._members.items())[:-IDLE_KEYS_MAX]:
            if not member.key.waiting and member not in self._elsewhere:
                del self._members[name]
        self._teams = {team: member.team for (team, _), member in self._members.items()}

    def _member_of(self, ticket: Ticket) -> _Member:
        payer = ticket.flow.payer
        return self._members[payer.team, payer.key]

    def _add_ready(self, member: _Member, tickets: int, requested: float) -> None:
        team, key = member
        # Starting again from nothing keeps rounding errors from adding up.
        team.requested = team.requested + requested if team.waiting else 0.0
        key.requested = key.requested + requested if key.waiting else 0.0
        self._turns.add_ready(team, tickets)
        team.inside.add_ready(key, tickets)

    def _charge(self, member: _Member, tokens: float) -> None:
        self._turns.charge(member.team, tokens)
        member.team.inside.charge(member.key, tokens)

    def _correct(self, payer: Payer, tokens: float) -> None:
        if member := self._members.get((payer.team, payer.key)):
            self._turns.correct(member.team, tokens)
            member.team.inside.correct(member.key, tokens)
