"""Retries and fallbacks, over real sockets."""

import asyncio

import openai
import pytest

from swarmgate.core import tuning
from swarmgate.sim.scenarios.faults.invariants import check_drained
from tests.support.provider import TEXT, answer, error, hang, open_stream, reset, sse
from tests.support.running import HI, until

DAILY = [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}, {"retryDelay": "2s"}]


@pytest.mark.parametrize("failure", [hang, reset, error(504)])
async def test_calls_succeed_again_after_twenty_failures(start, provider, monkeypatch, failure):
    monkeypatch.setattr(tuning, "PROBE_GAP_SECONDS_MAX", 0.02)
    provider.script.extend([failure] * 20)
    gateway = await start(provider_settings={"timeout_seconds": 0.2 if failure is hang else 60})
    statuses = []
    while 200 not in statuses:
        statuses += [got.status for got in await asyncio.gather(*(gateway.chat() for _ in range(3)))]
    assert not provider.script
    assert set(statuses) <= {200, 502, 503, 504}
    check_drained(gateway.node)


async def test_a_passing_overload_is_left_to_the_sdks_own_retries(start, provider):
    provider.script.extend([error(529, {"retry-after-ms": "10"})] * 9)
    client = (await start()).anthropic(max_retries=10)
    reply = await client.messages.create(model="m", max_tokens=10, messages=HI)
    assert reply.content[0].text == TEXT


async def test_our_retries_do_not_multiply_with_the_sdks(start, provider):
    provider.usually = error(500, {"retry-after-ms": "10"})
    with pytest.raises(openai.InternalServerError):
        await (await start()).openai().chat.completions.create(model="m", messages=HI)
    assert len(provider.seen) == 5


@pytest.mark.parametrize("headers", [{"retry-after": "86400"}, {"x-should-retry": "false"}])
async def test_a_429_that_no_wait_would_mend_is_told_at_once_and_holds_nobody_else(start, provider, headers):
    provider.script.extend([error(429, headers)] * 10)
    gateway = await start()
    for _ in range(10):
        told = await gateway.chat()
        assert told.status == 429
        assert headers.items() <= told.headers.items()
    assert (await gateway.chat())["queued-ms"] == "0"
    assert (await gateway.gate("openai/m"))["limits"] == []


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
        error(429, {"retry-after": "2"}, details=DAILY),
        error(402),
    ],
)
async def test_an_account_out_of_money_fails_each_call_at_once_in_the_providers_own_words(start, provider, spent):
    provider.usually, gateway = spent, await start()
    for _ in range(5):
        with pytest.raises(openai.APIStatusError):
            await gateway.openai().chat.completions.create(model="m", messages=HI)
    assert len(provider.seen) == 5
    assert len(gateway.records) == 5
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
    assert signed.status == 402
    assert not any("api-key" in seen.headers for seen in provider.seen)


async def test_a_call_falls_back_from_a_wait_that_would_outlast_it_and_the_next_does_not(falling_back, provider):
    provider.script.append(error(429, {"retry-after": "1800"}))
    assert [(await falling_back.chat())["served-by"] for _ in range(2)] == ["backup/spare", "openai/m"]


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (404, "does not have this model (404)"),
        (410, "no longer has"),
        (401, "refuses the gateway's key (401)"),
        (403, "key (403)"),
    ],
)
async def test_a_retired_model_or_a_refused_key_gives_way_to_its_fallback(start, provider, status, cause):
    async def behave(request, seen):
        return await (error(status) if seen.json["model"] == "m" else answer())(request, seen)

    provider.usually = behave
    models = {"m": {"fallbacks": ["openai/spare"]}}
    gateway = await start(providers={"openai": {"base_url": f"{provider.url}/v1", "api_key": "ours", "models": models}})
    reply = await gateway.openai(max_retries=0).chat.completions.create(model="m", messages=HI)
    assert reply.model == "spare"
    assert len(provider.seen) == 2
    assert cause in (await gateway.gate("openai/m"))["notes"][0]


async def test_a_callers_own_bad_key_earns_it_no_fallback_on_the_gateways(falling_back, provider):
    provider.script.append(error(401))
    assert (await falling_back.chat()).status == 401
    assert len(provider.seen) == 1


async def test_a_call_comes_back_to_a_busy_model_when_its_fallback_fails(falling_back, provider):
    busy = error(429, {"retry-after-ms": "5"})
    provider.script.extend([busy, busy, busy, error(402)])
    assert (await falling_back.chat())["served-by"] == "openai/m"
    assert len(provider.seen) == 5
