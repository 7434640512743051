"""The deployments scenario over real HTTP, beside the LiteLLM proxy with its default routing and with its affinity.

Clocks run `--speed` times faster. Prompts, answers and quotas are shrunk alike, to spare the gateways' CPU.
Conversations with a prompt that the smallest account could never take are left out, since a proxy that pinned one
there would never finish. Agents retry 429s with backoff. All gateways run at the same time.
"""

import argparse
import asyncio
import json
import random
import time
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import aiohttp
import psutil
import uvloop
from aiohttp import web

from benchmarks import litellm_proxy
from benchmarks.common import session, show
from benchmarks.litellm_proxy import NO_RETRIES_OR_COOLDOWNS
from swarmgate.core.priority import Priority
from swarmgate.sim.demo.http_provider import completion_body, serving
from swarmgate.sim.kit.provider import Provider, Throttled, Workload
from swarmgate.sim.kit.results import percentile
from swarmgate.sim.kit.routes import BYTES_PER_TOKEN, back_off
from swarmgate.sim.scenarios import coding_agents
from swarmgate.sim.scenarios.coding_agents import BLOCK_TOKENS, INPUT_TOKENS_PER_MINUTE, PAUSE_SECONDS_MAX
from swarmgate.sim.scenarios.deployments import MODEL, SHARES
from tests.support.processes import served

SPEED = 1.5  # Much faster, and LiteLLM would be held up by its own CPU.
SHRINK = 10
SEED = 0
RUN_SECONDS_MAX = 2400
QUOTAS = {name: int(share * INPUT_TOKENS_PER_MINUTE) for name, share in SHARES.items()}


def account_app(account):
    """The first line of a request's last message says which job it stands for."""

    async def chat(request):
        job = (await request.json())["messages"][-1]["content"].partition("\n")[0]
        conversation, turn, input_tokens, answer_tokens, shared_tokens = json.loads(job)
        workload = Workload(conversation, turn, input_tokens, answer_tokens, shared_tokens=shared_tokens)
        try:
            answer = account.begin(workload, MODEL, None, 10**9)
        except Throttled:
            return web.json_response({"error": {"message": "Too fast.", "code": "rate_limit_exceeded"}}, status=429)
        try:
            await asyncio.sleep(answer.seconds)
        finally:
            account.end(MODEL)
        return web.json_response(completion_body(MODEL, None, answer))

    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/chat/completions", chat)
    return app


@contextmanager
def swarmgate(urls, quotas, speed):
    """It is told each quota, as LiteLLM is, and how the provider counts."""
    hosted = {"api": "openai", "api_key": "unused", "accounting": {"output": "used", "cache_reads_free": True}}
    providers = {}
    for name, url in urls.items():
        limits = {"input_tpm": quotas[name], "burst_seconds": 60 / speed}
        providers[name] = hosted | {"base_url": url, "models": {MODEL: {"limits": limits}}}
    pool = {"deployments": [f"{name}/{MODEL}" for name in urls]}
    providers["pool"] = hosted | {"base_url": "http://127.0.0.1:9", "models": {MODEL: pool}}
    with served({"providers": providers}) as process:
        yield process, f"{process.url}/pool/v1"


def litellm(**router_settings):
    """Its shuffle is weighted by the quotas. What `router_settings` leaves out is as it comes."""

    @contextmanager
    def start(urls, quotas, speed):
        groups = [litellm_proxy.group(MODEL, MODEL, url, tpm=quotas[name]) for name, url in urls.items()]
        with litellm_proxy.litellm_proxy(groups, router_settings=router_settings) as process:
            yield process, f"{process.url}/v1"

    return start


class Transcript:
    """Messages of a recorded call's size, which begin with as much of the call before as it had."""

    def __init__(self):
        self._turns = []  # The tokens of the prompt so far, and the text that brought it there.

    def messages(self, job, input_tokens, shared_tokens):
        while self._turns and self._turns[-1][0] > shared_tokens:
            self._turns.pop()
        new_tokens = input_tokens - (self._turns[-1][0] if self._turns else 0)
        text = f"{job}\n" + " and" * round(new_tokens * BYTES_PER_TOKEN / 4)
        self._turns.append((input_tokens, text))
        pairs = [[{"role": "assistant", "content": "Noted."}, {"role": "user", "content": it}] for _, it in self._turns]
        return [message for pair in pairs for message in pair][1:]


