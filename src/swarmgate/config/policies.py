"""Turns sections of the config into what the core works with."""

from collections.abc import Mapping

from msgspec.structs import astuple

from swarmgate.config import schema
from swarmgate.core.advice import Thresholds
from swarmgate.core.budgets import Budget, Measure
from swarmgate.core.gate.policy import GatePolicy, PressureScale
from swarmgate.core.limits.limit import PER_MINUTE, concurrent_tokens, per_minute, slots, stagger
from swarmgate.core.prices import StatedPrice
from swarmgate.core.priority import BY_LABEL
from swarmgate.core.steps.step import Cut, Load, Step

_MEASURES: tuple[Measure, ...] = ("usd", "tokens", "calls")
_HOUR_CACHE_FACTOR = 2  # As at Anthropic, on every cloud.


def policy(section: schema.GateSettings, max_wait_seconds: float, *, learns_from_latency: bool) -> GatePolicy:
    """`max_wait_seconds` is the expected wait at which the gate's pressure reads 1.0."""
    stated = section.limits
    pressure = section.pressure
    in_force = [
        per_minute(name, amount, stated.burst_seconds) for name in PER_MINUTE if (amount := getattr(stated, name))
    ]
    if stated.concurrency:
        in_force.append(slots(stated.concurrency))
    if stated.concurrent_tokens:
        in_force.append(concurrent_tokens(stated.concurrent_tokens))
    if stated.stagger_ms:
        in_force.append(stagger(stated.stagger_ms))
    scale = PressureScale(
        max_wait_seconds,
        pressure.max_latency_ms and pressure.max_latency_ms / 1000,
        pressure.max_queue_depth,
        (pressure.weights.queue, pressure.weights.latency) if pressure.weights else None,
    )
    floors = (0.0, section.floors.standard, section.floors.trivial)
    kept = section.reserve
    reserve = (0.0, kept.critical, kept.critical + kept.standard) if kept else None
    return GatePolicy(tuple(in_force), stated.burst_seconds, floors, scale, learns_from_latency, reserve=reserve)


def thresholds(section: schema.Advice) -> Thresholds:
    return Thresholds(*astuple(section))


def price(section: schema.Price, tier_factors: Mapping[str, float]) -> StatedPrice | None:
    """None for a section that states only tiers."""
    if section.input is None and section.per_call is None:
        return None
    fresh = section.input or 0.0
    cached = fresh if section.cached_input is None else section.cached_input
    written = fresh if section.cache_write is None else section.cache_write
    for_an_hour = _HOUR_CACHE_FACTOR * fresh if section.cache_write_1h is None else section.cache_write_1h
    per_call = section.per_call or 0.0
    return StatedPrice(fresh, section.output, cached, written, for_an_hour, section.web_search, per_call, tier_factors)


def step(section: schema.Step) -> Step:
    when = Load(*astuple(section.when)) if section.when else None
    budget = _cut(section.thinking_budget)
    cap = _cut(section.max_tokens)
    return Step(
        when, section.model, section.effort, budget, cap, section.temperature, section.service_tier, section.agent
    )


def _cut(section: int | schema.Cut | None) -> Cut | None:
    if isinstance(section, schema.Cut):
        return Cut(section.scale, section.min)
    return None if section is None else Cut(fixed=section)


def budgets(sections: list[schema.Budget]) -> list[Budget]:
    """An entry that states several measures becomes a budget for each."""
    return [
        Budget(
            measure,
            cap,
            one.per,
            agent=one.agent,
            key=one.key,
            team=one.team,
            model=one.model,
            priority=BY_LABEL.get(one.priority or ""),
            each=one.each,
            enforce=one.enforce,
            warn_at=one.warn_at,
        )
        for one in sections
        for measure in _MEASURES
        if (cap := getattr(one, measure)) is not None
    ]
