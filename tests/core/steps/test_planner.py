"""The planner by itself: plain values go in, and plans come out."""

import pytest
from msgspec.structs import replace

from swarmgate.core.conversations import CACHE_TTL_SECONDS, Turn
from swarmgate.core.cost import Accounting, Usage
from swarmgate.core.forecasts import InputForecast, TokenEstimator, TurnForecast
from swarmgate.core.knobs import Abilities, Knobs
from swarmgate.core.limits.limit import per_minute
from swarmgate.core.steps.inputs import CallFacts, ModelProfile, ModelState, ServedAt
from swarmgate.core.steps.planner import Planner
from swarmgate.core.steps.step import Load, Step
from swarmgate.dialects.wire import ModelRequest
from tests.support.by_hand import CRITICAL, TRIVIAL, HandGate, tokens

STEPS = [Step(Load(pressure=0.3), effort="low"), Step(Load(pressure=0.7), model="p/small")]
CALM, BUSY, SATURATED = Load(0.0, 0, 0.0), Load(0.5, 0, 0.0), Load(1.0, 0, 0.0)
REQUEST = ModelRequest(b"", Knobs("big", "high", max_tokens=1000), prompt=None)
FACTS = CallFacts(REQUEST, TRIVIAL, InputForecast(50_000, 0, 0, 0, 0, signed=False), started_at=0.0)
LAST_TURN = Turn("talk", 1, 0.0, 1, 0, 0, Usage(50_000), False, None, "p/big", "p/big", TRIVIAL, 0, "", None)


def model(name, *limits, queued_tokens=0, fallbacks=(), is_down=False):
    abilities = Abilities(efforts=("low", "high"))
    steps = (STEPS, STEPS, STEPS)
    learned = (TokenEstimator(), TurnForecast())
    places = (ServedAt("openai", name),)
    profile = ModelProfile("p", name, f"p/{name}", Accounting(), abilities, None, steps, [*fallbacks], places, *learned)
    hand = HandGate(*limits)
    hand.gate.name = profile.name
    for _ in range(queued_tokens // 10_000):
        hand.submit(TRIVIAL, tokens(10_000))
    return ModelState(profile, (hand.gate.snapshot(0),), is_down)


def planner(facts=FACTS, big=None, small=None):
    models = {"p/big": big or model("big"), "p/small": small or model("small")}
    return Planner(facts, models["p/big"].profile, models.get)


@pytest.mark.parametrize(
    ("load", "knobs"),
    [(CALM, ("big", "high")), (BUSY, ("big", "low")), (SATURATED, ("small", "high"))],
)
def test_the_last_step_that_the_load_reaches_applies_alone(load, knobs):
    plan = planner().first_plan(load)
    assert (plan.knobs.model, plan.knobs.effort) == knobs


@pytest.mark.parametrize("facts", [replace(FACTS, priority=CRITICAL), replace(FACTS, pinned=True)])
def test_a_critical_or_pinned_call_is_sent_as_it_came(facts):
    assert planner(facts).first_plan(SATURATED).knobs is REQUEST.knobs


def test_a_step_leads_to_no_model_that_would_refuse_the_call_for_good():
    assert planner(small=model("small", per_minute("tpm", 1000))).first_plan(SATURATED).model.name == "p/big"
    assert planner(replace(FACTS, needs_price=True)).first_plan(SATURATED).model.name == "p/big"


@pytest.mark.parametrize(("queued_tokens", "served_by"), [(0, "p/big"), (900_000, "p/small")])
def test_a_warm_conversation_moves_only_if_that_saves_more_waiting_than_its_cache_is_worth(queued_tokens, served_by):
    big = model("big", per_minute("tpm", 600_000), queued_tokens=queued_tokens)
    assert planner(replace(FACTS, last_turn=LAST_TURN), big).first_plan(SATURATED).model.name == served_by


def test_a_conversation_whose_cache_has_expired_chooses_afresh():
    facts = replace(FACTS, last_turn=LAST_TURN, started_at=CACHE_TTL_SECONDS)
    assert planner(facts).first_plan(SATURATED).model.name == "p/small"


def test_a_waiting_call_moves_neither_back_nor_to_a_model_that_is_down():
    healthy = planner()
    assert healthy.better_plan(healthy.first_plan(SATURATED), BUSY, is_waiting=True) is None
    failing = planner(small=model("small", is_down=True))
    assert failing.better_plan(failing.first_plan(CALM), SATURATED, is_waiting=True).model.name == "p/big"


def test_a_steps_model_falls_back_on_the_model_that_was_asked_for():
    stepped = planner(big=model("big", fallbacks=["gone/other", "p/small"]))
    assert [plan.model.name for plan in stepped.fallback_plans(stepped.first_plan(SATURATED))] == ["p/big"]
