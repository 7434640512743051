import asyncio
from contextlib import AsyncExitStack

import pytest

from swarmgate.core.quality.outcomes import Group
from swarmgate.runtime.quality import finder
from swarmgate.store.ledger.database import rows
from tests.support.provider import Says, answer, error, replying
from tests.support.running import HI, Running, ours, until

SMALL_WHEN_TRIVIAL = {"steps": {"trivial": [{"model": "small"}]}, "quality": {"control_share": 0}}
KEYS = [{"name": name, "key": f"secret-of-{name}"} for name in ("mine", "theirs")]


def learned(gateway, agent="", priority="standard", key=""):
    group = Group(key, agent, "openai/m", priority, "normal")
    return [(outcome.step, outcome.score) for outcome in gateway.node.models.losses.outcomes_of(group)]


def score(gateway, key=None, **body):
    return gateway.post("/api/outcomes", body, key=key)


async def test_every_gated_reply_has_the_id_that_the_ledger_has(start, provider, ledger_address, ledger_settings):
    budgets = [{"agent": "poor", "calls": 0, "per": "day"}]
    gateway = await start(tools={"db": {"url": provider.url}}, budgets=budgets, **ledger_settings)
    whole = await gateway.openai().chat.completions.with_raw_response.create(model="m", messages=HI)
    async with gateway.anthropic().messages.stream(model="m", max_tokens=9, messages=HI) as stream:
        await stream.until_done()
    gemini = await gateway.gemini().models.generate_content(model="m", contents="hi")
    provider.script.append(error(400))
    others = [await gateway.chat(), await gateway.chat(agent="poor"), await gateway.get("/tools/db/rows")]
    assert [got.status for got in others] == [400, 429, 200]
    headers = [whole.headers, stream.response.headers, gemini.sdk_http_response.headers, *(o.headers for o in others)]
    ids = {each["x-swarmgate-call"] for each in headers}
    assert len(ids) == 6
    await until(lambda: {call_id for (call_id,) in rows([ledger_address], "SELECT call_id FROM calls")} == ids)


async def test_a_second_score_replaces_the_first(start):
    gateway = await start(SMALL_WHEN_TRIVIAL)
    call = (await gateway.chat(priority="trivial"))["call"]
    assert (await score(gateway, call=call, score=1)).json == {"outcomes": 1, "complete": True}
    await score(gateway, call=call, score=0.25)
    assert learned(gateway, priority="trivial") == [("model openai/small", 0.25)]


async def test_a_stream_can_be_scored_before_it_has_ended(start, provider):
    gateway = await start()
    provider.hold(after=2)
    stream = await gateway.openai().chat.completions.create(model="m", messages=HI, stream=True)
    assert (await score(gateway, call=stream.response.headers["x-swarmgate-call"], score=1)).status == 200
    provider.release()
    assert learned(gateway) == [("", 1)]


@pytest.mark.parametrize("calls_in_memory", [5_000, 0])
async def test_a_task_is_scored_with_those_beneath_it_once_for_each_agent(
    start, monkeypatch, ledger_settings, calls_in_memory
):
    monkeypatch.setattr(finder, "ENDED_CALLS_MAX", calls_in_memory)
    gateway = await start(**ledger_settings)
    calls = [("pr", "lead"), ("pr/a", "coder"), ("pr/a/b", "coder"), ("pr-2", "other"), ("pr0", "other")]
    for task, agent in reversed(calls):
        await gateway.chat(task=task, agent=agent)

    async def is_scored():
        return (await score(gateway, task="pr", score=1)).json.get("outcomes") == 2

    await until(is_scored)
    assert [learned(gateway, agent) for agent in ("lead", "coder", "other")] == [[("", 1)], [("", 1)], []]


async def test_a_score_for_work_that_no_model_did_is_taken_and_teaches_nothing(start, provider):
    gateway = await start(tools={"db": {"url": provider.url}}, budgets=[{"agent": "poor", "calls": 0, "per": "day"}])
    for got in (await gateway.get("/tools/db/rows"), await gateway.chat(agent="poor")):
        assert (await score(gateway, call=got["call"], score=0)).json["outcomes"] == 0


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"call": "0" * 24, "score": 1}, 404, "This key has made no call with the id"),
        ({"call": "chatcmpl-1", "score": 1}, 404, "x-swarmgate-call"),
        ({"task": "' OR 1=1 --", "score": 1}, 404, "no call in a task named"),
        ({"task": "t", "score": 1.5}, 400, "score"),
        ({"task": "t", "score": -1}, 400, "score"),
        ({"task": "t", "score": "good"}, 400, "score"),
        ({"task": "t"}, 400, "score"),
        ({"task": "t" * 2_000, "score": 1}, 400, "task"),
        ({"score": 1}, 400, "either a `call` or a `task`"),
        ({"task": "", "score": 1}, 400, "either a `call` or a `task`"),
        ({"call": "0" * 24, "task": "t", "score": 1}, 400, "either a `call` or a `task`"),
    ],
    ids=lambda value: "",
)
async def test_a_mistaken_score_gets_its_cause(start, body, status, cause):
    gateway = await start()
    await gateway.chat(task="t")
    got = await score(gateway, **body)
    assert got.status == status
    assert cause in got.message
    assert learned(gateway) == []


