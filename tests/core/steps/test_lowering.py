"""Generated calls and steps, in each wire format, checked against what the models accept."""

import json

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from swarmgate.core.knobs import EFFORT_RANK, THINKING_OFF, Abilities, Knobs, Needs
from swarmgate.core.steps import lowering
from swarmgate.core.steps.lowering import StepConstraints
from swarmgate.core.steps.step import Cut, Step
from swarmgate.dialects.abilities import abilities_of
from swarmgate.dialects.chat import Chat
from swarmgate.dialects.gemini import Gemini
from swarmgate.dialects.messages import AnthropicMessages
from swarmgate.dialects.responses import Responses

GPT = ["gpt-6.2-sol", "gpt-6-luna", "gpt-6.3-astra"]
CLAUDE = [
    f"claude-{name}"
    for name in ("opus-5-5", "sonnet-5-5", "haiku-5-5", "opus-4-8", "sonnet-4-6", "haiku-4-5", "opus-4-5")
]
GEMINI = [
    f"gemini-{name}"
    for name in ("4-neon", "4-carbon", "3.8-flash", "3.5-flash-lite", "2.5-pro", "2.5-flash", "2.5-flash-lite")
]
UNTOUCHABLE = '"messages": [ {"role":"user", "content":"\\u00e9 1.50"} ], "system": "be  kind", "tools": [ ]'
CUTS = (
    st.none()
    | st.builds(Cut, st.floats(0.01, 1), st.sampled_from([0, 500]))
    | st.builds(Cut, fixed=st.sampled_from([0, 1, 600, 5000, 10**6]))
)


def thinks(knobs, model):
    return lowering.effective_effort(knobs, model) != "none"


def complaints(knobs):
    model, budget = abilities_of(knobs.model), knobs.thinking_budget
    if knobs.effort and knobs.effort not in model.efforts:
        yield "effort"
    if knobs.thinking not in (
        None,
        model.off_mode,
        "adaptive" if model.adaptive else None,
        "enabled" if model.budget_range else None,
    ):
        yield "mode"
    if knobs.thinking in THINKING_OFF and knobs.effort in ("xhigh", "max"):
        yield "off at a high effort"
    if model.has_modes and (knobs.thinking == "enabled") != (budget is not None):
        yield "a budget goes with enabled"
    if budget is not None and not (
        model.budget_range
        and (
            budget == -1
            or model.budget_range[0] <= budget <= model.budget_range[1]
            or (budget == 0 and model.budget_zero)
        )
    ):
        yield "budget"
    if model.has_modes and budget and budget >= knobs.max_tokens:
        yield "no room for an answer"
    if not model.has_modes and budget is not None and knobs.effort:
        yield "a level and a budget"
    if knobs.temperature is not None and (
        model.sampling == "never" or (model.sampling != "always" and thinks(knobs, model))
    ):
        yield "temperature"
    if (knobs.max_tokens or 0) > (model.max_output or 10**9):
        yield "cap"


@st.composite
def valid_knobs(draw, models):
    model = abilities_of(name := draw(st.sampled_from(models)))
    caps = st.sampled_from([100, 2000, 16_000, 64_000])
    cap = draw(caps if model.has_modes else st.none() | caps)
    modes = [
        None,
        model.off_mode,
        *["adaptive"] * model.adaptive,
        *["enabled"] * bool(model.budget_range and cap and cap > 2000),
    ]
    mode = draw(st.sampled_from(modes)) if model.has_modes else None
    budgets = [None, -1, 0, 600, 10_000] if model.budget_range and not model.has_modes else [None]
    if mode == "enabled":
        budgets = [1024, 10_000]
    knobs = Knobs(name, draw(st.sampled_from([None, *model.efforts])), mode, draw(st.sampled_from(budgets)), cap)
    warm = replace(knobs, temperature=draw(st.sampled_from([None, 0.0, 0.9])))
    assume(not list(complaints(knobs)))
    return knobs if list(complaints(warm)) else warm


def body_of(wire, knobs):
    members = {"model": knobs.model}
    wire.write_knobs(members, Knobs(knobs.model), knobs)
    if knobs.thinking == "enabled":
        members["thinking"]["budget_tokens"] = knobs.thinking_budget
    return (json.dumps(members)[:-1] + ", " + UNTOUCHABLE + "}").encode()


