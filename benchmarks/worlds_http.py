"""Ten worlds over real HTTP, each for 40 s from a cold start, beside the same callers with no gateway.

They are the first ten from seed 1,000 that have a limit or trouble, and that fit into 40 s on a small machine.
"""

import asyncio
import itertools
import statistics
import sys
from dataclasses import replace

import uvloop
from aiohttp import web

from benchmarks.common import session, show
from swarmgate.sim.demo.http_provider import serving
from swarmgate.sim.kit.routes import BYTES_PER_TOKEN
from swarmgate.sim.scenarios.worlds.callers import Callers
from swarmgate.sim.scenarios.worlds.provider import CAP_TOKENS, Verdict
from swarmgate.sim.scenarios.worlds.routes import Network
from swarmgate.sim.scenarios.worlds.world import draw_world
from tests.support.processes import served

WORLDS = 10
SECONDS = 40


def fits(world):
    has_something_to_show = world.limits or world.trouble != "none"
    return has_something_to_show and world.answer_seconds <= 5 and 2 <= world.calls_per_second <= 20


def shortened(world):
    return replace(world, seconds=SECONDS, trouble_at=world.trouble_at * SECONDS / world.seconds)


def provider_app(network, jobs):
    async def chat(request):
        job = jobs[(await request.json())["user"]]
        status, headers = await network.attempt(job)
        usage = {"prompt_tokens": job.input_tokens, "completion_tokens": CAP_TOKENS // 2}
        answer = {"choices": [{"message": {"role": "assistant", "content": "."}, "finish_reason": "stop"}]}
        body = answer | {"usage": usage} if status == 200 else {"error": {"message": "Refused."}}
        return web.json_response(body, status=status, headers=headers)

    app = web.Application()
    app.router.add_post("/v1/chat/completions", chat)
    return app


async def run_callers(world, base_url, jobs):
    async with session() as client:

        async def send(request):
            job = request.job
            jobs[job.name] = job
            prompt = job.name.ljust(round(job.input_tokens * BYTES_PER_TOKEN))
            body = {"model": "m", "max_tokens": CAP_TOKENS, "messages": [{"role": "user", "content": prompt}]}
            headers = {
                "x-swarmgate-priority": str(request.priority),
                "x-swarmgate-agent": request.agent,
                "x-stainless-retry-count": str(request.retries),
            }
            url = f"{base_url}/v1/chat/completions"
            async with client.post(url, json=body | {"user": job.name}, headers=headers) as response:
                await response.read()
                return Verdict(response.status, {name.lower(): value for name, value in response.headers.items()})

        return await Callers(world, send).run()


async def measure(world):
    """Both runs have a provider of their own, and take place at the same time."""
    direct_network, gated_network = Network(world), Network(world)
    direct_jobs, gated_jobs = {}, {}
    async with (
        serving(provider_app(direct_network, direct_jobs)) as direct_url,
        serving(provider_app(gated_network, gated_jobs)) as gated_url,
    ):
        with served({"providers": {"openai": {"base_url": f"{gated_url}/v1"}}}) as gateway:
            neighbours = [asyncio.create_task(network.be_neighbour()) for network in (direct_network, gated_network)]
            direct, gated = await asyncio.gather(
                run_callers(world, direct_url, direct_jobs), run_callers(world, f"{gateway.url}/openai", gated_jobs)
            )
            for neighbour in neighbours:
                neighbour.cancel()
    mean_seconds = [statistics.mean(tally.critical_seconds) for tally in (gated, direct)]
    return {
        "Limits": ", ".join(limit.shape for limit in world.limits) or "none",
        "Headers": world.headers,
        "Trouble": world.trouble,
        "Answers": f"{len(gated.answered_at)} / {len(direct.answered_at)}",
        "Critical mean": "{:.2f} / {:.2f} s".format(*mean_seconds),
        "Critical p95": f"{gated.critical_p95:.2f} / {direct.critical_p95:.2f} s",
        "Refusals": f"{len(gated_network.refused_at)} / {len(direct_network.refused_at)}",
        "Failed": f"{gated.failures} / {direct.failures}",
    }


async def main(first_seed):
    worlds = itertools.islice(filter(fits, map(draw_world, itertools.count(first_seed))), WORLDS)
    show("Swarmgate / no gateway", {f"Seed {world.seed}": await measure(shortened(world)) for world in worlds})


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000))
