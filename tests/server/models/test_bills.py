"""A call is billed for what was served, as its reply tells it."""

import pytest

from tests.support.provider import replying, sse, streaming
from tests.support.reference_bills import published_dollars
from tests.support.running import HI

SONNET = "claude-sonnet-4-5"
OPUS = "claude-opus-4-8"
GPT = "gpt-6.2-sol"
TOKENS = {"input_tokens": 1_000, "output_tokens": 200}
CHAT_TOKENS = {"prompt_tokens": 1_000, "completion_tokens": 200}
HOUR_WRITES = {"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 100_000}


class Billing:
    """Each method makes one call, which the provider answers with the given usage, and returns its record."""

    def __init__(self, start, provider):
        self._start = start
        self._provider = provider
        self.settings = {}  # of the provider

    async def claude(self, model, usage, *, stream=False, **asked):
        message = {"type": "message", "model": model, "content": [], "stop_reason": "end_turn", "usage": usage}
        opening = {name: value for name, value in usage.items() if name not in ("iterations", "server_tool_use")}
        closing = {name: value for name, value in usage.items() if name not in opening or name == "output_tokens"}
        events = [
            {"type": "message_start", "message": {"model": model, "usage": opening | {"output_tokens": 1}}},
            *[{"type": "content_block_delta", "delta": {"text": "word " * 20}}] * 30,
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": closing},
            {"type": "message_stop"},
        ]
        behaviour = streaming(*map(sse, events)) if stream else replying(message)
        body = {"model": model, "max_tokens": 500, "messages": HI, "stream": stream, **asked}
        return await self.call("anthropic", "v1/messages", body, behaviour)

    async def chat(self, provider, model, usage, asked=None, **served):
        reply = {"model": model, "choices": [{"message": {}, "finish_reason": "stop"}], "usage": usage, **served}
        body = {"model": model, "messages": HI, **(asked or {})}
        return await self.call(provider, "v1/chat/completions", body, replying(reply))

    async def responses(self, **served):
        reply = {"model": GPT, "status": "completed", "usage": TOKENS, **served}
        return await self.call("openai", "v1/responses", {"model": GPT, "input": "hi"}, replying(reply))

    async def gemini(self, model, usage, **candidate):
        usage = {"promptTokenCount": 1_000, "candidatesTokenCount": 200, **usage}
        reply = {"modelVersion": model, "candidates": [{"finishReason": "STOP", **candidate}], "usageMetadata": usage}
        return await self.call("gemini", f"v1beta/models/{model}:generateContent", {"contents": []}, replying(reply))

    async def call(self, provider, path, body, behaviour):
        api = provider if provider in ("openai", "anthropic", "gemini") else "compatible"
        settings = {"api": api, "base_url": self._provider.url, **self.settings}
        gateway = await self._start(providers={provider: settings})
        self._provider.script.append(behaviour)
        assert (await gateway.post(f"/{provider}/{path}", body)).status == 200
        return await gateway.record()


@pytest.fixture
def billing(start, provider):
    return Billing(start, provider)


both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@both_ways
@pytest.mark.parametrize(("life", "dollars"), [("1h", 0.60), ("5m", 0.375)])
async def test_a_cache_write_is_priced_by_its_life(billing, life, dollars, stream):
    usage = HOUR_WRITES | {"cache_creation": {f"ephemeral_{life}_input_tokens": 100_000}}
    assert (await billing.claude(SONNET, usage, stream=stream)).dollars == pytest.approx(dollars)


async def test_the_request_tells_the_life_of_a_write_where_the_reply_does_not(billing):
    record = await billing.claude(SONNET, HOUR_WRITES, cache_control={"type": "ephemeral", "ttl": "1h"})
    assert record.dollars == pytest.approx(0.60)


@pytest.mark.parametrize(("asked", "served"), [("priority", "priority"), ("priority", "default"), ("auto", "fast")])
async def test_the_tier_that_was_served_is_billed(billing, asked, served):
    record = await billing.chat("openai", GPT, CHAT_TOKENS, {"service_tier": asked}, service_tier=served)
    assert record.dollars == published_dollars("openai", GPT, served, **TOKENS)
    assert (record.dollars == published_dollars("openai", GPT, **TOKENS)) == (served == "default")


@both_ways
@pytest.mark.parametrize("served", ["fast", "standard"])
async def test_the_speed_that_was_served_is_billed(billing, served, stream):
    record = await billing.claude(OPUS, TOKENS | {"speed": served}, speed="fast", stream=stream)
    assert record.dollars == published_dollars("anthropic", OPUS, served, **TOKENS)
    assert (record.dollars == published_dollars("anthropic", OPUS, **TOKENS)) == (served == "standard")


async def test_a_models_own_factor_for_a_tier_comes_before_the_published_price_and_the_default_after_it(billing):
    billing.settings = {"default_price": {"input": 1, "tiers": {"priority": 5}}}
    record = await billing.responses(service_tier="priority")
    assert record.dollars == published_dollars("openai", GPT, "priority", **TOKENS)
    billing.settings = {"models": {GPT: {"price": {"tiers": {"priority": 5}}}}}
    record = await billing.responses(service_tier="priority")
    assert record.dollars / 5 == published_dollars("openai", GPT, **TOKENS)


@both_ways
@pytest.mark.parametrize(("place", "factor"), [("us", 1.1), ("global", 1), ("not_available", 1)])
async def test_work_that_was_kept_in_the_united_states_costs_a_tenth_more(billing, place, factor, stream):
    record = await billing.claude(OPUS, TOKENS | {"inference_geo": place}, inference_geo="us", stream=stream)
    assert record.dollars / factor == published_dollars("anthropic", OPUS, **TOKENS)


async def test_long_context_has_its_own_price(billing):
    record = await billing.chat("openai", GPT, {"prompt_tokens": 600_000, "completion_tokens": 0})
    assert record.dollars == published_dollars("openai", GPT, input_tokens=600_000)
    assert record.dollars / 6 != published_dollars("openai", GPT, input_tokens=100_000)


async def test_audio_tokens_have_their_own_price(billing):
    details = {"prompt_tokens_details": {"audio_tokens": 900}, "completion_tokens_details": {"audio_tokens": 150}}
    record = await billing.chat("openai", "gpt-audio", CHAT_TOKENS | details)
    audio = {"input_audio_tokens": 900, "output_audio_tokens": 150}
    assert record.dollars == published_dollars("openai", "gpt-audio", **TOKENS, **audio)


async def test_geminis_images_have_their_own_price(billing):
    model = "gemini-2.5-flash-image"
    record = await billing.gemini(model, {"candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 150}]})
    assert record.dollars == published_dollars("google", model, **TOKENS, output_image_tokens=150)


@both_ways
async def test_anthropics_web_searches_are_billed(billing, stream):
    record = await billing.claude(OPUS, TOKENS | {"server_tool_use": {"web_search_requests": 5}}, stream=stream)
    assert record.dollars == published_dollars("anthropic", OPUS, **TOKENS, web_searches=5)


async def test_openais_searches_are_billed_and_the_pages_that_it_opens_are_not(billing):
    actions = [{"type": "web_search_call", "action": {"type": kind}} for kind in ["search"] * 5 + ["open_page"]]
    record = await billing.responses(output=[*actions, {"type": "file_search_call"}])
    assert record.dollars == published_dollars("openai", GPT, **TOKENS, web_searches=5, storage_searches=1)
    assert not record.unpriced


@pytest.mark.parametrize(("model", "billed"), [("gemini-2.5-flash", 1), ("gemini-3-flash-preview", 5)])
async def test_grounding_is_billed_by_the_prompt_or_by_the_query(billing, model, billed):
    record = await billing.gemini(model, {}, groundingMetadata={"webSearchQueries": list("abcde")})
    assert record.dollars == published_dollars("google", model, **TOKENS, web_searches=billed)


async def test_searches_without_a_rate_leave_the_call_partly_unpriced(billing):
    usage = CHAT_TOKENS | {"server_tool_use_details": {"web_search_requests": 2}}
    record = await billing.chat("openrouter", "z-ai/glm-4.6", usage)
    assert record.dollars == published_dollars("openrouter", "z-ai/glm-4.6", **TOKENS)
    assert record.unpriced


@pytest.mark.parametrize(
    "reasoning", [{"reasoning_tokens": 3_000}, {"completion_tokens_details": {"reasoning_tokens": 3_000}}]
)
async def test_reasoning_outside_the_completion_tokens_is_output(billing, reasoning):
    record = await billing.chat("xai", "grok-4", CHAT_TOKENS | reasoning | {"total_tokens": 4_200})
    assert (record.usage.input, record.usage.output) == (1_000, 3_200)
    assert record.dollars == published_dollars("x-ai", "grok-4", input_tokens=1_000, output_tokens=3_200)


@pytest.mark.parametrize("name", ["num_cached_tokens", "prompt_cache_hit_tokens", "cached_tokens"])
async def test_cache_reads_outside_the_details_are_priced_as_such(billing, name):
    record = await billing.chat("mistral", "mistral-medium-latest", CHAT_TOKENS | {name: 900})
    assert record.dollars == published_dollars("mistral", "mistral-medium-latest", **TOKENS, cache_read_tokens=900)


async def test_groqs_streams_have_their_usage_in_a_member_of_their_own(billing):
    last = {"choices": [{"delta": {}, "finish_reason": "stop"}], "x_groq": {"usage": CHAT_TOKENS}}
    body = {"model": "openai/gpt-oss-120b", "messages": HI, "stream": True}
    record = await billing.call("groq", "chat/completions", body, streaming(sse(last), sse("[DONE]")))
    assert record.dollars == published_dollars("groq", body["model"], **TOKENS)


@both_ways
@pytest.mark.parametrize(
    "work", [{"type": "advisor_message", "model": OPUS}, {"type": "compaction"}], ids=["advisor", "compaction"]
)
async def test_work_outside_the_totals_is_added_at_the_price_of_its_model(billing, work, stream):
    apart = {"input_tokens": 5_000, "output_tokens": 700}
    usage = TOKENS | {"iterations": [{"type": "message", **TOKENS}, work | apart]}
    record = await billing.claude(SONNET, usage, stream=stream)
    own = published_dollars("anthropic", SONNET, **TOKENS).expected
    assert (record.usage.input, record.usage.output) == (6_000, 900)
    assert record.dollars - own == published_dollars("anthropic", work.get("model", SONNET), **apart)
    assert not record.unpriced


async def test_an_advisor_without_a_price_leaves_the_call_partly_unpriced(billing):
    usage = TOKENS | {"iterations": [{"type": "advisor_message", "model": "unheard-of", **TOKENS}]}
    assert (await billing.claude(SONNET, usage)).unpriced


@pytest.mark.parametrize("output_tokens", [0, 50])
async def test_a_model_that_declined_is_billed_only_if_it_had_begun_to_answer(billing, output_tokens):
    declined = {"input_tokens": 1_000, "output_tokens": output_tokens}
    iterations = [{"type": "message", "model": OPUS, **declined}, {"type": "fallback_message", "model": SONNET}]
    record = await billing.claude(OPUS, TOKENS | {"iterations": iterations}, stream=True)
    for_declining = published_dollars("anthropic", OPUS, **declined).expected if output_tokens else 0
    assert record.dollars - for_declining == published_dollars("anthropic", SONNET, **TOKENS)


@pytest.mark.parametrize(
    "figure",
    [
        {"cost": 0.25},
        {"cost": 0.05, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}},
        {"cost": {"total_cost": 0.25}},
        {"cost_in_usd_ticks": 2_500_000_000},
    ],
)
async def test_a_providers_own_figure_comes_first(billing, figure):
    record = await billing.chat("openrouter", "z-ai/glm-4.6", CHAT_TOKENS | figure)
    assert record.dollars == pytest.approx(0.25)


async def test_an_answer_whose_counts_are_all_zero_is_estimated(billing):
    output = [{"type": "message", "content": [{"type": "output_text", "text": "word" * 100}]}]
    record = await billing.responses(usage={"input_tokens": 0, "output_tokens": 0}, output=output)
    assert record.usage.estimated
    assert record.usage.output == 100
    assert record.dollars > 0


@pytest.mark.parametrize("so_far", [{"trafficType": "ON_DEMAND"}, {"promptTokenCount": 7}], ids=["vertex", "gemini"])
async def test_a_stream_of_geminis_that_breaks_before_its_counts_is_estimated(billing, so_far):
    event = {"candidates": [{"content": {"parts": [{"text": "word" * 100}]}}], "usageMetadata": so_far}
    path = "v1beta/models/gemini-2.5-flash:streamGenerateContent?alt=sse"
    record = await billing.call("gemini", path, {"contents": []}, streaming(sse(event)))
    assert record.usage.estimated
    assert record.usage.output == 100
    assert record.dollars > 0


async def test_a_model_without_a_price_shows_as_unpriced(billing):
    record = await billing.chat("openai", "unheard-of", CHAT_TOKENS)
    assert (record.dollars, record.unpriced) == (None, True)


async def test_a_fallback_from_a_free_model_to_an_unknown_one_is_not_free(billing):
    asked = {"model": "google/gemini-2.0-flash-exp:free"}
    record = await billing.chat("openrouter", "maker/unheard-of", CHAT_TOKENS, asked)
    assert (record.dollars, record.unpriced) == (None, True)


@pytest.mark.parametrize(("served", "is_guess"), [("z-ai/glm-4.6-new-snapshot", False), ("maker/unheard-of", True)])
async def test_an_unlisted_model_in_the_reply_takes_the_price_of_the_one_asked_for(billing, served, is_guess):
    record = await billing.chat("openrouter", served, CHAT_TOKENS, {"model": "z-ai/glm-4.6"})
    assert record.dollars == published_dollars("openrouter", "z-ai/glm-4.6", **TOKENS)
    assert record.unpriced == is_guess
