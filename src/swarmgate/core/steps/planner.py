"""Where a model call goes, and with which knobs: its step, its conversation's ties, and its fallbacks.

The planner only reads. It is given the facts of one call and frozen views of models, and it returns plans.
"""

import math
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from swarmgate.core import tuning
from swarmgate.core.conversations import Turn
from swarmgate.core.cost import NOTHING, Usage
from swarmgate.core.difficulty import is_harder
from swarmgate.core.estimate import Estimate
from swarmgate.core.knobs import Knobs
from swarmgate.core.limits.limit import cost_within
from swarmgate.core.priority import Priority
from swarmgate.core.refusal import Refusal
from swarmgate.core.steps import lowering, moving
from swarmgate.core.steps.inputs import CallFacts, ModelLookup, ModelProfile, ModelState, Plan
from swarmgate.core.steps.step import NO_STEP, Load, Step, StepTaken, steps_reached

ANSWERS_MAX = 128
_CHANGES_NOTHING = Step()


class Planner(Struct, frozen=True):
    """The plans for one call to the model `asked`."""

    call: CallFacts
    asked: ModelProfile
    find_model: ModelLookup

    @property
    def steps(self) -> list[Step]:
        """Those that this call may take."""
        if self.call.pinned or not self.call.request.generates:
            return []
        return self.asked.steps[self.call.priority]

    @property
    def may_fall_back(self) -> bool:
        return self.asked.may_reroute and not self.call.pinned and not self.call.forecast.signed

    def first_plan(self, load: Load) -> Plan:
        """`load` is that of the model that was asked for. It is read only if the call has steps."""
        request = self.call.request
        if not self.asked.may_reroute:
            return self._plan(self.asked, request.knobs, NO_STEP)
        if request.resumes:
            return self._resumed_plan()
        last = self._last_turn_if_warm()
        if last and self._may_keep(self._step_of(last)):
            kept = self._plan_for(self._step_of(last))
            return self.better_plan(kept, load, is_waiting=False) or kept
        return self._plan_at(load)

    def better_plan(self, plan: Plan, load: Load, *, is_waiting: bool) -> Plan | None:
        """Another step that the load now calls for, if the move is worth what it loses.

        The only way back to an earlier step is from a model at which the call would wait much longer.
        """
        if self.call.request.resumes:
            return None
        if self._should_return(plan, is_waiting):
            return self._plan_at(load, before=plan.step.number)
        if next(self._steps_reached(load), NO_STEP).number <= plan.step.number:
            return None
        other = self._plan_at(load, current=plan if is_waiting else None)
        is_later = other.step.number > plan.step.number
        return other if is_later and self._is_worth_moving(plan, other, is_waiting) else None

    def plan_as_it_came(self, plan: Plan) -> Plan | None:
        """For a changed call that its model has called invalid. None where the caller's own call could not be sent."""
        request = self.call.request
        is_tied = request.resumes or (self.call.forecast.signed and plan.model.name != self.asked.name)
        if not plan.step.number or plan.knobs is request.knobs or is_tied:
            return None
        return self._plan(self.asked, request.knobs, NO_STEP)

    def without_step(self, plan: Plan) -> Plan | None:
        """For a fallback: the same model with no step. None if that would change nothing, or would be refused."""
        model = self.find_model(plan.model.name) if plan.step.number else None
        other = self._plan_elsewhere(model, NO_STEP) if model else None
        return other if other and other.knobs != plan.knobs else None

    def without_flex(self, plan: Plan) -> Plan:
        """The same plan, in the tier that the caller asked for."""
        return self._plan(plan.model, replace(plan.knobs, service_tier=self.call.request.knobs.service_tier), plan.step)

    def why_not_stepped(self, plan: Plan, load: Load) -> str:
        """Empty if the plan has all of the last step that the load has reached."""
        configured = next(steps_reached(self.steps, load), NO_STEP)
        taken = next(self._steps_reached(load), NO_STEP)
        if configured.number > max(taken.number, plan.step.number):
            return f"step {configured.number}, but {self._why_it_is_passed_over(configured)}"
        if not configured.number:
            return ""
        step = self._settings_of(taken)
        lacks_its_model = step.model is not None and step.model != plan.model.name
        if taken.number < plan.step.number or not taken.number:
            return ""
        if taken.number == plan.step.number and not lacks_its_model:
            left_out = self._why_part_is_left_out(plan, step)
            return f"step {taken.number}, but {left_out}" if left_out else ""
        if step in self.call.refused_steps:
            cause = "it has made calls like this one invalid"
        elif self.call.request.resumes or (self.call.forecast.signed and lacks_its_model):
            cause = "the call is tied to the model that it began with"
        elif taken.number == plan.step.number:
            cause = f"{step.model} {self._why_it_does_not_fit(step)}"
        elif self._last_turn_if_warm() and not self._leads_to_longer_wait(self._plan_for(taken), None):
            cause = "the conversation's prompt cache is worth more"
        else:
            cause = f"it would wait longer at {step.model}"
        return f"step {taken.number}, but {cause}"

    def fallback_plans(self, plan: Plan) -> Iterator[Plan]:
        """A step's model falls back on its own list, then on the model that was asked for, then on that one's list."""
        for name in dict.fromkeys([*plan.model.fallbacks, self.asked.name, *self.asked.fallbacks]):
            model = self.find_model(name) if name != plan.model.name and self.call.may_use(name) else None
            if model and (other := self._plan_elsewhere(model, plan.step)):
                yield other

    def cache_expires_at(self, plan: Plan) -> float:
        """When the prompt cache that the plan's cost relies on is gone, in seconds since the epoch."""
        last = self.call.last_turn
        if last and plan.relies_on_cache:
            return last.cache_expires_at
        return math.inf

    def without_cache(self, plan: Plan) -> Plan:
        """The same plan, at what it costs once that cache is gone."""
        return self._plan(plan.model, plan.knobs, plan.step, may_be_cached=False)

    def seconds_saved(self, plan: Plan, *, is_waiting: bool) -> float:
        """An estimate of the waiting that the plan's step spares the call. `is_waiting` is at the model asked for."""
        here = self.find_model(self.asked.name)
        there = self.find_model(plan.model.name)
        if here is None or there is None:
            return 0.0
        unstepped = self._plan(self.asked, self.call.request.knobs, NO_STEP)
        seconds = moving.seconds_saved(unstepped, here, plan, there, self.call.priority, is_waiting=is_waiting)
        return seconds if math.isfinite(seconds) else 0.0

    def _steps_reached(self, load: Load) -> Iterator[StepTaken]:
        return filter(self._is_allowed, steps_reached(self.steps, load, self.call.stances))

    def _is_allowed(self, taken: StepTaken) -> bool:
        model = self._settings_of(taken).model
        return model is None or self.call.may_use(model)

    def _why_it_is_passed_over(self, taken: StepTaken) -> str:
        if not self._is_allowed(taken):
            return f"its key may not use {self._settings_of(taken).model}"
        return self.call.stances[taken.number - 1].reason

    def _may_keep(self, taken: StepTaken) -> bool:
        is_barred = bool(taken.number and self.call.stances) and self.call.stances[taken.number - 1].is_barred
        return not is_barred and self._is_allowed(taken) and self._settings_of(taken) not in self.call.refused_steps

    def _plan_at(self, load: Load, *, before: float = math.inf, current: Plan | None = None) -> Plan:
        """The last step that the load has reached and that does no harm. `current` is where the call waits now."""
        for taken in self._steps_reached(load):
            if taken.number < before and self._settings_of(taken) not in self.call.refused_steps:
                plan = self._plan_for(taken)
                if not self._leads_to_longer_wait(plan, current):
                    return plan
        return self._plan_for(NO_STEP)

    def _leads_to_longer_wait(self, plan: Plan, current: Plan | None) -> bool:
        return self._extra_wait_seconds(plan, current) > tuning.SAME_WAIT_SECONDS

    def _should_return(self, plan: Plan, is_waiting: bool) -> bool:
        seconds = self._extra_wait_seconds(plan, plan if is_waiting else None)
        if seconds <= tuning.MOVE_SECONDS_MIN:
            return False
        last = self._last_turn_if_warm()
        asked = self.find_model(self.asked.name)
        if last is None or asked is None:
            return True
        return seconds > moving.seconds_lost(last.usage.input, asked.limits, asked.accounting)

    def _extra_wait_seconds(self, plan: Plan, current: Plan | None) -> float:
        """Beside the model that was asked for. It is zero for a step that the load has no say in."""
        if plan.model.name == self.asked.name or self.call.forecast.signed or not self._settings_of(plan.step).when:
            return 0.0
        here = self._wait_seconds(self._plan(self.asked, self.call.request.knobs, NO_STEP), current)
        return 0.0 if here == math.inf else self._wait_seconds(plan, current) - here

    def _wait_seconds(self, plan: Plan, current: Plan | None) -> float:
        model = self.find_model(plan.model.name)
        if model is None or model.is_down:
            return math.inf
        is_in_its_queue = current is not None and current.model.name == plan.model.name
        return model.expected_wait_seconds(self.call.priority, NOTHING if is_in_its_queue else plan.estimate.cost)

    def _why_part_is_left_out(self, plan: Plan, step: Step) -> str | None:
        request = self.call.request
        if step.service_tier and plan.knobs.service_tier != step.service_tier:
            return "flex has lately had no room" if self.call.avoids_flex else "this kind of call has no flex tier"
        cause = lowering.why_effort_stays(request.knobs, plan.knobs, step, plan.model.abilities)
        if cause and request.needs.effort_in_prompt:
            return "its prompt sets the effort, and a step never edits a prompt"
        if cause and "effort" in request.fixed_knobs:
            return "this kind of call takes no effort"
        return cause

    def _why_it_does_not_fit(self, step: Step) -> str:
        try:
            if other := self._other_model(step):
                self._fitted_knobs(other.profile, step)
        except lowering.DoesNotFit as cause:
            return str(cause)
        return "cannot take this call"

    def _last_turn_if_warm(self) -> Turn | None:
        """A conversation keeps its step while its cache lasts. After that it has nothing to lose by choosing afresh."""
        last = self.call.last_turn
        if last is None or last.asked != self.asked.name or last.priority != self.call.priority:
            return None
        if last.step and is_harder(self.call.difficulty, last.difficulty):
            return None
        return last if self.call.started_at < last.cache_expires_at else None

    def _step_of(self, last: Turn) -> StepTaken:
        """A reload may have shortened the list since that turn."""
        return StepTaken(min(last.step, len(self.steps)), last.step_cause)

    def _settings_of(self, taken: StepTaken) -> Step:
        if not taken.number:
            return _CHANGES_NOTHING
        step = self.steps[taken.number - 1]
        return _CHANGES_NOTHING if step.when and self.call.priority is Priority.CRITICAL else step

    def _resumed_plan(self) -> Plan:
        """It keeps its last call's step whatever the load, and that call's very knobs if it asks for the same."""
        last = self.call.last_turn
        if last is None or last.change is None or last.asked != self.asked.name or self.call.pinned:
            return self._plan_for(NO_STEP)
        asked_then, sent_then = last.change
        if asked_then != self.call.request.knobs:
            return self._plan_for(self._step_of(last))
        other = self._other_model(_CHANGES_NOTHING)
        model = other.profile if other else self.asked
        return self._plan(model, replace(sent_then, model=model.model), StepTaken(last.step, last.step_cause))

    def _plan_for(self, taken: StepTaken) -> Plan:
        """If the step's model cannot take the call, the rest of the step applies to the model that was asked for."""
        step = self._settings_of(taken)
        if other := self._other_model(step):
            signed = self.call.forecast.signed
            plan = self._signed_plan(other.profile, taken) if signed else self._plan_elsewhere(other, taken)
            if plan:
                return plan
        return self._plan(self.asked, self._knobs_on(self.asked, step) or self.call.request.knobs, taken)

    def _other_model(self, step: Step) -> ModelState | None:
        """The model that the call should go to, unless that is the one which it asked for."""
        last = self.call.last_turn
        name = step.model
        if self.call.forecast.signed:
            # Only the model that made a signature can read it, although the caller still names the first one.
            name = last.served_by if last and last.asked == self.asked.name else None
        if self.call.pinned or not name or name == self.asked.name or not self.call.may_use(name):
            return None
        return self.find_model(name)

    def _signed_plan(self, signer: ModelProfile, taken: StepTaken) -> Plan | None:
        if knobs := self._knobs_on(signer, self._settings_of(taken)):
            return self._plan(signer, knobs, taken)
        # That model would now refuse the call. The one that was asked for can take it, and loses only some of
        # its reasoning, but that works only on the account that signed it.
        if signer.provider == self.asked.provider:
            return None
        return self._plan(signer, replace(self.call.request.knobs, model=signer.model), taken)

    def _plan_elsewhere(self, other: ModelState, taken: StepTaken) -> Plan | None:
        """None if that model, its limits or a budget would refuse the call for good."""
        model = other.profile
        if model.price is None and self.call.needs_price:
            return None
        if model.provider != self.asked.provider and self.call.request.names_stored_files:
            return None
        if not any(map(self.call.suits, model.places)):
            return None
        knobs = self._knobs_on(model, self._settings_of(taken))
        if knobs is None:
            return None
        plan = self._plan(model, knobs, taken)
        try:
            cost_within(other.limits, plan.estimate, model.name)
        except Refusal:
            return None
        return plan

    def _knobs_on(self, model: ModelProfile, step: Step) -> Knobs | None:
        """None if that model would refuse the call."""
        try:
            return self._fitted_knobs(model, step)
        except lowering.DoesNotFit:
            return None

    def _fitted_knobs(self, model: ModelProfile, step: Step) -> Knobs:
        """Raises DoesNotFit."""
        request = self.call.request
        forecast = self.call.forecast
        knobs = replace(request.knobs, model=model.model)
        if not request.generates:
            return knobs
        if "effort" in request.fixed_knobs:  # Other knobs must not be set as if it had been lowered.
            step = replace(step, effort=None)
        constraints = lowering.StepConstraints(request.needs, forecast.signed, self.call.cap_floor)
        moves = model.model != request.knobs.model
        if moves:
            source = self.asked.abilities
            knobs = lowering.move(knobs, step, source, model.abilities, forecast.input_tokens, constraints)
        else:
            knobs = lowering.lower(knobs, step, model.abilities, constraints)
        fixed_knobs = (*request.fixed_knobs, "service_tier") if self.call.avoids_flex else request.fixed_knobs
        knobs = replace(knobs, **{name: getattr(request.knobs, name) for name in fixed_knobs})
        if moves and request.needs.fast_speed:
            knobs = replace(knobs, service_tier=None)
        # The very same object tells the sender that the body need not be rewritten.
        return request.knobs if knobs == request.knobs else knobs

    def _plan(self, model: ModelProfile, knobs: Knobs, taken: StepTaken, *, may_be_cached: bool = True) -> Plan:
        request = self.call.request
        forecast = self.call.forecast
        last = self.call.last_turn
        answers = max(1, min(ANSWERS_MAX, request.needs.answers or 1))
        cap = None if knobs.max_tokens is None else knobs.max_tokens * answers
        output_tokens = model.tokens.output_tokens(knobs.max_tokens) * answers
        same_as_last_turn = last is not None and last.served_by == model.name and last.step == taken.number
        cached_tokens = forecast.cached_tokens if may_be_cached and same_as_last_turn else 0
        usage = Usage(forecast.input_tokens, output_tokens, cached_tokens, estimated=True)
        cost = model.accounting.cost(usage, cap)
        estimate = Estimate(
            cost,
            usage,
            cap,
            request.stream,
            model.accounting,
            model.price,
            knobs.service_tier or "",
            request.units,
            self.call.caches_for_an_hour,
        )
        return Plan(model, knobs, taken, estimate)

    def _is_worth_moving(self, plan: Plan, other: Plan, is_waiting: bool) -> bool:
        here = self.find_model(plan.model.name)
        there = self.find_model(other.model.name)
        if here is None or there is None or there.is_down:
            return False
        last = self._last_turn_if_warm()
        if last is None or moving.keeps_cache(plan, other):
            return True
        seconds_a_call = moving.seconds_saved(plan, here, other, there, self.call.priority, is_waiting=is_waiting)
        calls_left = 1 + self.asked.turns.calls_after(last.number + 1)
        return seconds_a_call * calls_left > moving.seconds_lost(last.usage.input, there.limits, there.accounting)
