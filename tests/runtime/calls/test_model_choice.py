import asyncio
from itertools import groupby

import pytest

from swarmgate.runtime.calls import model_turn
from tests.support.provider import Says, answer, replying
from tests.support.running import HI, ours
from tests.support.virtual import CRITICAL, TRIVIAL, bench, in_virtual_time

EFFORTS = {"efforts": ["low", "medium", "high"]}
STEPS = {
    "trivial": [
        {"when": {"pressure": 0.3}, "effort": "medium"},
        {"when": {"pressure": 0.7}, "model": "small", "effort": "low"},
    ]
}
BIG = {"limits": {"tpm": 3_000_000, "burst_seconds": 10}, "steps": STEPS, **EFFORTS}
UNDER_PRESSURE = {"when": {"pressure": 0.5}}


async def converse(b, name, turns, start=0.0, **more):
    await asyncio.sleep(start)
    records = []
    for turn in range(turns):
        records.append(
            await b.call(TRIVIAL, conversation=name, turn=turn, tokens=2000 + 200 * turn, effort="high", **more)
        )
        await asyncio.sleep(4)
    return records


@in_virtual_time
async def test_conversations_keep_their_cache_while_pressure_swings():
    async with bench(BIG, small=EFFORTS) as b:

        async def swings():
            for _ in range(4):
                await asyncio.sleep(30)
                await b.loop(10, 60, CRITICAL, tokens=4000)

        *talks, _ = await asyncio.gather(*(converse(b, f"talk{n}", 20, n * 2) for n in range(30)), swings())
    later = [record for records in talks for record in records[1:]]
    assert max(r.pressure for r in later) - min(r.pressure for r in later) > 0.7
    assert sum(record.usage.cached > 0 for record in later) / len(later) > 0.9
    paths = [[step for step, _ in groupby(record.step for record in records)] for records in talks]
    assert all(path == sorted(path) for path in paths)
    assert any(len(path) > 1 for path in paths)


@in_virtual_time
async def test_a_conversation_whose_cache_has_gone_cold_chooses_afresh():
    async with bench(BIG, small=EFFORTS) as b:
        flood = asyncio.ensure_future(b.loop(5, 200, CRITICAL, tokens=4000))
        await asyncio.sleep(2)
        steps = []
        for turn, pause in enumerate([200, 400, 0]):
            steps.append((await b.call(TRIVIAL, conversation="talk", turn=turn, effort="high")).step)
            await asyncio.sleep(pause)
        await flood
        assert steps == [2, 2, 0]


@in_virtual_time
async def test_a_waiting_ticket_is_looked_at_again():
    steps = {"trivial": [{"when": {"queue_length": 5}, "model": "small"}]}
    async with bench({"limits": {"rpm": 1}, "steps": steps}) as b:
        await b.call()
        waiting = b.later(TRIVIAL)
        await asyncio.sleep(3)
        others = [b.later(CRITICAL) for _ in range(5)]
        assert ((await waiting).served_by, round((await waiting).queued_seconds, 1)) in {
            ("sim/small", 3.0),
            ("sim/small", 3.1),
        }
        await asyncio.gather(*others)


@in_virtual_time
async def test_pressure_counts_the_calls_that_conversations_are_likely_still_to_make():
    readings = {}
    for turns in (1, 4):
        async with bench({"limits": {"tpm": 600_000}}) as b:
            for number in range(20):
                await converse(b, f"earlier{number}", turns)
            burst = [b.later(tokens=5000) for _ in range(20)]
            await asyncio.sleep(0.1)
            readings[turns] = b.gate.pressure()
            await asyncio.gather(*burst)
    assert readings[1] < 0.3 < 0.6 < readings[4]


