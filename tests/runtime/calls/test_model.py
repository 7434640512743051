"""Retries and fallbacks, over real sockets."""

import asyncio

import openai
import pytest

from swarmgate.core import health
from swarmgate.sim.scenarios.faults.invariants import check_drained
from tests.support.provider import TEXT, answer, error, hang, open_stream, reset, sse
from tests.support.running import HI, until

DAILY = [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}, {"retryDelay": "2s"}]


@pytest.mark.parametrize("failure", [hang, reset, error(504)])
async def test_calls_succeed_again_after_twenty_failures(start, provider, monkeypatch, failure):
    monkeypatch.setattr(health, "PROBE_INTERVAL_SECONDS", 0.02)
    provider.script.extend([failure] * 20)
    gateway = await start(provider_settings={"timeout_seconds": 0.2 if failure is hang else 60})
    statuses = []
    while 200 not in statuses:
        statuses += [got.status for got in await asyncio.gather(*(gateway.chat() for _ in range(3)))]
    assert not provider.script
    assert set(statuses) <= {200, 502, 503, 504}
    check_drained(gateway.node)


async def test_endless_429s_cost_at_most_three_attempts_a_call(start, provider):
    provider.usually = error(429, {"retry-after-ms": "10"}, code="rate_limit_exceeded")
    client = (await start()).openai()
    ends = await asyncio.gather(
        *(client.chat.completions.create(model="m", messages=HI) for _ in range(10)), return_exceptions=True
    )
    assert all(isinstance(end, openai.APIStatusError) for end in ends)
    assert len(provider.seen) <= 30


async def test_no_attempt_follows_once_the_caller_has_left(start, provider):
    provider.usually, gateway = error(429, {"retry-after": "30"}), await start()
    call = gateway.later(gateway.chat())
    await until(lambda: provider.seen and gateway.waiting)
    call.cancel()
    assert ((await gateway.record()).attempts, gateway.waiting) == (1, 0)


async def test_a_400_is_tried_once(start, provider):
    provider.usually = error(400)
    with pytest.raises(openai.BadRequestError):
        await (await start()).openai().chat.completions.create(model="m", messages=HI)
    assert len(provider.seen) == 1


async def test_a_passing_failure_is_retried_unseen(start, provider):
    provider.script.extend([error(429, {"retry-after-ms": "5"}), error(529)])
    gateway = await start()
    assert ((await gateway.chat()).status, gateway.records[0].attempts) == (200, 3)


@pytest.mark.parametrize(
    "spent",
    [
        error(429, type="insufficient_quota"),
        error(429, details={"error_code": "enforced_spend_limit_reached"}),
        error(429, details=DAILY),
        error(402),
    ],
)
async def test_an_account_out_of_money_fails_at_once_and_is_not_probed_in_a_loop(start, provider, spent):
    provider.usually, gateway = spent, await start()
    for _ in range(5):
        with pytest.raises(openai.APIStatusError):
            await gateway.openai().chat.completions.create(model="m", messages=HI)
    assert (len(provider.seen), len(gateway.records)) == (1, 5)
    assert (await gateway.gate("openai/m"))["state"] == "out-of-money"


@pytest.fixture
async def falling_back(start, provider):
    backup = {"api": "azure", "base_url": provider.url, "api_key": "azure-key"}
    models = {"m": {"fallbacks": ["backup/spare"]}}
    return await start(providers={"openai": {"base_url": f"{provider.url}/v1", "models": models}, "backup": backup})


async def error_after_opening(request, seen):
    response = await answer(stop_after=1)(request, seen)
    await response.write(sse({"error": {"message": "Overloaded.", "type": "server_error"}}))
    return response


async def closes_at_once(request, seen):
    return await open_stream(request)


@pytest.mark.parametrize("failure", [error(429, type="insufficient_quota"), reset, error_after_opening, closes_at_once])
async def test_a_fallback_answers_up_to_the_moment_the_caller_has_seen_anything(falling_back, provider, failure):
    async def behave(request, seen):
        return await (answer() if "api-key" in seen.headers else failure)(request, seen)

    provider.usually = behave
    stream = await falling_back.openai().chat.completions.create(model="m", messages=HI, stream=True)
    assert [chunk.choices[0].delta.content async for chunk in stream] == [
        "",
        "Hello",
        " from",
        " the",
        " provider",
        None,
    ]
    assert stream.response.headers["x-swarmgate-served-by"] == "backup/spare"
    assert stream.response.headers["x-swarmgate-changed"] == "model=m>spare"
    assert provider.seen[-1].path == "/openai/v1/chat/completions"
    assert "authorization" not in provider.seen[-1].headers


async def test_with_a_fallback_a_streams_status_line_waits_for_content(falling_back, provider):
    provider.hold(after=1)
    opening = asyncio.ensure_future(falling_back.openai().chat.completions.create(model="m", messages=HI, stream=True))
    await until(lambda: provider.open)
    await falling_back.status()
    assert not opening.done()
    provider.release()
    assert "".join([chunk.choices[0].delta.content or "" async for chunk in await opening]) == TEXT


async def test_a_pinned_or_signed_call_never_falls_back(falling_back, provider):
    provider.usually = error(402)
    assert (await falling_back.chat(pin="true")).status == 402
    signed = await falling_back.post("/openai/v1/responses", {"model": "m", "previous_response_id": "resp_1"})
    assert signed["reason"] == "unavailable"
    assert len(provider.seen) == 1


async def test_calls_fall_back_during_a_pause_that_would_outlast_them(falling_back, provider):
    provider.script.append(error(429, {"retry-after": "1800"}))
    assert [(await falling_back.chat())["served-by"] for _ in range(2)] == ["backup/spare"] * 2