async def converse(agent, client, url, speed, rng):
    """Returns the seconds that the conversation took, by the scenario's clock."""
    headers = {"authorization": f"Bearer {litellm_proxy.KEY}", "x-swarmgate-priority": str(agent.priority)}
    headers["content-type"] = "application/json"
    headers["x-litellm-session-id"] = agent.name  # Swarmgate is told nothing of conversations.
    transcript = Transcript()
    await asyncio.sleep(agent.starts_at / speed)
    began_at = time.perf_counter()
    for turn, call in enumerate(agent.calls):
        await asyncio.sleep(min(PAUSE_SECONDS_MAX, call.pause_seconds or 0) / speed)
        sizes = (call.input_tokens, call.output_tokens, call.prefix_blocks * BLOCK_TOKENS)
        input_tokens, answer_tokens, shared_tokens = (round(size / SHRINK) for size in sizes)
        job = json.dumps([agent.name, turn, input_tokens, answer_tokens, shared_tokens])
        # The trace counts a shared prefix in whole blocks, so it may fall a little short of the last prompt.
        messages = transcript.messages(job, input_tokens, shared_tokens + 2 * BLOCK_TOKENS / SHRINK)
        body = json.dumps({"model": MODEL, "messages": messages}).encode()
        for attempt in range(10_000):
            with suppress(aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):  # An idle connection was closed.
                async with client.post(url, data=body, headers=headers) as response:
                    reply = await response.read()
                if response.status == 200:
                    break
                assert response.status in (429, 503), reply
            await back_off(attempt, None, rng, speed)
    return (time.perf_counter() - began_at) * speed


async def run(start, quotas, trace, speed, all_started):
    model = coding_agents.MODELS[MODEL]
    model = replace(
        model,
        burst_seconds=60 / speed,
        first_token_seconds=model.first_token_seconds / speed,
        tokens_per_second=model.tokens_per_second * speed / SHRINK,
    )
    quotas = {name: int(quota * speed / SHRINK) for name, quota in quotas.items()}
    accounts = {
        name: Provider({MODEL: replace(model, tokens_per_minute=quota)}, time.monotonic)
        for name, quota in quotas.items()
    }
    agents = coding_agents.agents_of(trace, SEED)
    rng = random.Random(SEED)
    async with AsyncExitStack() as stack:
        apps = {name: account_app(account) for name, account in accounts.items()}
        urls = {name: f"{await stack.enter_async_context(serving(app))}/v1" for name, app in apps.items()}
        process, base_url = stack.enter_context(start(urls, quotas, speed))
        client = await stack.enter_async_context(session(seconds=RUN_SECONDS_MAX))
        await all_started.wait()  # A start blocks the event loop.
        gateway = psutil.Process(process.pid)
        gateway.cpu_percent()
        began_at = time.perf_counter()
        async with asyncio.timeout(RUN_SECONDS_MAX):
            url = f"{base_url}/chat/completions"
            durations = await asyncio.gather(*(converse(agent, client, url, speed, rng) for agent in agents))
        seconds = (time.perf_counter() - began_at) * speed
        cpu_percent = gateway.cpu_percent()
    critical = [each for each, agent in zip(durations, agents, strict=True) if agent.priority is Priority.CRITICAL]
    return {
        "Critical p95": f"{percentile(critical, 0.95):,.0f} s",
        "All done": f"{seconds:,.0f} s",
        "Dollars": f"{SHRINK * sum(account.dollars for account in accounts.values()):,.0f}",
        "429s": f"{sum(account.throttled for account in accounts.values()):,}",
        "Calls": f"{sum(account.answered for account in accounts.values()):,}",
        "Its CPU": f"{cpu_percent:.0f}%",
    }


async def run_together(runs, trace, speed):
    all_started = asyncio.Barrier(len(runs))
    async with asyncio.TaskGroup() as group:
        tasks = {name: group.create_task(run(*each, trace, speed, all_started)) for name, each in runs.items()}
    return {name: task.result() for name, task in tasks.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trace", type=Path, required=True)
    parser.add_argument("--speed", type=float, default=SPEED)
    parser.add_argument("--litellm", action="store_true", help="also the LiteLLM proxy, which it installs")
    options = parser.parse_args()
    trace = coding_agents.read_trace(options.trace)
    trace = [calls for calls in trace if max(call.input_tokens for call in calls) < min(QUOTAS.values())]
    runs = {
        "Swarmgate, one account": (swarmgate, {"whole": INPUT_TOKENS_PER_MINUTE}),
        "Swarmgate": (swarmgate, QUOTAS),
    }
    if options.litellm:
        litellm_proxy.install()
        runs["LiteLLM, default routing"] = (litellm(), QUOTAS)
        affinity = {"optional_pre_call_checks": ["session_affinity"]}
        runs["LiteLLM, session affinity"] = (litellm(**affinity), QUOTAS)
        runs["The same, no retries or cooldowns"] = (litellm(**affinity, **NO_RETRIES_OR_COOLDOWNS), QUOTAS)
    show(f"{len(trace)} conversations", uvloop.run(run_together(runs, trace, options.speed)))


if __name__ == "__main__":
    main()