@pytest.fixture
def stepping(start):
    """Pressure is set through a tool that the agent `a` has used."""

    async def stepping(step, big="big", small=EFFORTS):
        steps = {"trivial": [UNDER_PRESSURE | step], "standard": [UNDER_PRESSURE | step]}
        gateway = await start(
            models={big: {"steps": steps, **(EFFORTS if big == "big" else {})}, "small": small}, tools={"db": {}}
        )
        lease = await gateway.post("/api/leases", {"tool": "db"}, agent="a")
        await gateway.post(f"/api/leases/{lease.json['id']}/settle")
        gateway.press = lambda: gateway.post("/api/pressure/db", {"pressure": 0.8})
        return gateway

    return stepping


async def test_a_step_applies_only_under_load_and_the_reply_says_so(stepping, provider):
    gateway = await stepping({"model": "small", "effort": "low"})
    body = {"model": "big", "reasoning_effort": "high"}
    assert (await gateway.chat(body, agent="a"))["changed"] is None
    await gateway.press()
    got = await gateway.chat(body, agent="a")
    assert got["changed"] == "model=big>small, effort=high>low"
    assert got["served-by"] == "openai/small"
    assert got["advice"] == "step-down"
    assert provider.seen[-1].json == {"model": "small", "messages": HI, "reasoning_effort": "low"}
    for spared in ({"agent": "a", "priority": "critical"}, {"agent": "a", "pin": "true"}, {"agent": "b"}, {}):
        assert (await gateway.chat(body, **spared))["changed"] is None
    assert (await gateway.post("/openai/v1/embeddings", {"model": "big", "input": "hi"}, agent="a"))["changed"] is None


async def test_gemini_is_stepped_in_its_path_and_in_the_sdks_own_spelling(stepping, provider):
    gateway = await stepping(
        {"model": "gemini-3.8-flash", "effort": "low", "max_tokens": {"scale": 0.5}}, big="gemini-4-neon"
    )
    await gateway.press()
    settings = {"thinking_config": {"thinking_level": "HIGH", "include_thoughts": True}, "max_output_tokens": 8000}
    await gateway.gemini(headers=ours(agent="a")).models.generate_content(
        model="gemini-4-neon", contents="hi", config=settings
    )
    sent = provider.seen[0].json["generationConfig"]
    assert provider.seen[0].path == "/v1/models/gemini-3.8-flash:generateContent"
    assert sent["maxOutputTokens"] == 4000
    assert sent["thinkingConfig"] == {"thinking_level": "LOW", "include_thoughts": True}


@pytest.mark.parametrize("stepped_first", [False, True])
async def test_a_signed_tool_loop_stays_with_the_model_that_began_it(stepping, provider, stepped_first):
    gateway = await stepping({"model": "small"})
    client, messages = gateway.anthropic(default_headers=ours(agent="a")), list(HI)
    if stepped_first:
        await gateway.press()
    for turn in range(4):
        provider.usually = answer(Says(signature=f"signature-of-turn-{turn}"))
        reply = await client.messages.create(model="big", max_tokens=99, messages=messages)
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": f"result {turn}"}]
        if turn == 0:  # the very same opening from another agent, which takes the other model
            provider.usually = answer(Says(signature="signature-of-a-twin"))
            await gateway.press()
            await client.messages.create(
                model="big", max_tokens=99, messages=HI, extra_headers=ours(agent="b" if stepped_first else "a")
            )
            provider.seen.pop()
    assert [seen.json["model"] for seen in provider.seen] == ["small" if stepped_first else "big"] * 4
    assert provider.seen[-1].json["messages"][1]["content"][0]["signature"] == "signature-of-turn-0"


async def test_a_response_that_the_provider_holds_is_continued_on_its_model(stepping, provider):
    gateway = await stepping({"model": "small"})
    await gateway.press()
    first = await gateway.openai().responses.create(model="big", input="hi", extra_headers=ours(agent="a"))
    await gateway.openai().responses.create(model="big", input="more", previous_response_id=first.id)
    await gateway.openai().responses.create(
        model="big", input="more", previous_response_id="resp_from_elsewhere", extra_headers=ours(agent="a")
    )
    assert [seen.json["model"] for seen in provider.seen] == ["small", "small", "big"]


