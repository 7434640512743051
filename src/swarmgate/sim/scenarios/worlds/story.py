"""One world over time: what each side got, and what the gateway had learned."""

import asyncio
from dataclasses import dataclass
from typing import NamedTuple

from swarmgate.assembly import Node
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.scenarios.worlds.runs import Comparison, Run, comparison_of, count_between, gated, ungated
from swarmgate.sim.scenarios.worlds.world import World

_PERIOD_SECONDS = 30


@dataclass(frozen=True)
class Period:
    """Half a minute of a world."""

    ends_at: int
    answers: int
    backoff_answers: int
    refusals: int
    backoff_refusals: int
    learned: list[str]  # What status said of the gate at the end.


class Story(NamedTuple):
    """A world's periods, and the whole of each of its runs."""

    periods: list[Period]
    runs: dict[str, Run]
    comparison: Comparison


def story_of(world: World, nodes: int = 1) -> Story:
    ends = range(_PERIOD_SECONDS, int(world.seconds) + 1, _PERIOD_SECONDS)
    learned: dict[int, list[str]] = {}

    def read_status(node: Node, at: int) -> None:
        learned[at] = [sentence for gate in node.scheduler.gates.values() for sentence in gate.explain()]

    def watch(node: Node) -> None:
        for end in ends:  # A moment early, since the run stops at the last one.
            asyncio.get_running_loop().call_later(end - 0.001, read_status, node, end)

    ours = virtual_time.run(gated(world, nodes, watch))
    backoff = virtual_time.run(ungated(world))
    alone = virtual_time.run(ungated(world, only_critical=True))
    series = (ours.tally.answered_at, backoff.tally.answered_at, ours.refused_at, backoff.refused_at)
    periods = []
    for end in ends:
        answers, backoff_answers, refusals, backoff_refusals = (
            count_between(times, end - _PERIOD_SECONDS, end) for times in series
        )
        periods.append(Period(end, answers, backoff_answers, refusals, backoff_refusals, learned[end]))
    runs = {"Swarmgate": ours, "No gateway": backoff, "Critical calls alone": alone}
    return Story(periods, runs, comparison_of(world, ours, backoff, alone))