@pytest.mark.parametrize(
    ("wire", "models"), [(Chat(), GPT), (Responses(), GPT), (AnthropicMessages(), CLAUDE), (Gemini(), GEMINI)]
)
@settings(max_examples=max(400, settings().max_examples))
@given(
    st.data(), st.none() | st.sampled_from(list(EFFORT_RANK)), CUTS, CUTS, st.none() | st.floats(0, 2), st.booleans()
)
def test_no_knob_rises_the_result_is_valid_and_the_prompt_is_untouched(
    wire, models, data, effort, budget, cap, temperature, signed
):
    asked, target = data.draw(valid_knobs(models)), data.draw(st.sampled_from(models))
    step, source = Step(None, target, effort, budget, cap, temperature), abilities_of(asked.model)
    try:
        sent = lowering.move(replace(asked, model=target), step, source, abilities_of(target), 100, StepConstraints())
    except lowering.DoesNotFit:
        sent = None
    for result in filter(None, [sent, lowering.lower(asked, step, source, StepConstraints(signed=signed))]):
        assert not list(complaints(result))
        for name in ("max_tokens", "temperature", "thinking_budget"):
            before, after = getattr(asked, name), getattr(result, name)
            assert before in (None, -1) or (after or 0) <= before
        assert asked.temperature is not None or result.temperature is None
        before = lowering.effective_effort(asked, source)
        after = lowering.effective_effort(result, abilities_of(result.model))
        assert EFFORT_RANK.get(after, 0) <= EFFORT_RANK.get(before, 9)
        assert thinks(asked, source) or not thinks(result, abilities_of(result.model))
        body = wire.rewrite(body_of(wire, asked), asked, result)
        assert wire.parse(body, result.model if isinstance(wire, Gemini) else None, False).knobs == result
        assert all(
            member.partition(": ")[2].encode() in body
            for member in UNTOUCHABLE.replace('], "s', ']|"s').replace('", "t', '"|"t').split("|")
        )


@pytest.mark.parametrize("scale", [0.02, 0.07, 0.1, 0.3, 0.6, 0.7])
@pytest.mark.parametrize("signed", [False, True])
def test_a_cut_cap_leaves_a_valid_budget_and_room_for_an_answer(scale, signed):
    asked = Knobs("claude-haiku-4-5", None, "enabled", 10_000, 16_000)
    sent = lowering.lower(asked, Step(max_tokens=Cut(scale)), abilities_of(asked.model), StepConstraints(signed=signed))
    if sent.thinking == "disabled":
        assert signed is False
        assert sent.thinking_budget is None
    else:
        assert 1024 <= sent.thinking_budget <= sent.max_tokens - 256


def test_a_model_that_the_table_lacks_gets_only_what_its_config_spells_out():
    asked, step = Knobs("mine", "high", temperature=1.0), Step(effort="none", temperature=0.2)
    assert lowering.lower(asked, step, Abilities(), StepConstraints()) == Knobs("mine", "high", temperature=0.2)
    assert lowering.lower(asked, step, Abilities(("low", "high")), StepConstraints()).effort == "low"


@pytest.mark.parametrize(
    ("asked", "target", "needs"),
    [
        (Knobs("gpt-6-luna", "none"), "gpt-6.2-sol", Needs()),
        (Knobs("gpt-6.2-sol", "high"), "gpt-6-luna", Needs(chat_tools=True)),
        (Knobs("claude-opus-4-8", max_tokens=99), "claude-haiku-5-5", Needs(prefill=True)),
        (Knobs("claude-sonnet-5", max_tokens=99), "claude-sonnet-5-5", Needs(forced_tool=True)),
        (Knobs("gemini-3.1-pro"), "gemini-4-argon", Needs(answers=2)),
    ],
)
def test_a_call_is_not_moved_to_a_model_that_would_refuse_it(asked, target, needs):
    with pytest.raises(lowering.DoesNotFit):
        lowering.move(
            replace(asked, model=target),
            Step(),
            abilities_of(asked.model),
            abilities_of(target),
            1,
            StepConstraints(needs),
        )