async def test_an_answer_that_our_cut_spoiled_says_so_and_the_cut_backs_off(stepping, provider):
    async def needs_3000(request, seen):
        return await answer(Says(cut=seen.json["max_tokens"] < 3000))(request, seen)

    provider.usually, gateway = needs_3000, await stepping({"max_tokens": {"scale": 0.1}})
    await gateway.press()
    first, second = [await gateway.chat({"model": "big", "max_tokens": 8000}, agent="a") for _ in range(2)]
    assert (first["changed"], first["cut-short"]) == ("max_tokens=8000>800", "true")
    assert (second["changed"], second["cut-short"]) == ("max_tokens=8000>4400", None)
    assert sum(record.truncated_by_step for record in gateway.records) == 1


async def test_a_prompt_is_not_sent_to_a_model_that_is_too_small_for_it(stepping):
    gateway = await stepping({"model": "small", "effort": "low"}, small={"context_window": 32_000})
    await gateway.press()
    got = await gateway.chat(
        {"model": "big", "reasoning_effort": "high", "messages": [{"role": "user", "content": "x" * 600_000}]},
        agent="a",
    )
    assert (got["served-by"], got["changed"]) == ("openai/big", "effort=high>low")


@pytest.mark.parametrize(
    ("path", "members"),
    [
        ("chat/completions", {"stop": ["END"]}),
        ("chat/completions", {"functions": [{"name": "look"}]}),
        ("responses", {"top_logprobs": 3}),
    ],
)
async def test_a_step_is_not_taken_to_a_model_that_refuses_one_of_the_calls_options(stepping, path, members):
    gateway = await stepping({"model": "gpt-6-astra"})
    await gateway.press()
    plain = await gateway.post(f"/openai/v1/{path}", {"model": "big"}, agent="a")
    demanding = await gateway.post(f"/openai/v1/{path}", {"model": "big", **members}, agent="a")
    assert (plain["served-by"], demanding["served-by"]) == ("openai/gpt-6-astra", "openai/big")


@pytest.mark.parametrize(
    ("path", "members", "changed"),
    [
        ("responses", {}, "effort=default>low, max_tokens=default>500"),
        (
            "responses",
            {"input": [{"type": "configuration_update", "reasoning": {"effort": "high"}}]},
            "max_tokens=default>500",
        ),
        ("responses", {"reasoning": {"experimental": {"persistent": True}}}, "max_tokens=default>500"),
        ("responses/compact", {}, None),
        ("completions", {"prompt": "hi"}, "max_tokens=default>500"),
    ],
)
async def test_a_step_leaves_alone_the_knobs_that_a_call_has_no_place_for(stepping, path, members, changed):
    gateway = await stepping({"effort": "low", "max_tokens": 500})
    await gateway.press()
    got = await gateway.post(f"/openai/v1/{path}", {"model": "big", **members}, agent="a")
    assert got["changed"] == changed


@pytest.mark.parametrize(("step", "then"), [("anthropic/small", "anthropic/big"), ("local/small", "local/small")])
async def test_a_signed_call_too_big_for_its_step_goes_back_only_on_the_same_account(start, provider, step, then):
    small = {"small": {"context_window": 32_000}}
    own = {"base_url": provider.url, "models": {"big": {"steps": {"standard": [{"model": step}]}}, **small}}
    gateway = await start(models=small, providers={"anthropic": own})
    provider.usually = answer(Says(signature="signature-of-the-small-one"))
    first = await gateway.messages({"model": "big"})
    answered = {"role": "assistant", "content": first.json["content"]}
    messages = [*HI, answered, {"role": "user", "content": "x" * 600_000}]
    second = await gateway.messages({"model": "big", "messages": messages})
    assert (first["served-by"], second["served-by"]) == (step, then)


