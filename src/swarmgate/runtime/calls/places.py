"""Where an attempt waits: at one place, or at several of which the first to grant wins."""

from collections.abc import Sequence

from swarmgate.core.refusal import Reason, Refusal
from swarmgate.runtime.calls.call import Call
from swarmgate.runtime.calls.choice import REVIEW_SECONDS, Destination, GateChoice
from swarmgate.runtime.calls.place import Place
from swarmgate.runtime.calls.waiting import sleep_on, spaced_out

_REVIEW_SECONDS_MIN = 0.001
_OF_THE_CALL_ITSELF = (Reason.QUEUE_FULL, Reason.PRUNED)  # No other place would take a call that is refused for these.


class Places:
    """Keeps an attempt's places in step with its choice. One of them counts as load, and the others are spares."""

    __slots__ = ("_call", "_places")

    def __init__(self, call: Call) -> None:
        self._call = call
        self._places: dict[Destination, Place] = {}  # From the grant on, only where it goes.

    async def wait_for_grant(self, choice: GateChoice) -> Place:
        """Raises Refusal."""
        granted = None
        while granted is None:
            destinations = await choice.destinations(self._places.keys())
            if self._places:  # A grant may have come while the choice was being made.
                granted = self._first_granted(choice, destinations)
            granted = granted or self._wait_at(destinations, choice) or await self._sleep_until_review(choice)
        if len(self._places) > 1:
            for destination in list(self._places):
                if destination is not granted.destination:
                    self._places.pop(destination).close(went_elsewhere=True)
        return granted

    def give_up(self, except_for: Sequence[Destination] = ()) -> None:
        for destination in list(self._places):
            if destination not in except_for:
                self._places.pop(destination).close()

    async def _sleep_until_review(self, choice: GateChoice) -> Place | None:
        """Returns early with a place that is granted, and also when a place is lost or the config changes."""
        call = self._call
        config = call.scheduler.config
        places = list(self._places.values())
        choice_review_at = call.now() + spaced_out(call, choice.seconds_until_review())
        while places and (seconds := choice_review_at - call.now()) >= _REVIEW_SECONDS_MIN:
            if any(place.has_reached_shared_gate for place in places):
                seconds = min(seconds, REVIEW_SECONDS)  # It has to notice when it is in the way.
            await sleep_on(call, [place.latest_ticket for place in places], seconds)
            if granted := self._first_granted(choice, list(self._places)):
                return granted
            if any(place.is_in_the_way for place in self._places.values()):
                self.give_up()
            if len(self._places) < len(places) or call.scheduler.config is not config:
                break
        return None

    def _wait_at(self, destinations: Sequence[Destination], choice: GateChoice) -> Place | None:
        """Leave the places that are no longer wanted, and take the new ones, up to the first that is granted."""
        places = self._places
        if places:
            self.give_up(except_for=destinations)
        if places and not self._is_counted():
            places.pop(next(iter(places))).close()  # Its next ticket has the same position, and is counted.
        last_refusal = None
        for destination in destinations:
            if destination in places:
                continue
            place = Place(self._call, destination, is_spare=bool(places) and self._is_counted())
            places[destination] = place
            try:
                if place.enter():
                    return place
            except Refusal as refusal:
                last_refusal = None if self._drop(place, refusal, choice) else refusal
        if last_refusal and not places:
            raise last_refusal
        return None

    def _first_granted(self, choice: GateChoice, among: Sequence[Destination]) -> Place | None:
        """A place that is refused is dropped. Raises Refusal if there is no other."""
        for place in [place for destination, place in self._places.items() if destination in among]:
            try:
                if place.advance():
                    return place
            except Refusal as refusal:
                if not self._drop(place, refusal, choice) and not self._places:
                    raise
        return None

    def _drop(self, place: Place, refusal: Refusal, choice: GateChoice) -> bool:
        """Returns whether the choice has somewhere new to offer. Raises the refusal if it is not about the place."""
        self._places.pop(place.destination).close()
        if refusal.reason in _OF_THE_CALL_ITSELF:
            raise refusal
        return choice.passes_by(place.destination, refusal)

    def _is_counted(self) -> bool:
        return not all(place.is_spare for place in self._places.values())
