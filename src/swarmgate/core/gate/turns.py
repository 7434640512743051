"""Turns between parties that share by weight: the teams of a lane, or the keys of a team.

The party that has used least for its weight goes next. A party that begins to wait is brought up to the others first,
so it saves up nothing while it is idle.
"""

import heapq
from dataclasses import dataclass
from itertools import count
from typing import Generic, TypeVar

T = TypeVar("T")

# A party with few calls at once has none waiting now and then. It keeps its claim for this many of another's calls.
_CALLS_OWED_MAX = 2
_LARGE_CHARGE_FADING = 0.8  # With each call.


@dataclass(slots=True, eq=False)
class Party(Generic[T]):
    """A team or a key. `inside` decides which of its own tickets goes when its turn comes."""

    name: str
    inside: T
    weight: float = 1.0
    used: float | None = None  # Tokens divided by its weight, on all nodes. None until it first waits.
    large_charge: float = 0.0  # About the largest of its recent calls, in the same unit.
    unsettled: float = 0.0  # The estimates of its tickets that run on this node.
    refund_share: float = 1.0  # How much of an estimate it has lately got back.
    requested: float = 0.0  # The tokens of its tickets that are with the store.
    waiting: int = 0  # On this node, with those tickets.
    ready: int = 0  # Without them.
    arrival: int = 0  # It breaks ties.
    entry: int = 0  # The number of its entry in the heap. Any other entry is out of date.

    @property
    def place(self) -> float:
        """A lower one goes first."""
        return (self.used or 0.0) + self.requested / self.weight

    @property
    def likely_used(self) -> float:
        """What `used` will be once its running tickets are settled. A newcomer must not inherit their estimates."""
        return (self.used or 0.0) - self.unsettled * self.refund_share / self.weight

    def note_settled(self, estimate: float, overrun: float) -> None:
        self.unsettled = max(0.0, self.unsettled - estimate)
        self.refund_share += (min(1.0, max(0.0, -overrun / estimate)) - self.refund_share) / 2


class Turns(Generic[T]):
    """Orders the parties that have a ticket ready, and knows of those that wait on other nodes."""

    __slots__ = ("_heap", "_latest_start", "_numbers", "_ready_parties", "elsewhere")

    def __init__(self) -> None:
        self.elsewhere: list[Party[T]] = []
        self._heap: list[tuple[float, int, int, Party[T]]] = []
        self._ready_parties = 0
        self._latest_start = 0.0  # The most that a party had used when it was charged.
        self._numbers = count(1)

    def first(self) -> Party[T] | None:
        heap = self._heap
        while heap and heap[0][2] != heap[0][3].entry:
            heapq.heappop(heap)
        return heap[0][3] if heap else None

    def is_ahead_of_other_nodes(self, party: Party[T]) -> bool:
        """Whether a party that waits on another node has used less."""
        return any(other.place < party.place for other in self.elsewhere)

    def catch_up(self, party: Party[T]) -> None:
        """Call this when a party shows that it has work, here or on another node."""
        if party.waiting or party in self.elsewhere:
            return
        party.arrival = next(self._numbers)
        in_turn = self.first()
        for other in self.elsewhere:
            if in_turn is None or other.place < in_turn.place:
                in_turn = other
        if in_turn is None:
            party.used = max(party.used or 0.0, self._latest_start)
        elif party.used is None:
            party.used = in_turn.likely_used
        else:
            party.used = max(party.used, in_turn.likely_used - _CALLS_OWED_MAX * in_turn.large_charge)

    def charge(self, party: Party[T], tokens: float) -> None:
        """For a call that was served."""
        self._latest_start = max(self._latest_start, party.likely_used)
        party.large_charge = max(tokens / party.weight, party.large_charge * _LARGE_CHARGE_FADING)
        party.arrival = next(self._numbers)
        self.correct(party, tokens)

    def correct(self, party: Party[T], tokens: float) -> None:
        """For a call that has used this much more than it was charged; or less, if it is negative."""
        party.used = (party.used or 0.0) + tokens / party.weight
        if party.ready:
            self._push(party)

    def add_ready(self, party: Party[T], tickets: int) -> None:
        """Call this after any change to `requested` too."""
        self._ready_parties -= party.ready > 0
        party.ready += tickets
        if party.ready:
            self._ready_parties += 1
            self._push(party)
        else:
            party.entry = 0

    def _push(self, party: Party[T]) -> None:
        party.entry = next(self._numbers)
        if len(self._heap) >= 2 * self._ready_parties + 8:
            self._heap = [each for each in self._heap if each[2] == each[3].entry]
            heapq.heapify(self._heap)
        heapq.heappush(self._heap, (party.place, party.arrival, party.entry, party))
