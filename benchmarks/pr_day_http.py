"""pr-day over real HTTP with the OpenAI SDK and clocks sped up, beside the same seed in virtual time."""

import argparse
import random
from dataclasses import dataclass, replace

import openai
import uvloop

from benchmarks import litellm_proxy
from benchmarks.common import show
from swarmgate.core.knobs import Knobs
from swarmgate.core.priority import PRIORITIES
from swarmgate.sim.demo.http_provider import chat_body, provider_app, served_in, serving, sped_up
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.kit.routes import back_off
from swarmgate.sim.scenarios import pr_day
from tests.support.processes import served

SPEED, SEED = 5, 0


@dataclass
class ThroughSdk:
    client: openai.AsyncOpenAI

    async def call(self, asked):
        headers = {
            "x-swarmgate-priority": str(asked.priority),
            "x-swarmgate-agent": asked.agent,
            "x-swarmgate-task": asked.agent.partition("-")[0],
        }
        reply = await self.client.chat.completions.create(**chat_body(asked), extra_headers=headers)
        return served_in(reply.model_dump(), asked)


@dataclass
class ThroughGroups:
    """LiteLLM has a model group for each priority. It passes the provider's 429s on, so agents back off and retry."""

    sdk: ThroughSdk
    speed: float
    rng: random.Random

    async def call(self, asked):
        # A caller's effort would override its fallback's, so each group sets its own.
        asked = replace(asked, knobs=Knobs(str(asked.priority), max_tokens=asked.knobs.max_tokens))
        for attempt in range(1000):
            try:
                return await self.sdk.call(asked)
            except openai.RateLimitError:
                await back_off(attempt, None, self.rng, self.speed)
        raise RuntimeError("a call never got through")


async def through_litellm(load, speed=SPEED):
    """The tuned slots: a fixed number of each priority's calls on the big model, and the rest on the small one."""
    provider = sped_up(pr_day.MODELS, speed)

    def group(name, knobs, **more):
        effort = {"reasoning_effort": knobs.effort, "allowed_openai_params": ["reasoning_effort", "user"]}
        return litellm_proxy.group(name, knobs.model, f"{url}/v1", **effort, **more)

    async with serving(provider_app(provider)) as url:
        slots = {priority: {"max_parallel_requests": count} for priority, count in pr_day.TUNED_SLOTS.items()}
        groups = [group(str(priority), pr_day.ASKED, **slots.get(priority, {})) for priority in PRIORITIES]
        groups += [group(f"{priority!s}-small", knobs) for priority, knobs in pr_day.SMALL.items()]
        fallbacks = [{str(priority): [f"{priority!s}-small"]} for priority in pr_day.SMALL]
        with litellm_proxy.litellm_proxy(groups, fallbacks) as proxy:
            async with openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key=litellm_proxy.KEY, max_retries=0) as sdk:
                figures = await pr_day.play(
                    load, ThroughGroups(ThroughSdk(sdk), speed, random.Random(SEED)), SEED, speed
                )
    return figures | pr_day.provider_figures(provider)


async def through_swarmgate(load, *, steps=True, speed=SPEED, **settings):
    provider = sped_up(pr_day.MODELS, speed)
    async with serving(provider_app(provider)) as url:
        with served(pr_day.settings(steps=steps, speed=speed, base_url=f"{url}/v1") | settings) as gateway:
            async with openai.AsyncOpenAI(base_url=f"{gateway.url}/sim/v1", api_key="unused") as client:
                figures = await pr_day.play(load, ThroughSdk(client), SEED, speed)
            gateway.terminate()
            gateway.wait()
    return figures | pr_day.provider_figures(provider)


def formatted(figures):
    return {heading: form.format(figures[name]) for name, (heading, form) in pr_day.COLUMNS.items() if name in figures}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all-loads", action="store_true")
    parser.add_argument("--litellm", action="store_true", help="also the LiteLLM proxy, which it installs")
    parser.add_argument("--speed", type=float, default=SPEED, help="how many times faster the clocks run")
    options = parser.parse_args()
    for name, load in list(pr_day.LOADS.items())[: None if options.all_loads else 1]:
        rows = {
            "Alone, in virtual time": virtual_time.run(pr_day.alone(load, SEED)),
            "Swarmgate in virtual time": virtual_time.run(pr_day.gated(load, SEED)),
            "Swarmgate": uvloop.run(through_swarmgate(load, speed=options.speed)),
        }
        if options.litellm:
            litellm_proxy.install()
            rows["LiteLLM"] = uvloop.run(through_litellm(load, options.speed))
        show(name, {row: formatted(figures) for row, figures in rows.items()})


if __name__ == "__main__":
    main()
