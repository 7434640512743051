"""What the planner is told about a call and about models, and the plan that it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from msgspec import Struct

from swarmgate.core.conversations import Turn
from swarmgate.core.cost import NOTHING, Accounting, Cost
from swarmgate.core.difficulty import Difficulty
from swarmgate.core.estimate import Estimate
from swarmgate.core.forecasts import InputForecast, TokenEstimator, TurnForecast
from swarmgate.core.gate.snapshot import GateSnapshot
from swarmgate.core.knobs import Abilities, Knobs, Needs
from swarmgate.core.limits.limit import Limit
from swarmgate.core.prices import Price, Units
from swarmgate.core.priority import Priority
from swarmgate.core.steps.step import Stance, Step, StepTaken


class ServedAt(NamedTuple):
    """An API that serves a model, and the model's name there."""

    api: str
    model: str


def any_place(place: ServedAt) -> bool:
    return True


@dataclass(frozen=True, slots=True)
class ModelProfile:
    """What is known of one model on one account. Other models are named as provider/model."""

    provider: str
    model: str
    name: str  # As provider/model.
    accounting: Accounting
    abilities: Abilities
    price: Price | None
    steps: tuple[list[Step], ...]  # By priority.
    fallbacks: list[str]
    places: tuple[ServedAt, ...]
    tokens: TokenEstimator
    turns: TurnForecast
    max_loss: float | None = None
    control_share: float | None = None  # None if its config has no `quality`.
    may_reroute: bool = field(init=False)  # It has steps or fallbacks.

    def __post_init__(self) -> None:
        object.__setattr__(self, "may_reroute", bool(self.fallbacks) or any(self.steps))


@dataclass(frozen=True, slots=True)
class ModelState:
    """A model at one moment, by the gates of the deployment at which a call would wait least.

    There are two where a self-hosted server's slots are shared by several keys.
    """

    profile: ModelProfile
    gates: tuple[GateSnapshot, ...]
    is_down: bool = False

    @property
    def limits(self) -> list[Limit]:
        return [limit for gate in self.gates for limit in gate.limits]

    @property
    def accounting(self) -> Accounting:
        return self.profile.accounting

    def expected_wait_seconds(self, priority: Priority, joining: Cost = NOTHING) -> float:
        return max(gate.expected_wait_seconds(priority, joining) for gate in self.gates)


# From a provider/model to its state, or to None if there is no such provider. A dict's `get` will do.
ModelLookup = Callable[[str], ModelState | None]


class Request(Protocol):
    """What planning needs of a parsed request. `ModelRequest` in dialects/wire.py describes each member."""

    knobs: Knobs
    needs: Needs
    stream: bool
    generates: bool
    resumes: bool
    units: Units
    fixed_knobs: tuple[str, ...]

    @property
    def names_stored_files(self) -> bool: ...


def any_model(name: str) -> bool:
    return True


class CallFacts(Struct):
    """All that the planner knows of a call."""

    request: Request
    priority: Priority
    forecast: InputForecast
    started_at: float  # Seconds since the epoch.
    last_turn: Turn | None = None
    pinned: bool = False
    suits: Callable[[ServedAt], bool] = any_place  # False where the call uses something that the place lacks.
    needs_price: bool = False  # A budget in dollars covers it.
    caches_for_an_hour: bool = False  # It asks to, which costs more. This is known only where a price is needed.
    avoids_flex: bool = False  # Flex has lately had no room, and a refused attempt would take a turn from others.
    cap_floor: int = 0  # Caps below this have truncated this agent's answers lately.
    refused_steps: frozenset[Step] = frozenset()  # These have lately made calls like this one invalid.
    difficulty: Difficulty = "normal"
    stances: Sequence[Stance] = ()  # One for each step that it may take. With none, all apply as configured.
    may_use: Callable[[str], bool] = any_model  # False for a provider/model that its key or its team does not list.


class Plan(Struct, frozen=True, eq=False):
    """Where a call goes, and with which knobs."""

    model: ModelProfile
    knobs: Knobs
    step: StepTaken
    estimate: Estimate

    @property
    def weight(self) -> float:
        return self.estimate.cost.weight

    @property
    def relies_on_cache(self) -> bool:
        """Whether its cost leaves out tokens that the provider is expected to read from its prompt cache."""
        return bool(self.estimate.usage.cached) and self.model.accounting.cache_reads_free
