"""What each of the scheduler's heuristics earns: every scenario with models, with each one switched off in turn."""

import argparse
import statistics
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks.common import show
from swarmgate.core import tuning
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.kit.results import SEEDS
from swarmgate.sim.scenarios import coding_agents, pr_day, quarter_end

# The constant that switches each one off when it is zero.
SWITCHES = {
    "Slipping ahead": "SLIP_ALLOWANCE_PER_WEIGHT",
    "Look-ahead": "LOOK_AHEAD_GAIN",
    "Cache rescue": "CACHE_RESCUE_SECONDS",
}
FIGURES = ("critical_p95_seconds", "mean_review_seconds", "all_done_seconds", "auditors_done_seconds", "dollars")
CHANGE_WORTH_SHOWING = 0.005


def scenarios(trace):
    usual = pr_day.Traffic()
    return {
        "pr-day, no steps": partial(pr_day.gated, usual, steps=False),
        "pr-day, signed": partial(pr_day.gated, replace(usual, signed=True)),
        **{f"pr-day, {name}": partial(pr_day.gated, traffic) for name, traffic in pr_day.LOADS.items()},
        "quarter-end": quarter_end.gated,
        "coding-agents": partial(coding_agents.gated, trace),
        "coding-agents, pauses up to 400 s": partial(coding_agents.gated, trace, pause_seconds_max=400),
    }


def medians(scenario, switched_off):
    with patch.dict(vars(tuning), dict.fromkeys(switched_off, 0)):
        runs = [virtual_time.run(scenario(seed)) for seed in range(SEEDS)]
    return {name: statistics.median(run[name] for run in runs) for name in FIGURES if name in runs[0]}


def changes(usual, without):
    shares = {name.removesuffix("_seconds").replace("_", " "): without[name] / usual[name] - 1 for name in usual}
    shown = [f"{name} {share:+.1%}" for name, share in shares.items() if abs(share) >= CHANGE_WORTH_SHOWING]
    return ", ".join(shown) or "no change"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, help="for coding-agents")
    named = scenarios(coding_agents.read_trace(parser.parse_args().trace))
    with ProcessPoolExecutor() as cores:
        usual = list(cores.map(medians, named.values(), [[]] * len(named)))
        for heuristic, constant in SWITCHES.items():
            without = cores.map(medians, named.values(), [[constant]] * len(named))
            rows = zip(named, usual, without, strict=True)
            show(f"Without: {heuristic}", {name: {"Change": changes(before, after)} for name, before, after in rows})


if __name__ == "__main__":
    main()
