"""pr-day over real HTTP with the OpenAI SDK, clocks sped up 5 times, beside the same seed in virtual time."""

import argparse
from dataclasses import dataclass

import openai
import uvloop

from benchmarks.common import show
from swarmgate.core.knobs import Knobs
from swarmgate.sim import pr_day, virtual_time
from swarmgate.sim.http_provider import chat_body, provider_app, serving, sped_up
from swarmgate.sim.routes import Served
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
        choice = reply.choices[0]  # the simulated provider answers with the effort that it was sent
        return Served(
            Knobs(reply.model, choice.message.content, max_tokens=asked.knobs.max_tokens),
            choice.finish_reason == "length",
        )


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
    options = parser.parse_args()
    for name, load in list(pr_day.LOADS.items())[: None if options.all_loads else 1]:
        rows = {
            "Virtual time": virtual_time.run(pr_day.gated(load, SEED)),
            "Swarmgate over HTTP": uvloop.run(through_swarmgate(load)),
        }
        show(name, {row: formatted(figures) for row, figures in rows.items()})


if __name__ == "__main__":
    main()
