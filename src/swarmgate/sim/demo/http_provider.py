"""The simulated provider behind real HTTP, speaking Chat Completions, for the demo and the benchmarks."""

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
from swarmgate.sim.kit.provider import Completion, Job, Model, Provider, Throttled
from swarmgate.sim.kit.routes import BYTES_PER_TOKEN, Served, SimulatedCall
from swarmgate.sim.scenarios.pr_day import job_of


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


def chat_body(asked: SimulatedCall) -> dict[str, Any]:
    """A growing conversation of the job's size. Its last message tells the provider how long to think."""
    job = asked.job
    messages = []
    for turn in range(job.turn + 1):
        tokens = 1000 if turn else job.input_tokens - 1000 * job.turn
        messages += [
            {"role": "assistant", "content": "Noted."},
            {"role": "user", "content": f"{job.conversation} ".ljust(round(tokens * BYTES_PER_TOKEN), "x")},
        ]
    truth = json.dumps([job.conversation, job.turn, job.input_tokens, job.answer_tokens / 300])
    knobs = asked.knobs
    return {
        "model": knobs.model,
        "messages": messages[1:],
        **({"reasoning_effort": knobs.effort} if knobs.effort else {}),
        "max_completion_tokens": knobs.max_tokens,
        "user": truth,
    }


def served_in(completion: dict[str, Any], asked: SimulatedCall) -> Served:
    """The provider answers with the model and the effort that it was sent, whatever a gateway says."""
    choice = completion["choices"][0]
    model, effort = choice["message"]["content"].split()
    return Served(Knobs(model, effort, max_tokens=asked.knobs.max_tokens), choice["finish_reason"] == "length")


@asynccontextmanager
async def serving(app: web.Application) -> AsyncIterator[str]:
    """Serves an application on a free loopback port, and gives its URL."""
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def provider_app(provider: Provider, *, sends_headers: bool = True) -> web.Application:
    def headers(name: str, remaining: float) -> dict[str, str]:
        per_minute = provider.models[name].tokens_per_minute
        if not sends_headers or math.isinf(per_minute):
            return {}
        reset_ms = (provider.bucket_size(name) - remaining) * 60_000 / per_minute
        figures = {"limit": f"{per_minute:.0f}", "remaining": f"{remaining:.0f}", "reset": f"{reset_ms:.0f}ms"}
        return {f"x-ratelimit-{figure}-tokens": value for figure, value in figures.items()}

    async def chat(request: web.Request) -> web.Response:
        body = await request.json()
        name, effort = body["model"], body.get("reasoning_effort")
        cap = body.get("max_completion_tokens") or body.get("max_tokens") or 4000
        try:
            answer = provider.begin(_job(body), name, effort, cap)
        except Throttled as throttled:
            error = {"error": {"message": "Rate limit reached.", "type": "tokens", "code": "rate_limit_exceeded"}}
            return web.json_response(error, status=429, headers=headers(name, throttled.remaining_tokens))
        try:
            await asyncio.sleep(answer.seconds)
        finally:
            provider.end(name)
        return web.json_response(_completion(name, effort, answer), headers=headers(name, answer.remaining_tokens))

    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/chat/completions", chat)
    return app


def _job(body: dict[str, Any]) -> Job:
    if "user" in body:
        return job_of(*json.loads(body["user"]))
    size_bytes = sum(len(message["content"]) for message in body["messages"])
    return Job("", 0, round(size_bytes / BYTES_PER_TOKEN), 20, shared_tokens=0)


def _completion(model: str, effort: str | None, answer: Completion) -> dict[str, Any]:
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
