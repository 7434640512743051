"""Requests with the shapes that the coding agents send."""

import pytest

from swarmgate.telemetry.stories import story_of
from tests.support.running import HI

CLEAR_THINKING = {"type": "clear_thinking_20251015", "keep": "all"}
CLEAR_TOOLS = {"type": "clear_tool_uses_20250919"}
SYSTEM_MESSAGE = {"role": "system", "content": "You are in a repository."}
CLAUDE_CODE = {
    "model": "claude-opus-5-6",
    "max_tokens": 128_000,
    "thinking": {"type": "adaptive", "display": "omitted"},
    "context_management": {"edits": [CLEAR_THINKING]},
    "output_config": {"effort": "high"},
}
CODEX = {"model": "gpt-6.3-astra", "reasoning": {"effort": "high", "context": "all_turns"}, "input": HI}


@pytest.fixture
def stepping(start):
    return lambda step: start(models={"*": {"steps": {"standard": [step]}}})


def with_effort_in_prompt(effort):
    return CLAUDE_CODE | {"messages": [*HI, SYSTEM_MESSAGE | {"output_config": {"effort": effort}}]}


async def test_a_call_that_moves_goes_without_its_fast_speed_and_one_that_stays_keeps_it(stepping, provider):
    gateway = await stepping({"model": "claude-sonnet-5-5", "effort": "low"})
    moved = await gateway.messages(CLAUDE_CODE | {"speed": "fast"})
    await gateway.messages(CLAUDE_CODE | {"speed": "fast", "model": "claude-sonnet-5-5"})
    assert [seen.json.get("speed") for seen in provider.seen] == [None, "fast"]
    assert "service_tier=fast>default" in moved["changed"]


@pytest.mark.parametrize(
    ("step", "edits", "left"),
    [
        ({"model": "claude-haiku-4-5"}, [CLEAR_THINKING], None),
        ({"model": "claude-haiku-5-5", "effort": "none"}, [CLEAR_THINKING, CLEAR_TOOLS], {"edits": [CLEAR_TOOLS]}),
        ({"model": "claude-haiku-5-5", "effort": "low"}, [CLEAR_THINKING], {"edits": [CLEAR_THINKING]}),
    ],
)
async def test_an_edit_of_thinking_goes_when_the_thinking_does(stepping, provider, step, edits, left):
    gateway = await stepping(step)
    await gateway.messages(CLAUDE_CODE | {"context_management": {"edits": edits}})
    sent = provider.seen[0].json
    assert (sent["model"], sent.get("context_management")) == (step["model"], left)


@pytest.mark.parametrize(
    ("model", "body", "cause"),
    [
        ("claude-haiku-4-5", CLAUDE_CODE | {"messages": [*HI, SYSTEM_MESSAGE]}, "a system message among the others"),
        ("claude-sonnet-5", with_effort_in_prompt("high"), "an effort inside the prompt"),
        ("claude-sonnet-5-6", with_effort_in_prompt("max"), "the effort that this prompt sets"),
    ],
)
async def test_a_call_stays_away_from_a_model_that_would_refuse_it_and_is_told_why(stepping, model, body, cause):
    gateway = await stepping({"model": model})
    got = await gateway.messages(body)
    assert got["served-by"] == "anthropic/claude-opus-5-6"
    assert got["not-stepped"] == f"step 1, but anthropic/{model} does not take {cause}"
    assert any(cause in line for line in story_of(await gateway.record()))


async def test_claude_codes_call_moves_to_a_model_that_takes_all_of_it(stepping, provider):
    gateway = await stepping({"model": "claude-haiku-5-5", "effort": "medium"})
    body = with_effort_in_prompt("medium")
    got = await gateway.messages(body)
    assert provider.seen[0].json == body | {"model": "claude-haiku-5-5", "max_tokens": 64_000}
    assert got["not-stepped"] is None


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/anthropic/v1/messages", with_effort_in_prompt("medium")),
        (
            "/openai/v1/responses",
            CODEX | {"input": [*HI, {"type": "configuration_update", "reasoning": {"effort": "medium"}}]},
        ),
    ],
)
async def test_an_effort_that_the_prompt_sets_is_recorded_as_it_is_and_the_reply_says_why(
    stepping, provider, path, body
):
    gateway = await stepping({"effort": "low"})
    got = await gateway.post(path, body)
    record = await gateway.record()
    assert provider.seen[0].json == body
    assert (got["changed"], record.step, record.effort) == (None, 0, "medium")
    assert got["not-stepped"] == "step 1, but its prompt sets the effort, and a step never edits a prompt"


async def test_an_update_of_something_else_leaves_the_effort_to_a_step(stepping, provider):
    gateway = await stepping({"effort": "low"})
    await gateway.post("/openai/v1/responses", CODEX | {"input": [*HI, {"type": "configuration_update", "tools": []}]})
    assert provider.seen[0].json["reasoning"] == {"effort": "low", "context": "all_turns"}


async def test_gemini_clis_model_takes_an_effort(stepping, provider):
    gateway = await stepping({"effort": "low"})
    body = {"contents": [], "generationConfig": {"thinkingConfig": {"includeThoughts": True, "thinkingLevel": "HIGH"}}}
    got = await gateway.post("/gemini/v1beta/models/gemini-3.1-pro-preview-customtools:generateContent", body)
    assert got["changed"] == "effort=high>low"


async def test_an_effort_for_a_model_that_is_not_known_to_take_one_is_explained(stepping):
    gateway = await stepping({"effort": "low"})
    assert (await gateway.chat())["not-stepped"] == "step 1, but m is not known to take an effort"
