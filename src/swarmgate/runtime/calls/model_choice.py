"""A model call's choice of gate: the planner's plan, kept up to date while the call waits."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from swarmgate.core import tuning
from swarmgate.core.health.attempts import Origin
from swarmgate.core.steps.inputs import CallFacts, ModelState, Plan
from swarmgate.core.steps.planner import Planner
from swarmgate.core.steps.step import Load, Step
from swarmgate.runtime.calls.call import Call
from swarmgate.runtime.calls.choice import REVIEW_SECONDS, Destination, GateChoice
from swarmgate.runtime.catalog import Catalog, CatalogEntry

PAUSE_SECONDS_BEFORE_FALLBACK = 3.0
_UNREAD_LOAD = Load()


class ReachableModels(Struct, frozen=True):
    """The catalog as one caller sees it. Its own key is an account only at the provider that it named."""

    catalog: Catalog
    provider: str
    account: str

    def entry(self, name: str) -> CatalogEntry:
        provider, _, model = name.partition("/")
        return self.catalog.entry(provider, model, self.account if provider == self.provider else "")

    def state(self, name: str) -> ModelState | None:
        return self.entry(name).state() if self.catalog.has_provider(name.partition("/")[0]) else None


class ModelChoice(GateChoice):
    """The one destination of a model call. It changes with a step, a fallback, or the expiry of the prompt cache."""

    plan: Plan
    entry: CatalogEntry  # Of the plan's model.

    def __init__(
        self, call: Call, facts: CallFacts, asked: CatalogEntry, models: ReachableModels, future_calls: float
    ) -> None:
        self.planner = Planner(facts, asked.profile, models.state)
        self.fallbacks_taken = 0
        self.refused_step: Step | None = None  # Its model called the call invalid, which is now being sent as it came.
        self._call = call
        self._asked = asked
        self._models = models
        self._future_calls = future_calls
        self._path = f"service tier {facts.request.tier}" if facts.request.tier else ""
        self._fallback_plans_left: list[Plan] | None = None
        self._load_seen = self._load(is_waiting=False) if self.planner.steps else _UNREAD_LOAD
        self._adopt(self.planner.first_plan(self._load_seen))

    @property
    def has_fallback(self) -> bool:
        """A step's model can also fall back on the model that was asked for."""
        if self._fallback_plans_left is not None:
            return bool(self._fallback_plans_left)
        return self.lists_fallbacks or (self.entry is not self._asked and self.planner.may_fall_back)

    @property
    def lists_fallbacks(self) -> bool:
        return self.planner.may_fall_back and bool(self.plan.model.fallbacks or self._asked.profile.fallbacks)

    @property
    def why_not_stepped(self) -> str:
        if self.refused_step:
            return f"step {self.planner.steps.index(self.refused_step) + 1}, but it made this call invalid"
        if self.fallbacks_taken or not self.planner.steps:
            return ""
        return self.planner.why_not_stepped(self.plan, self._load_seen)

    @property
    def origin(self) -> Origin:
        return self._call.origin(self._destination.path)

    def fall_back(self, *, may_return: bool = False) -> bool:
        """Move on to the next fallback, if there is one. A model that is only busy comes again after them all."""
        if not self.planner.may_fall_back or self._call.scheduler.draining:
            return False
        if self._fallback_plans_left is None:
            self._fallback_plans_left = list(self.planner.fallback_plans(self.plan))
            if may_return:
                self._fallback_plans_left.append(self.plan)
        if not self._fallback_plans_left:
            self._adopt(self.plan)  # Its destination had counted on a fallback.
            return False
        self._adopt(self._fallback_plans_left.pop(0))
        self.fallbacks_taken += 1
        return True

    def undo_step(self) -> bool:
        """Go back to the call as it came, if a step has changed it."""
        plan = None if self.fallbacks_taken else self.planner.plan_as_it_came(self.plan)
        if plan is None or self.plan.step.number > len(self.planner.steps):
            return False
        self.refused_step = self.planner.steps[self.plan.step.number - 1]
        self._adopt(plan)
        return True

    async def destinations(self, waiting_at: Collection[Destination]) -> Sequence[Destination]:
        if waiting_at:
            self._review()
        # It joins the queue first, where it may be sent at once as a probe.
        has_had_its_chance = self._destination in waiting_at or self._call.wait_seconds_left < 2 * REVIEW_SECONDS
        while has_had_its_chance and self.has_fallback and self._pause_is_too_long():
            if not self.fall_back(may_return=True):
                break
        return (self._destination,)

    def seconds_until_review(self) -> float:
        if self._may_step() or self.has_fallback:
            return REVIEW_SECONDS
        seconds = self._cache_seconds_left()
        if not self._destination.goes_first:
            seconds -= tuning.CACHE_RESCUE_SECONDS
        return max(REVIEW_SECONDS, seconds)

    def _review(self) -> None:
        if self._may_step() and (better := self._better_plan()):
            self._adopt(better)
            return
        cache_seconds_left = self._cache_seconds_left()
        if cache_seconds_left <= 0:
            self._adopt(self.planner.without_cache(self.plan))
        elif cache_seconds_left <= tuning.CACHE_RESCUE_SECONDS and not self._destination.goes_first:
            # Fair order would let its cache expire, and the whole prompt would then be charged to everyone's quota.
            self._adopt(self.plan, goes_first=True)

    def _adopt(self, plan: Plan, *, goes_first: bool = False) -> None:
        self.plan = plan
        self.entry = self._asked if plan.model is self._asked.profile else self._models.entry(plan.model.name)
        self._destination = Destination(
            plan.model.name,
            self.entry.gates,
            plan.estimate,
            self._future_calls,
            goes_first=goes_first,
            path=self._path,
            has_alternative=self.has_fallback,
        )

    def _may_step(self) -> bool:
        if self.fallbacks_taken or self.refused_step:
            return False
        return self.plan.step.number < len(self.planner.steps) or self.entry is not self._asked

    def _better_plan(self) -> Plan | None:
        self._load_seen = self._load(is_waiting=True)
        return self.planner.better_plan(self.plan, self._load_seen, is_waiting=True)

    def _load(self, *, is_waiting: bool) -> Load:
        """At the model that was asked for. The call's own ticket is no part of the queue that it meets."""
        gates = [gate.snapshot() for gate in self._asked.gates]
        queue_length = sum([gate.queue_length for gate in gates])
        if is_waiting and self.entry.gate is self._asked.gate:
            queue_length -= 1
        return Load(
            self._call.pressure_it_would_meet(self._path), queue_length, max([gate.utilization for gate in gates])
        )

    def _cache_seconds_left(self) -> float:
        return self.planner.cache_expires_at(self.plan) - self._call.wall()

    def _pause_is_too_long(self) -> bool:
        """A pause that has lasted some time is likely to last as long again."""
        return self.entry.gate.seconds_paused > min(
            PAUSE_SECONDS_BEFORE_FALLBACK, max(0.0, self._call.wait_seconds_left)
        )
