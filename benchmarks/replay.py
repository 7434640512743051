"""How well a replay foretells a real run of pr-day over HTTP, and how it grows with its input."""

import random
import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import uvloop

from benchmarks.common import show
from benchmarks.pr_day_http import through_swarmgate
from swarmgate import config
from swarmgate.sim.replay import recordings
from swarmgate.sim.replay.recorded import RecordedCall, Recording
from swarmgate.sim.replay.replay import replay
from swarmgate.sim.scenarios import pr_day

SPEED = 10


def accuracy():
    with_steps, rows = config.from_mapping(pr_day.settings(steps=True, speed=SPEED)), {}
    for steps in (True, False):
        with TemporaryDirectory() as folder:
            real = uvloop.run(through_swarmgate(pr_day.Traffic(), steps=steps, speed=SPEED, data_dir=folder))
            foretold = replay(recordings.read(Path(folder), None), with_steps).figures()
        if steps:
            rows["A real run"] = real["mean_review_seconds"], real["dollars"]
        rows[f"Replay of a ledger {'with' if steps else 'without'} steps"] = (
            foretold["mean_task_seconds"] * SPEED,
            foretold["dollars"],
        )
    show(
        "pr-day with steps",
        {
            name: {"Mean review": f"{seconds:.1f} s", "Dollars": f"{dollars:.2f}"}
            for name, (seconds, dollars) in rows.items()
        },
    )


def growth():
    rng, settings, rows = random.Random(0), config.from_mapping(pr_day.settings(steps=True)), {}
    for count in (10_000, 100_000):
        calls = [RecordedCall(n * 0.7, "sim/big", rng.randrange(8000), rng.randrange(500)) for n in range(count)]
        began_at, before = time.process_time(), psutil.Process().memory_info().rss
        replay(Recording(calls), settings)
        rows[f"{count:,}"] = {
            "CPU": f"{time.process_time() - began_at:.1f} s",
            "Memory": f"{(peak_bytes() - before) / 1e6:.0f} MB",
        }
    show("Calls", rows)


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


if __name__ == "__main__":
    growth()
    accuracy()
