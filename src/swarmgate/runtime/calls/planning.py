"""Where a model call goes, and with which knobs: its step, its conversation's ties, and its fallbacks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from swarmgate.config.checks import split_target
from swarmgate.core.conversations import CACHE_TTL_SECONDS, InputForecast, Turn
from swarmgate.core.cost import Cost, Usage
from swarmgate.core.knobs import THINKING_SHARE, Knobs
from swarmgate.core.priority import Priority
from swarmgate.core.refusal import Refusal
from swarmgate.core.steps import lowering
from swarmgate.core.steps.step import Load, Step, reached, worth_moving
from swarmgate.dialects.wire import ModelRequest
from swarmgate.runtime.calls.call import Call
from swarmgate.runtime.catalog import Catalog, Target

_NO_STEP = Step()


@dataclass(slots=True)
class Plan:
    target: Target
    knobs: Knobs
    step: int
    cause: str
    expected: Usage
    cap: int | None  # for all of its answers together
    cost: Cost


@dataclass(slots=True)
class Planner:
    call: Call
    catalog: Catalog
    request: ModelRequest
    asked: Target
    account: str
    last: Turn | None
    forecast: InputForecast
    cap_floor: int  # our cuts have spoiled this agent's answers below this

    @property
    def steps(self) -> list[Step]:
        may_step = self.request.generates and not self.call.caller.pin
        return self.asked.steps[self.call.record.priority] if may_step else []

    @property
    def may_fall_back(self) -> bool:
        return self.asked.may_reroute and not self.call.caller.pin and not self.forecast.signed

    def first(self) -> Plan:
        if not self.asked.may_reroute:
            return self._plan(self.asked, self.request.knobs, 0, "")
        if self.request.resumes:
            return self._resumed()
        if self.last and self._keeps_step():
            kept = self._at_step(min(self.last.step, len(self.steps)), self.last.step_cause)
            return self.better(kept, waiting=False) or kept
        if not self.steps:
            return self._at_step(0, "")
        return self._at_step(*reached(self.steps, self._load(waiting=False)))

    def better(self, plan: Plan, *, waiting: bool) -> Plan | None:
        """A later step that load now calls for, if the move is worth what it loses. There is no way back."""
        if plan.step >= len(self.steps) or self.request.resumes:
            return None
        number, cause = reached(self.steps, self._load(waiting=waiting))
        if number <= plan.step:
            return None
        other = self._at_step(number, cause)
        return other if self._worth_moving(plan, other, waiting) else None

    def cache_seconds_left(self, plan: Plan) -> float:
        """Until the cache that its cost relies on expires."""
        if not (self.last and plan.expected.cached and plan.target.accounting.cache_reads_free):
            return math.inf
        return self.last.at + CACHE_TTL_SECONDS - self.call.scheduler.clock.wall()

    def gone_cold(self, plan: Plan) -> Plan:
        self.forecast.cached_tokens = 0
        return self._plan(plan.target, plan.knobs, plan.step, plan.cause)

    def fallbacks(self, plan: Plan) -> Iterator[Plan]:
        """A step's model falls back on its own list, then on the model that was asked for, and its list."""
        names = [*plan.target.fallbacks, self.asked.name, *self.asked.fallbacks]
        for name in dict.fromkeys(name for name in names if name != plan.target.name):
            target = self._target(*name.split("/", 1))
            if other := self._elsewhere(target, plan.step, plan.cause):
                yield other

    def _resumed(self) -> Plan:
        """It keeps its last call's step whatever the load, and that call's very knobs if it asks for the same."""
        if (last := self.last) is None or last.change is None or last.asked != self.asked.name or self.call.caller.pin:
            return self._at_step(0, "")
        (asked, sent), target = last.change, self._destination(_NO_STEP)
        if asked == self.request.knobs:
            return self._plan(target, replace(sent, model=target.model), last.step, last.step_cause)
        return self._at_step(min(last.step, len(self.steps)), last.step_cause)

    def _elsewhere(self, target: Target, number: int, cause: str) -> Plan | None:
        """None if that model, its limits or a budget would refuse the call for good."""
        unpriced = target.price is None and any(pot.measure == "usd" for pot in self.call.pots)
        lacks_files = target.provider != self.asked.provider and self.request.names_stored_files
        if unpriced or lacks_files or not (knobs := self._knobs_on(target, self._step(number))):
            return None
        plan = self._plan(target, knobs, number, cause)
        try:
            target.gate.core.check_fits(plan.cost)
        except Refusal:
            return None
        return plan

    def _keeps_step(self) -> bool:
        """Once its cache has gone cold a conversation has nothing to lose, and chooses afresh."""
        last, record = self.last, self.call.record
        if last is None or (last.asked, last.priority) != (self.asked.name, record.priority):
            return False
        return record.started_at - last.at < CACHE_TTL_SECONDS

    def _load(self, *, waiting: bool) -> Load:
        gate = self.asked.gate
        others_waiting = gate.gauge.queue_length() - (waiting and gate in self.call.tickets.values())
        return Load(self.call.read_pressure(), others_waiting, gate.gauge.utilization(self.call.now()))

    def _step(self, number: int) -> Step:
        step = self.steps[number - 1] if number else _NO_STEP
        return _NO_STEP if step.when and self.call.record.priority is Priority.CRITICAL else step

    def _at_step(self, number: int, cause: str) -> Plan:
        step = self._step(number)
        target = self._destination(step)
        if target is not self.asked and self.forecast.signed:
            if knobs := self._knobs_on(target, step):
                return self._plan(target, knobs, number, cause)
            # That model would now refuse the call. The one that was asked for takes it, less some of its
            # reasoning, but only on the account that signed it.
            if target.provider != self.asked.provider:
                return self._plan(target, replace(self.request.knobs, model=target.model), number, cause)
        elif target is not self.asked and (plan := self._elsewhere(target, number, cause)):
            return plan
        return self._plan(self.asked, self._knobs_on(self.asked, step) or self.request.knobs, number, cause)

    def _destination(self, step: Step) -> Target:
        config = self.call.scheduler.config
        if self.call.caller.pin:
            return self.asked
        if self.forecast.signed:
            # Only the model that made a signature can read it, though the caller still names the first one.
            signed_by = self.last.served_by if self.last and self.last.asked == self.asked.name else ""
            provider, _, model = signed_by.partition("/")
            return self._target(provider, model) if provider in config.providers else self.asked
        return self._target(*split_target(config, self.asked.provider, step.model)) if step.model else self.asked

    def _target(self, provider: str, model: str) -> Target:
        return self.catalog.target(provider, model, self.account if provider == self.asked.provider else "")

    def _knobs_on(self, target: Target, step: Step) -> Knobs | None:
        """None if that model would refuse the call."""
        request, forecast, source = self.request, self.forecast, self.asked.abilities
        knobs = replace(request.knobs, model=target.model)
        if not request.generates:
            return knobs
        constraints = lowering.StepConstraints(request.needs, forecast.signed, self.cap_floor)
        try:
            if target.model == request.knobs.model:
                knobs = lowering.lower(knobs, step, target.abilities, constraints)
            else:
                knobs = lowering.move(knobs, step, source, target.abilities, forecast.input_tokens, constraints)
        except lowering.DoesNotFit:
            return None
        knobs = replace(knobs, **{name: getattr(request.knobs, name) for name in request.fixed_knobs})
        return request.knobs if knobs == request.knobs else knobs

    def _plan(self, target: Target, knobs: Knobs, number: int, cause: str) -> Plan:
        answers, last = max(1, min(128, self.request.needs.answers or 1)), self.last
        cap = None if knobs.max_tokens is None else knobs.max_tokens * answers
        warm = last is not None and (last.served_by, last.step) == (target.name, number)
        output_tokens = target.estimator.output_tokens(knobs.max_tokens) * answers
        cached_tokens = self.forecast.cached_tokens if warm else 0
        expected = Usage(self.forecast.input_tokens, output_tokens, cached_tokens, estimated=True)
        return Plan(target, knobs, number, cause, expected, cap, target.accounting.cost(expected, cap))

    def _worth_moving(self, plan: Plan, other: Plan, waiting: bool) -> bool:
        here, there = plan.target.gate, other.target.gate
        if not there.breaker.would_admit(now := self.call.now()):
            return False
        keeps_cache = other.target is plan.target and _thinking(other.knobs) == _thinking(plan.knobs)
        if keeps_cache or not self._keeps_step():
            return True
        priority = self.call.record.priority
        wait_here = here.gauge.expected_wait_seconds(priority, now, Cost() if waiting else plan.cost)
        if there is here:
            seconds_saved = wait_here * _share_freed(plan, other)
        else:
            seconds_saved = wait_here - there.gauge.expected_wait_seconds(priority, now, other.cost)
        assert self.last is not None
        calls = 1 + self.asked.outlook.calls_ahead(self.last.number + 1)
        rates = [limit.refill_per_second for limit in there.core.learner.limits if limit.unit in ("tokens", "input")]
        newly_counted = min(rates, default=None) if other.target.accounting.cache_reads_free else None
        return worth_moving(seconds_saved * calls, self.last.usage.input, newly_counted)


def _thinking(knobs: Knobs) -> tuple[object, ...]:
    return knobs.effort, knobs.thinking, knobs.thinking_budget


def _share_freed(plan: Plan, other: Plan) -> float:
    """How much less of the same gate the other plan takes. Less thinking buys nothing where the cap is charged."""
    if plan.target.accounting.output != "used" and plan.target.gate.core.blocked_on != "concurrency":
        return max(0.0, 1 - other.cost.weight / plan.cost.weight)
    before, after = (THINKING_SHARE.get(each.knobs.effort or "", 1.0) for each in (plan, other))
    return max(0.0, 1 - (0.25 + after) / (0.25 + before))
