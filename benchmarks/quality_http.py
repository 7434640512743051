"""The `quality` scenario over real HTTP: 32 callers, 12 slots at the big model, and a step at a queue of 4.

Give it the file of outcomes, and a number of runs. Each run has a new gateway, and takes about 40 s.
"""

import asyncio
import random
import statistics
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import uvloop
from aiohttp import web

from benchmarks.common import session, show
from swarmgate.sim.demo.http_provider import serving
from swarmgate.sim.scenarios import quality
from tests.support.processes import served

CALLERS = 32
ANSWER_SECONDS = 0.15
CALLS_FOR_DIFFICULTY = 1_500


def provider_app(rng):
    async def chat(request):
        await request.read()
        await asyncio.sleep(ANSWER_SECONDS * rng.uniform(0.5, 1.5))
        choice = {"message": {"role": "assistant", "content": "A"}, "finish_reason": "stop"}
        return web.json_response({"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 1}})

    app = web.Application()
    app.router.add_post("/v1/chat/completions", chat)
    return app


async def ask_all(questions, rng, data_dir, *, scores=False, difficulties=None):
    """Gives each question's answer, in order, and the time at which each was asked."""
    answers, asked_at = {}, {}
    left = iter(enumerate(questions))

    async def caller(client, url):
        for number, question in left:
            headers = {"x-swarmgate-agent": question.subject}
            if difficulties:
                headers["x-swarmgate-difficulty"] = difficulties[number]
            body = {"model": "big", "messages": [{"role": "user", "content": f"Question {number}"}]}
            asked_at[number] = time.time()
            async with client.post(f"{url}/openai/v1/chat/completions", json=body, headers=headers) as reply:
                reply.raise_for_status()
                await reply.read()
            is_stepped = reply.headers["x-swarmgate-served-by"] == "openai/small"
            answers[number] = quality.Answered(question, is_stepped, int(reply.headers["x-swarmgate-queued-ms"]) / 1000)
            if scores:
                outcome = {"call": reply.headers["x-swarmgate-call"], "score": question.score(is_stepped=is_stepped)}
                async with client.post(f"{url}/api/outcomes", json=outcome) as receipt:
                    receipt.raise_for_status()

    async with serving(provider_app(rng)) as provider_url, session() as client:
        providers = {"openai": {"base_url": f"{provider_url}/v1", "models": quality.MODELS}}
        with served({"providers": providers, "data_dir": data_dir}) as gateway:
            await asyncio.gather(*(caller(client, gateway.url) for _ in range(CALLERS)))
            await asyncio.sleep(1)  # The ledger is written twice a second.
    return [answers[number] for number in sorted(answers)], asked_at


async def learn(questions, seed):
    rng = random.Random(seed)
    with TemporaryDirectory() as folder:
        answers, asked_at = await ask_all(rng.sample(questions, len(questions)), rng, folder, scores=True)
        return quality.figures_of(answers[quality.WARM_UP_CALLS :], Path(folder), asked_at[quality.WARM_UP_CALLS])


async def by_difficulty(questions, seed, choices):
    rng = random.Random(seed)
    difficulties = rng.choices(choices, k=CALLS_FOR_DIFFICULTY)
    with TemporaryDirectory() as folder:
        answers, _ = await ask_all(questions[:CALLS_FOR_DIFFICULTY], rng, folder, difficulties=difficulties)
    row = {"Stepped": f"{statistics.fmean(answer.is_stepped for answer in answers):.0%}"}
    for difficulty in ("easy", "hard"):
        stepped = [answer.is_stepped for answer, each in zip(answers, difficulties, strict=True) if each == difficulty]
        row[f"Of the {difficulty}"] = f"{statistics.fmean(stepped):.1%}" if stepped else ""
    return row | {"Mean wait": f"{1000 * statistics.fmean(answer.queued_seconds for answer in answers):.0f} ms"}


async def main(path, runs):
    questions = quality.read_questions(path)
    rows = {}
    for seed in range(runs):
        figures = await learn(questions, seed)
        rows[f"Seed {seed}"] = {
            "Stepped": f"{figures['stepped']:.0%}",
            "Of the blind loss": f"{figures['of_blind_loss']:.2f}",
            "Report's interval holds the truth": "yes" if figures.get("interval_holds") else "no",
        }
    show("With outcomes", rows)
    mixes = {"All alike": ["normal"], "A third hard, the rest easy": ["hard", "easy", "easy"]}
    show("With difficulty", {name: await by_difficulty(questions, 0, choices) for name, choices in mixes.items()})


if __name__ == "__main__":
    uvloop.run(main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 5))