async def test_a_key_scores_only_its_own_work_now_and_after_a_restart(stack, provider, tmp_path, ledger_settings):
    providers = {"openai": {"base_url": f"{provider.url}/v1"}}
    settings = {"providers": providers, "keys": KEYS, **ledger_settings}

    async def refuse_theirs(gateway):
        for subject in ({"call": calls[0]}, {"task": "t"}):
            assert (await score(gateway, "secret-of-theirs", score=0, **subject)).status == 404

    async with AsyncExitStack() as first_run:
        gateway = await Running.start(first_run, settings)
        prompt = {"messages": [{"role": "user", "content": "a private question"}]}
        calls = [(await gateway.chat(prompt, key="secret-of-mine", task="t"))["call"] for _ in range(2)]
        await refuse_theirs(gateway)
        await score(gateway, "secret-of-mine", call=calls[0], score=1)

    gateway = await Running.start(stack, settings)
    assert learned(gateway, key="mine") == [("", 1)]
    await refuse_theirs(gateway)
    for call in calls:
        await score(gateway, "secret-of-mine", call=call, score=0.5)
    assert learned(gateway, key="mine") == [("", 0.5)] * 2
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"private question" not in stored
    assert b"the provider" not in stored


async def test_a_difficulty_takes_any_letter_case_and_a_wrong_one_is_named(start):
    gateway = await start()
    await gateway.chat(difficulty="Hard")
    assert (await gateway.record()).difficulty == "hard"
    got = await gateway.chat(difficulty="tricky")
    assert got.status == 400
    assert "use easy, normal or hard" in got.message


async def test_hard_calls_are_spared_through_the_sdk(start, provider):
    model = {"limits": {"concurrency": 1}, "steps": {"standard": [{"when": {"queue_length": 2}, "model": "small"}]}}
    gateway = await start(model)
    client = gateway.openai().chat.completions.with_raw_response
    provider.hold()

    def ask(difficulty):
        return gateway.later(client.create(model="m", messages=HI, extra_headers=ours(difficulty=difficulty)))

    for count in range(1, 4):
        ask("easy")
        await until(lambda count=count: gateway.waiting + len(provider.seen) == count)
    easy = ask("easy")
    await until(lambda: len(provider.seen) == 2)
    hard = ask("hard")
    await until(lambda: gateway.waiting + len(provider.seen) == 5)
    provider.release()
    easy, hard = await asyncio.gather(easy, hard)
    assert easy.headers["x-swarmgate-served-by"] == "openai/small"
    assert hard.headers["x-swarmgate-served-by"] == "openai/m"


CALLS = {
    "chat": ("/openai/v1/chat/completions", {"model": "m", "messages": HI}),
    "responses": ("/openai/v1/responses", {"model": "m", "input": "hi"}),
    "messages": ("/anthropic/v1/messages", {"model": "m", "max_tokens": 9, "messages": HI}),
    "gemini": ("/gemini/v1beta/models/m:generateContent", {"contents": [{"parts": [{"text": "hi"}]}]}),
}


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("wire", CALLS)
async def test_an_answer_with_no_text_counts_as_empty_even_if_it_has_thinking(start, provider, wire, streams):
    gateway = await start()
    path, body = CALLS[wire]
    if streams and wire == "gemini":
        path = path.replace("generateContent", "streamGenerateContent?alt=sse")
    elif streams:
        body = body | {"stream": True}
    provider.script.extend([answer(Says(words=("",), signature="signed-thinking")), answer(Says(words=("word",) * 40))])
    for number, is_empty in enumerate([True, False], 1):
        await gateway.post(path, body)
        assert (await gateway.record(number)).answer_is_empty == is_empty


@pytest.mark.parametrize(
    ("wire", "reply"),
    [
        ("chat", {"choices": [{"message": {"content": None, "tool_calls": [{"function": {"name": "f"}}]}}]}),
        ("responses", {"status": "completed", "output": [{"type": "function_call", "name": "f"}]}),
        ("messages", {"type": "message", "content": [{"type": "tool_use", "name": "f", "input": {}}]}),
        ("gemini", {"candidates": [{"content": {"parts": [{"functionCall": {"name": "f"}}]}, "finishReason": "STOP"}]}),
    ],
)
async def test_a_call_of_a_tool_is_no_empty_answer(start, provider, wire, reply):
    gateway = await start()
    provider.usually = replying(reply)
    await gateway.post(*CALLS[wire])
    record = await gateway.record()
    assert record.outcome == "ok"
    assert not record.answer_is_empty