@pytest.mark.parametrize(("first", "then", "efforts"), [("b", "a", "high high low"), ("a", "b", "low low high")])
async def test_a_call_that_resumes_another_keeps_its_step(stepping, provider, monkeypatch, first, then, efforts):
    monkeypatch.setattr(model_turn, "CACHE_TTL_SECONDS", 0)  # so that no warm cache keeps it there
    gateway, body = await stepping({"effort": "low"}), {"model": "big", "output_config": {"effort": "high"}}
    await gateway.press()
    provider.script.append(replying({"type": "message", "id": "msg_0123456789", "content": []}))
    await gateway.messages(body, agent=first)
    await gateway.messages(body | {"thread": {"previous_message_id": "msg_0123456789"}}, agent=then)
    await gateway.messages(body, agent=then)
    assert [seen.json["output_config"]["effort"] for seen in provider.seen] == efforts.split()


@pytest.mark.parametrize("priority", ["standard", "critical"])
async def test_a_call_that_resumes_another_keeps_the_very_cap_that_cut_it(stepping, provider, priority):
    gateway, body = await stepping({"max_tokens": {"scale": 0.1}}), {"model": "big", "max_tokens": 8000}
    provider.script.append(replying({"type": "message", "id": "msg_0123456789", "stop_reason": "max_tokens"}))
    await gateway.press()
    await gateway.messages(body, agent="a")
    await gateway.messages(body | {"thread": {"previous_message_id": "msg_0123456789"}}, agent="a", priority=priority)
    assert [seen.json["max_tokens"] for seen in provider.seen] == [800, 800]


async def test_a_call_that_resumes_another_with_knobs_of_its_own_is_only_ever_lowered(stepping, provider):
    gateway = await stepping({"effort": "medium"})
    provider.script.append(replying({"type": "message", "id": "msg_0123456789"}))
    await gateway.press()
    await gateway.messages({"model": "big", "output_config": {"effort": "high"}}, agent="a")
    own = {"max_tokens": 8000, "output_config": {"effort": "low"}, "thread": {"previous_message_id": "msg_0123456789"}}
    await gateway.messages({"model": "big", **own}, agent="a")
    assert provider.seen[1].json.items() >= own.items()


@pytest.mark.parametrize(
    ("asked_api", "sent_api", "cap_name"),
    [("openai", "compatible", "max_tokens"), ("compatible", "openai", "max_completion_tokens")],
)
async def test_an_added_cap_has_the_name_that_the_steps_provider_reads(start, provider, asked_api, sent_api, cap_name):
    step = {"when": {"pressure": 0}, "model": "other/small", "max_tokens": 500}
    shared = {"base_url": f"{provider.url}/v1", "api_key": "sk-ours"}
    first = {"api": asked_api, "models": {"m": {"steps": {"standard": [step]}}}, **shared}
    gateway = await start(providers={"first": first, "other": {"api": sent_api, **shared}})
    await gateway.chat(provider="first")
    assert provider.seen[0].json == {"model": "small", "messages": HI, cap_name: 500}


async def test_of_two_caps_in_one_call_the_one_in_force_moves_to_the_other_model(stepping, provider):
    gateway = await stepping({"model": "gpt-6-luna"})
    await gateway.press()
    await gateway.chat({"model": "big", "max_tokens": 5000, "max_completion_tokens": 100}, agent="a")
    assert provider.seen[0].json["max_completion_tokens"] == 100
    assert "max_tokens" not in provider.seen[0].json


async def test_a_step_is_not_taken_to_a_model_whose_limit_the_call_can_never_fit(stepping):
    gateway = await stepping({"model": "small"}, small={"limits": {"tpm": 1000}})
    await gateway.press()
    assert (await gateway.chat({"model": "big", "max_tokens": 5000}, agent="a"))["served-by"] == "openai/big"


async def test_a_streamed_response_can_be_continued_before_its_stream_has_closed(stepping, provider):
    gateway = await stepping({"model": "small"})
    await gateway.press()
    provider.script.append(answer(hold=asyncio.Event().wait, hold_after=2))
    stream = await gateway.openai().responses.create(
        model="big", input="hi", stream=True, extra_headers=ours(agent="a")
    )
    await gateway.openai().responses.create(
        model="big", input="more", previous_response_id=(await anext(stream)).response.id
    )
    assert provider.seen[1].json["model"] == "small"
