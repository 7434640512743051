"""pr-day over HTTP with `mode: observe`, that ledger replayed as enforced, and the same config really enforced."""

import argparse
import random
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import openai
import uvloop

from benchmarks.common import show
from benchmarks.pr_day_http import SPEED, ThroughSdk
from swarmgate import config
from swarmgate.core.priority import BY_LABEL, LABELS, Priority
from swarmgate.core.record import Caller, CallRecord
from swarmgate.sim.demo.http_provider import provider_app, serving, sped_up
from swarmgate.sim.kit.routes import SimulatedCall, back_off
from swarmgate.sim.replay import recordings
from swarmgate.sim.replay.replay import replay
from swarmgate.sim.replay.tally import Replayed
from swarmgate.sim.scenarios import pr_day
from swarmgate.store.ledger import database
from tests.support.processes import served

ROUNDS_MAX = 1000
SAMPLE_CALLS = 3
FIGURES = {
    "mean_task_seconds": "Mean task",
    **{f"{label}_mean_task_seconds": f"Task, {label}" for label in LABELS},
    **{f"{label}_wait_p95_seconds": f"Wait p95, {label}" for label in LABELS},
    "dollars": "Dollars",
    "stepped": "Stepped",
}


@dataclass
class Persistent:
    """An agent that begins again whenever its SDK has used up its retries."""

    sdk: ThroughSdk
    speed: float
    rng: random.Random

    async def call(self, asked):
        for attempt in range(ROUNDS_MAX):
            try:
                return await self.sdk.call(asked)
            except openai.RateLimitError:
                await back_off(attempt, None, self.rng, self.speed)
        raise RuntimeError("a call never got through")


def settings(options, mode, base_url="http://127.0.0.1:9/v1"):
    stated = pr_day.settings(steps=not options.no_steps, speed=options.speed, base_url=base_url) | {"mode": mode}
    if options.learn:
        for model in stated["providers"]["sim"]["models"].values():
            del model["limits"]
    return stated


async def sample_the_small_model(route):
    """One short review, from which a replay can tell how fast that model is."""
    for turn in range(SAMPLE_CALLS):
        job = pr_day.review_job("sample", turn, 3000 + pr_day.TOKENS_ADDED_PER_TURN * turn, length_factor=1)
        await route.call(SimulatedCall(job, pr_day.SMALL[Priority.STANDARD], Priority.STANDARD, "sample"))


async def run(options, mode, seed, folder):
    """Leaves its ledger in `folder`."""
    provider = sped_up(pr_day.MODELS, options.speed)
    async with serving(provider_app(provider, sends_headers=not options.no_headers)) as url:
        with served(settings(options, mode, f"{url}/v1") | {"data_dir": str(folder)}) as gateway:
            async with openai.AsyncOpenAI(base_url=f"{gateway.url}/sim/v1", api_key="unused") as client:
                route = Persistent(ThroughSdk(client), options.speed, random.Random(seed))
                if options.sample:
                    await sample_the_small_model(route)
                await pr_day.play(pr_day.Traffic(), route, seed, options.speed)
            gateway.terminate()
            gateway.wait()


def figures_in(ledger):
    """What really happened, added up as a replay adds up its calls."""
    result = Replayed()
    query = "SELECT started_at, task, priority, outcome, step, dollars, queued_ms, duration_ms FROM calls"
    for started_at, task, priority, outcome, step, dollars, queued_ms, duration_ms in database.rows([ledger], query):
        record = CallRecord("model", Caller(), "", started_at, BY_LABEL[priority], outcome=outcome, step=step)
        record.dollars = dollars
        record.queued_seconds = queued_ms / 1000
        record.duration_seconds = duration_ms / 1000
        result.add(record, task, started_at)
    return result.figures()


def formatted(name, value, speed):
    if name.endswith("_seconds"):
        return f"{value * speed:.1f} s"
    return f"{value:.0%}" if name == "stepped" else f"{value:.2f}"


def compare(options, seed):
    with TemporaryDirectory() as folder:
        observed = Path(folder, "observed")
        enforced = Path(folder, "enforced")
        uvloop.run(run(options, "observe", seed, observed))
        uvloop.run(run(options, "enforce", seed, enforced))
        recording = recordings.read(observed, None)
        foretold = replay(recording, config.from_mapping(settings(options, "observe"))).figures()
        real = figures_in(enforced)
    print(f"{recording.rows:,} rows were observed, of which {recording.folded:,} were folded as retries.")
    rows = {
        heading: {
            "Replayed": formatted(name, foretold[name], options.speed),
            "Enforced": formatted(name, real[name], options.speed),
            "Error": f"{foretold[name] / real[name] - 1:+.0%}" if real[name] else "",
        }
        for name, heading in FIGURES.items()
    }
    show(f"Seed {seed}", rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--speed", type=float, default=SPEED, help="how many times faster the clocks run")
    parser.add_argument("--no-steps", action="store_true")
    parser.add_argument("--sample", action="store_true", help="both runs begin with a few calls to the small model")
    parser.add_argument("--learn", action="store_true", help="the config states no limits")
    parser.add_argument("--no-headers", action="store_true", help="the provider states no limits")
    options = parser.parse_args()
    for seed in options.seeds:
        compare(options, seed)


if __name__ == "__main__":
    main()
