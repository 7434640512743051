"""The simulated provider behind real HTTP, speaking Chat Completions, for the demo and the benchmarks.

No model reads the prompts, so two members carry the simulation's own facts through a gateway. A request's `user` says
which job it stands for, and an answer's text says which model and effort the provider was really sent.
"""

import asyncio
import json
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from aiohttp import web

from swarmgate.core.knobs import Knobs
from swarmgate.sim.kit.provider import Completion, Model, Provider, Throttled, Workload
from swarmgate.sim.kit.routes import BYTES_PER_TOKEN, Served, SimulatedCall
from swarmgate.sim.scenarios.pr_day import ANSWER_TOKENS, TOKENS_ADDED_PER_TURN, review_job

_DEFAULT_CAP_TOKENS = 4000
_BODY_BYTES_MAX = 2**26


def sped_up(models: dict[str, Model], speed: float) -> Provider:
    """A provider whose clock runs `speed` times faster than ours."""
    faster = {
        name: replace(
            model,
            tokens_per_minute=model.tokens_per_minute * speed,
            burst_seconds=model.burst_seconds / speed,
            first_token_seconds=model.first_token_seconds / speed,
            tokens_per_second=model.tokens_per_second * speed,
        )
        for name, model in models.items()
    }
    return Provider(faster, time.monotonic)


def chat_body(call: SimulatedCall) -> dict[str, Any]:
    """The request for one call of a pr-day review."""
    workload = call.workload
    knobs = call.knobs
    body: dict[str, Any] = {"model": knobs.model, "messages": _messages(workload)}
    if knobs.effort:
        body["reasoning_effort"] = knobs.effort
    body["max_completion_tokens"] = knobs.max_tokens
    length_factor = workload.answer_tokens / ANSWER_TOKENS
    body["user"] = json.dumps([workload.conversation, workload.turn, workload.input_tokens, length_factor])
    return body


def _messages(workload: Workload) -> list[dict[str, str]]:
    """Filler of the job's size. Each turn's messages begin with the last turn's, so a gateway sees one conversation."""

    def user_message(tokens: int) -> dict[str, str]:
        return {"role": "user", "content": f"{workload.conversation} ".ljust(round(tokens * BYTES_PER_TOKEN), "x")}

    messages = [user_message(workload.input_tokens - TOKENS_ADDED_PER_TURN * workload.turn)]
    for _ in range(workload.turn):
        messages.append({"role": "assistant", "content": "Noted."})
        messages.append(user_message(TOKENS_ADDED_PER_TURN))
    return messages


def served_in(completion: dict[str, Any], call: SimulatedCall) -> Served:
    """How a call was served, by the provider's own answer. What a gateway says about that is not relied on."""
    choice = completion["choices"][0]
    model, effort = choice["message"]["content"].split()
    knobs = Knobs(model, effort, max_tokens=call.knobs.max_tokens)
    return Served(knobs, cut=choice["finish_reason"] == "length")


@asynccontextmanager
async def serving(app: web.Application) -> AsyncIterator[str]:
    """Serves an application on a free loopback port, and gives its URL."""
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
        port = runner.addresses[0][1]
        yield f"http://127.0.0.1:{port}"
    finally:
        await runner.cleanup()


def provider_app(provider: Provider, *, sends_headers: bool = True) -> web.Application:
    """Serves `provider` at /v1/chat/completions. With `sends_headers`, replies have OpenAI's rate-limit headers."""

    def headers(model: str, remaining_tokens: float) -> dict[str, str]:
        return _rate_limit_headers(provider, model, remaining_tokens) if sends_headers else {}

    async def chat(request: web.Request) -> web.Response:
        body = await request.json()
        model = body["model"]
        effort = body.get("reasoning_effort")
        cap = body.get("max_completion_tokens") or body.get("max_tokens") or _DEFAULT_CAP_TOKENS
        try:
            answer = provider.begin(_job_in(body), model, effort, cap)
        except Throttled as throttled:
            error = {"error": {"message": "Rate limit reached.", "type": "tokens", "code": "rate_limit_exceeded"}}
            return web.json_response(error, status=429, headers=headers(model, throttled.remaining_tokens))
        try:
            await asyncio.sleep(answer.seconds)
        finally:
            provider.end(model)
        reply = completion_body(model, effort, answer)
        return web.json_response(reply, headers=headers(model, answer.remaining_tokens))

    app = web.Application(client_max_size=_BODY_BYTES_MAX)
    app.router.add_post("/v1/chat/completions", chat)
    return app


def _rate_limit_headers(provider: Provider, model: str, remaining_tokens: float) -> dict[str, str]:
    per_minute = provider.models[model].tokens_per_minute
    if math.isinf(per_minute):
        return {}
    full_in_ms = (provider.bucket_size(model) - remaining_tokens) * 60_000 / per_minute
    return {
        "x-ratelimit-limit-tokens": f"{per_minute:.0f}",
        "x-ratelimit-remaining-tokens": f"{remaining_tokens:.0f}",
        "x-ratelimit-reset-tokens": f"{full_in_ms:.0f}ms",
    }


def _job_in(body: dict[str, Any]) -> Workload:
    """The job that `chat_body` described. Any other request gets a short answer, and nothing from the cache."""
    if "user" in body:
        return review_job(*json.loads(body["user"]))
    size_bytes = sum(len(message["content"]) for message in body["messages"])
    return Workload("", turn=0, input_tokens=round(size_bytes / BYTES_PER_TOKEN), answer_tokens=20, shared_tokens=0)


def completion_body(model: str, effort: str | None, answer: Completion) -> dict[str, Any]:
    usage = answer.usage
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": f"{model} {effort}"},
        "finish_reason": "length" if answer.cut else "stop",
    }
    return {
        "id": "chatcmpl-simulated",
        "object": "chat.completion",
        "created": 0,
        "model": model,
        "choices": [choice],
        "usage": {
            "prompt_tokens": usage.input,
            "completion_tokens": usage.output,
            "total_tokens": usage.input + usage.output,
            "prompt_tokens_details": {"cached_tokens": usage.cached},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
        },
    }
