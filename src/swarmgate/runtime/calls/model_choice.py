"""A model call's choice of model: the planner's plan, kept up to date while the call waits."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial

from msgspec import Struct

from swarmgate.core import tuning
from swarmgate.core.health.attempts import Origin
from swarmgate.core.model_lists import may_use, require_model
from swarmgate.core.prices import FLEX
from swarmgate.core.priority import Priority
from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.core.steps.inputs import CallFacts, ModelState, Plan
from swarmgate.core.steps.planner import Planner
from swarmgate.core.steps.step import Load, Step
from swarmgate.runtime.calls.call import Call
from swarmgate.runtime.calls.choice import REVIEW_SECONDS, Destination, GateChoice
from swarmgate.runtime.calls.deployment_choice import DeploymentChoice
from swarmgate.runtime.calls.model_load import load_met
from swarmgate.runtime.calls.model_stances import StepChooser
from swarmgate.runtime.catalog import Catalog, CatalogEntry

PAUSE_SECONDS_BEFORE_FALLBACK = 3.0
_UNREAD_LOAD = Load()
_NO_LOAD = Load(0.0, 0, 0.0)


class ReachableModels(Struct, frozen=True):
    """The catalog as one caller sees it. Its own key is an account only at the provider that it named."""

    catalog: Catalog
    provider: str
    account: str

    def entry(self, name: str) -> CatalogEntry:
        provider, _, model = name.partition("/")
        return self.catalog.entry(provider, model, self.account if provider == self.provider else "")

    def state(self, priority: Priority, name: str) -> ModelState | None:
        return self.entry(name).state(priority) if self.catalog.sites(name.partition("/")[0]) else None


class ModelChoice(GateChoice):
    """The model changes with a step or a fallback. Which of its deployments gets the call is up to `deployments`."""

    plan: Plan
    entry: CatalogEntry  # Of the plan's model.

    def __init__(
        self,
        call: Call,
        facts: CallFacts,
        asked: CatalogEntry,
        models: ReachableModels,
        deployments: DeploymentChoice,
        is_flex_resting: Callable[[], bool],
        chooser: StepChooser,
    ) -> None:
        """Raises BadCall if the caller's key may not use the model that it has asked for."""
        if call.caller.model_lists:
            require_model(call.caller, asked.profile.name)
            facts.may_use = partial(may_use, call.caller)
        self.planner = Planner(facts, asked.profile, partial(models.state, facts.priority))
        self.deployments = deployments
        self.fallbacks_taken = 0
        self.seconds_saved = 0.0  # By its step.
        self.refused_step: Step | None = None  # Its model called the call invalid, which is now being sent as it came.
        self._call = call
        self._asked = asked
        self._models = models
        self._is_flex_resting = is_flex_resting
        self._config = call.scheduler.config
        self._goes_first = False
        self._refused_flex_step = 0
        self._fallback_plans_left: list[Plan] | None = None
        self._load_seen = _UNREAD_LOAD
        self._step_of_control: int | None = None
        if steps := self.planner.steps:
            self._load_seen = self._load(is_waiting_there=False)
            facts.stances, self._step_of_control = chooser.stances(
                call.record, asked.profile, asked.gate.name, steps, self._load_seen
            )
        self._adopt_step(self.planner.first_plan(self._load_seen), is_waiting=False)

    @property
    def step_name(self) -> str:
        """A conversation that resumes may have a step that its priority's list no longer holds."""
        steps = self.planner.steps
        return steps[self.plan.step.number - 1].name if 0 < self.plan.step.number <= len(steps) else ""

    @property
    def follows_control(self) -> bool:
        """A conversation's cache, or a longer wait at the step's model, may have overruled the control."""
        if self._step_of_control == 0:
            return not self.step_name
        is_changed = self.plan.knobs is not self.planner.call.request.knobs
        return is_changed and self._step_of_control == self.plan.step.number

    @property
    def has_fallback(self) -> bool:
        """A step's model can also fall back on the model that was asked for."""
        if self._fallback_plans_left is not None:
            return bool(self._fallback_plans_left)
        return self.lists_fallbacks or (self._is_at_another_model and self.planner.may_fall_back)

    @property
    def lists_fallbacks(self) -> bool:
        if not self.planner.may_fall_back:
            return False
        return any(map(self.planner.call.may_use, self.plan.model.fallbacks + self._asked.profile.fallbacks))

    @property
    def tries_flex(self) -> bool:
        """By a step, and not because the caller asked for it."""
        return self.plan.knobs.service_tier == FLEX != self.planner.call.request.knobs.service_tier

    @property
    def why_not_stepped(self) -> str:
        if self.refused_step:
            return f"step {self.planner.steps.index(self.refused_step) + 1}, but it made this call invalid"
        if self._refused_flex_step:
            return f"step {self._refused_flex_step}, but flex had no room"
        if self.fallbacks_taken or not self.planner.steps:
            return ""
        return self.planner.why_not_stepped(self.plan, self._load_seen)

    @property
    def origin(self) -> Origin:
        return self._call.origin(self.deployments.path)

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
        self.deployments.forget_failures()
        self._adopt(self._fallback_plans_left.pop(0))
        self.fallbacks_taken += 1
        return True

    def undo_step(self) -> bool:
        """Go back to the call as it came, if a step has changed it."""
        plan = self.planner.plan_as_it_came(self.plan)
        if plan is None or self.plan.step.number > len(self.planner.steps):
            return False
        self.refused_step = self.planner.steps[self.plan.step.number - 1]
        self._adopt(plan)
        return True

    def leave_flex(self) -> None:
        """The flex tier has refused the call, or would."""
        self._refused_flex_step = self.plan.step.number
        self.planner.call.avoids_flex = True
        as_it_came = None if self.fallbacks_taken else self.planner.plan_as_it_came(self.plan)
        self._adopt(as_it_came or self.planner.without_flex(self.plan))

    def leave_rejecting_fallback(self) -> bool:
        """It may take the call without its step, and otherwise the next one may. Returns False if neither is left."""
        plan = self.planner.without_step(self.plan)
        if plan is None:
            return self.fall_back()
        self._adopt(plan)
        return True

    async def destinations(self, waiting_at: Collection[Destination]) -> Sequence[Destination]:
        if self._config is not self._call.scheduler.config or self.entry.pool.has_retired_gate:
            self._renew_entries()
        if waiting_at:
            self._review()
        # It joins the queue first, where it may be sent at once as a probe.
        if self.has_fallback and (
            self.deployments.is_among(waiting_at) or self._call.wait_seconds_left < 2 * REVIEW_SECONDS
        ):
            self._leave_long_pauses()
        return await self.deployments.destinations(waiting_at)

    def seconds_until_review(self) -> float:
        if len(self.deployments.able) > 1:
            return self.deployments.seconds_until_review()
        if self._may_step() or self.has_fallback:
            return REVIEW_SECONDS
        seconds = self._cache_seconds_left()
        if not self._goes_first:
            seconds -= tuning.CACHE_RESCUE_SECONDS
        return max(REVIEW_SECONDS, seconds)

    def still_accepts(self, destination: Destination) -> bool:
        """While it waited, flex may have refused others. A reload may have taken the deployment, or changed its key."""
        if self.tries_flex and self._is_flex_resting():
            self.leave_flex()
            return False
        return self._config is self._call.scheduler.config

    def passes_by(self, destination: Destination, refusal: Refusal) -> bool:
        return self.deployments.passes_by(destination, refusal)

    @property
    def _is_at_another_model(self) -> bool:
        return self.plan.model.name != self._asked.profile.name

    def _renew_entries(self) -> None:
        self._config = self._call.scheduler.config
        with suppress(BadCall):  # Its whole provider is gone. It was accepted before that, so it is still sent.
            self._asked = self._models.entry(self._asked.profile.name)
            self._call.asked = self._asked.pool
            self._adopt(self.plan, goes_first=self._goes_first)

    def _review(self) -> None:
        if self._may_step() and (better := self._better_plan()):
            self._adopt_step(better, is_waiting=not self._is_at_another_model)
            return
        cache_seconds_left = self._cache_seconds_left()
        if cache_seconds_left <= 0:
            self._adopt(self.planner.without_cache(self.plan))
        elif cache_seconds_left <= tuning.CACHE_RESCUE_SECONDS and not self._goes_first:
            # Fair order would let its cache expire, and the whole prompt would then be charged to everyone's quota.
            self._adopt(self.plan, goes_first=True)

    def _leave_long_pauses(self) -> None:
        while self.has_fallback and self._pause_is_too_long():
            if not self.fall_back(may_return=True):
                break

    def _adopt_step(self, plan: Plan, *, is_waiting: bool) -> None:
        if plan.step.number:
            self.seconds_saved = self.planner.seconds_saved(plan, is_waiting=is_waiting)
        self._adopt(plan)

    def _adopt(self, plan: Plan, *, goes_first: bool = False) -> None:
        is_asked = plan.model.name == self._asked.profile.name
        self.entry = self._asked if is_asked else self._models.entry(plan.model.name)
        self.plan = plan
        self._goes_first = goes_first
        self.deployments.follow(self.entry.pool, plan, has_fallback=self.has_fallback, goes_first=goes_first)

    def _may_step(self) -> bool:
        if self.fallbacks_taken or self.refused_step or self._refused_flex_step:
            return False
        return self.plan.step.number < len(self.planner.steps) or self._is_at_another_model

    def _better_plan(self) -> Plan | None:
        self._load_seen = self._load(is_waiting_there=self.entry.gate is self._asked.gate)
        return self.planner.better_plan(self.plan, self._load_seen, is_waiting=True)

    def _load(self, *, is_waiting_there: bool) -> Load:
        """At the model that was asked for."""
        if not self._call.scheduler.enforces:  # A conversation may have to keep its step, but takes no further one.
            return _NO_LOAD
        return load_met(self._call, self.origin, self._asked.pool, self.planner.steps, is_waiting=is_waiting_there)

    def _cache_seconds_left(self) -> float:
        return self.planner.cache_expires_at(self.plan) - self._call.wall()

    def _pause_is_too_long(self) -> bool:
        """A pause that has lasted some time is likely to last as long again."""
        patience_seconds = min(PAUSE_SECONDS_BEFORE_FALLBACK, max(0.0, self._call.wait_seconds_left))
        return self.deployments.seconds_paused() > patience_seconds
