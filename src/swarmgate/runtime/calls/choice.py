"""The part of an attempt that differs between the kinds of call: where it is willing to go."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

from msgspec import Struct

from swarmgate.core.estimate import Estimate
from swarmgate.core.refusal import Refusal
from swarmgate.runtime.live_gate import LiveGate

REVIEW_SECONDS = 0.1  # How often a choice that depends on load is reviewed while its call waits.


class Destination(Struct, frozen=True, eq=False):
    """A model, tool or agent that an attempt would accept, and what the attempt would take there."""

    name: str
    gates: tuple[LiveGate, ...]  # It passes all of them, in order. The first keeps the service's health.
    estimate: Estimate
    future_calls: float = 0.0
    lends_slots: bool = False  # Whether tickets here lend and borrow slots within their tasks.
    goes_first: bool = False  # It takes the front of its priority.
    path: str = ""  # Which of the service's operations it asks for: a tool's path or method, or a model's tier.
    has_alternative: bool = False  # If the service is down, the call goes to another.


class GateChoice(ABC):
    """Tells an attempt where to wait. The attempt waits at all of those places, and the first grant wins."""

    @abstractmethod
    async def destinations(self, waiting_at: Collection[Destination]) -> Sequence[Destination]:
        """Where to wait from now on, the best first. Raises Refusal.

        The attempt keeps its place at a destination for as long as the very same object is returned. If there is
        none, it leaves all its places and asks again.
        """

    def seconds_until_review(self) -> float:
        """When `destinations` should be asked again, if the attempt still waits then."""
        return math.inf

    def still_accepts(self, destination: Destination) -> bool:
        """Asked at the grant, since the destination may have gone away after the last review."""
        return True

    def passes_by(self, destination: Destination, refusal: Refusal) -> bool:
        """The call has been refused there. Returns whether it has somewhere else to go, where it does not wait yet."""
        return False


class OnlyDestination(GateChoice):
    """The choice of a call that has none."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination

    async def destinations(self, waiting_at: Collection[Destination]) -> Sequence[Destination]:
        return (self._destination,)
