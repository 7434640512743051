"""All the deployments of one model, seen as a whole."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter
from statistics import fmean

from swarmgate.config.sites import Site
from swarmgate.core import tuning
from swarmgate.core.cost import Accounting
from swarmgate.core.prices import Price
from swarmgate.core.priority import Priority
from swarmgate.core.record import Kind
from swarmgate.core.steps.inputs import ServedAt
from swarmgate.runtime.live_gate import LiveGate
from swarmgate.runtime.tariffs import Tariff

# Reading every gate for every call would make a call's cost grow with the size of its pool.
_SURVEY_SECONDS = 0.1
_PRESSURE_ERROR_MAX = 0.05
_is_retired = attrgetter("is_retired")


@dataclass(slots=True, eq=False)
class Deployment:
    """One place that serves a model, with limits, health and a price of its own."""

    name: str  # As provider/model, and then @ and its site's mark if the provider has several.
    site: Site
    model: str  # As its site knows it.
    order: tuple[int, ...]
    # A call passes these in order. The first is its account's. `calls/place.py` says when there is a second.
    gates: tuple[LiveGate, ...]
    accounting: Accounting
    tariff: Tariff
    place: ServedAt
    context_window: int | None
    gate: LiveGate = field(init=False)  # The first of `gates`.

    def __post_init__(self) -> None:
        self.gate = self.gates[0]

    @property
    def price(self) -> Price | None:
        return self.tariff.price

    def pressure(self) -> float:
        return max([gate.pressure() for gate in self.gates])

    def expected_wait_seconds(self, priority: Priority) -> float:
        return max([gate.snapshot().expected_wait_seconds(priority) for gate in self.gates])


class Pool:
    """A model is only as busy as the calmest of its deployments that take calls. Most pools have just one."""

    kind: Kind = "model"

    def __init__(self, name: str, deployments: list[Deployment], now: Callable[[], float]) -> None:
        self.name = name
        self.deployments = deployments
        self.gates = [gate for deployment in deployments for gate in deployment.gates]
        self.has_several = len(deployments) > 1
        self.is_plain = not self.has_several and deployments[0].name == name  # The model is its own only deployment.
        self.first_order = min(deployment.order for deployment in deployments)
        self.least_context_window = min(each.context_window or math.inf for each in deployments)
        self._now = now
        self._by_site: dict[str, list[Deployment]] = defaultdict(list)
        for deployment in deployments:
            self._by_site[deployment.site.name].append(deployment)
        # As of the latest survey.
        self._surveyed_at = -math.inf
        self._calmest_first = deployments
        self._least_pressure = 0.0
        self._room: dict[Deployment, float] = {}

    @property
    def has_retired_gate(self) -> bool:
        return any(map(_is_retired, self.gates))

    def at(self, site: Site) -> list[Deployment]:
        """Those at the site, or else at the same account under another name."""
        return self._by_site.get(site.name) or [each for each in self.deployments if each.site.is_same_account(site)]

    def in_service(self) -> list[Deployment]:
        """Those that are not down, silent or paused; or else the best that there is."""
        up = [each for each in self.deployments if not (each.gate.is_down or each.gate.is_silent())]
        return [each for each in up if not each.gate.seconds_paused] or up or self.deployments

    def calmest_first(self) -> list[Deployment]:
        """Those in service, as they were a moment ago."""
        if self.has_several:
            self.refresh()
        return self._calmest_first

    @property
    def is_all_in_service(self) -> bool:
        return len(self.calmest_first()) == len(self.deployments) and self._calmest_first[0].gate.state() == "up"

    def soonest(self, priority: Priority) -> Deployment:
        """The one in service at which a call would wait least."""
        if not self.has_several:
            return self.deployments[0]
        waits = {}
        for each in self.calmest_first():
            waits[each] = math.inf if each.gate.is_down else each.expected_wait_seconds(priority)
            if not waits[each]:
                break
        return min(waits, key=waits.__getitem__)

    def refresh(self) -> None:
        """Ask the store what the other nodes are doing, for the sake of later readings."""
        if not self.has_several:
            for gate in self.gates:
                gate.refresh()
        elif self._now() - self._surveyed_at > _SURVEY_SECONDS:
            self._survey()

    def pressure(self) -> float:
        if not self.has_several:
            return self.deployments[0].pressure()
        pressure = self.calmest_first()[0].pressure()
        if pressure <= self._least_pressure + _PRESSURE_ERROR_MAX:
            return pressure
        self._survey()  # Another may be the calmest by now.
        return self._least_pressure

    def crowding(self, deployment: Deployment) -> float:
        """A new conversation has most room to grow where this is least. Call `refresh` first.

        Recent calls stand for the conversations that are between two turns. Open calls pile up where answers are
        slow. Both grow in step with a deployment's traffic, so their geometric mean is set against its room.
        """
        gate = deployment.gate
        return math.sqrt((1 + gate.open_calls()) * (1 + gate.recent_calls())) / self._room[deployment]

    def _survey(self) -> None:
        self._surveyed_at = self._now()
        for gate in self.gates:
            gate.refresh()
        pressures = {each: each.pressure() for each in self.deployments}
        self._calmest_first = sorted(self.in_service(), key=pressures.__getitem__)
        self._least_pressure = pressures[self._calmest_first[0]]
        self._room = {
            each: size * (1 - tuning.ROOM_LOST_TO_PRESSURE * pressures[each])
            for each, size in _relative_sizes(self.deployments).items()
        }


def _relative_sizes(deployments: list[Deployment]) -> dict[Deployment, float]:
    """Each one's tightest limit beside the mean of its kind. One whose limits are not known counts as average."""
    figures: dict[str, dict[Deployment, float]] = defaultdict(dict)
    for deployment in deployments:
        for limit in deployment.gate.limits:
            # Slots that are learned from latency grow with use, so a deployment that was given less would get less yet.
            if not limit.is_from_latency:
                figures[limit.name][deployment] = limit.figure
    shares: dict[Deployment, list[float]] = {each: [] for each in deployments}
    for of_one_kind in figures.values():
        mean = fmean(of_one_kind.values())
        for deployment, figure in of_one_kind.items():
            shares[deployment].append(figure / mean)
    return {deployment: min(its_shares, default=1.0) for deployment, its_shares in shares.items()}
