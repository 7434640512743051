"""Routing accuracy on any pair of files: agents with their examples, and queries with the right agent."""

import time
from collections.abc import Sequence
from pathlib import Path
from statistics import mean, median
from typing import TypeVar

import msgspec
from msgspec import Struct

from swarmgate.assembly import Node
from swarmgate.config import Config
from swarmgate.mesh.listings import Listing, Profile, Skill
from swarmgate.mesh.routing.router import Query
from swarmgate.sim.kit.results import Figures, Results

T = TypeVar("T")

COLUMNS = {
    "top_1": ("Top 1", "{:.1%}"),
    "top_3": ("Top 3", "{:.1%}"),
    "in_scope_refused": ("In scope, refused", "{:.1%}"),
    "out_of_scope_refused": ("Out of scope, refused", "{:.1%}"),
    "times_embedding": ("Time beside embedding alone", "{:.2f}"),
}


class AgentLine(Struct):
    """One line of the agents' file: an agent's name, and what it says that it can do."""

    agent: str
    description: str = ""
    examples: list[str] = []


class QueryLine(Struct):
    """One line of the queries' file: a task's text, and the agent that should take it, or None if none should."""

    query: str
    agent: str | None = None


def read_lines(path: Path, shape: type[T]) -> list[T]:
    """Reads a file of JSON lines, each as a `shape`. Raises OSError or ValueError."""
    rows = []
    for number, line in enumerate(path.read_text("utf-8-sig").split("\n"), 1):
        if not line.strip():
            continue
        try:
            rows.append(msgspec.json.decode(line, type=shape))
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}") from None
    if not rows:
        raise ValueError(f"{path} is empty")
    return rows


def _listing(line: AgentLine, copy: int) -> Listing:
    """Copy 0 keeps the agent's own name, which is the one that the queries expect."""
    name = f"{line.agent}-{copy}" if copy else line.agent
    skill = Skill(line.agent, examples=line.examples)
    return Listing(name, None, name, Profile("", line.description, [skill]))


async def _measure(node: Node, queries: Sequence[QueryLine]) -> Figures:
    """Routes each query. It is timed against embedding the query alone, so the figure holds on any machine."""
    rankings = []
    time_ratios = []
    for line in queries:
        began_at = time.perf_counter()
        node.embedder.embed([line.query])
        embedded_at = time.perf_counter()
        candidates = await node.mesh.candidates(Query(line.query, top=3))
        rankings.append([candidate.agent for candidate in candidates])
        time_ratios.append((time.perf_counter() - embedded_at) / (embedded_at - began_at))
    return {"times_embedding": median(time_ratios)} | _accuracy(queries, rankings)


def _accuracy(queries: Sequence[QueryLine], rankings: list[list[str]]) -> Figures:
    """`rankings` has each query's candidates, best first. An empty ranking means that the mesh refused the query."""
    in_scope = [(line.agent, ranking) for line, ranking in zip(queries, rankings, strict=True) if line.agent]
    out_of_scope = [ranking for line, ranking in zip(queries, rankings, strict=True) if not line.agent]
    figures: Figures = {}
    if out_of_scope:
        figures["out_of_scope_refused"] = mean(not ranking for ranking in out_of_scope)
    if in_scope:
        figures["top_1"] = mean(ranking[:1] == [right_agent] for right_agent, ranking in in_scope)
        figures["top_3"] = mean(right_agent in ranking for right_agent, ranking in in_scope)
        figures["in_scope_refused"] = mean(not ranking for _, ranking in in_scope)
    return figures


async def bench(
    config: Config, agents: list[AgentLine], queries: list[QueryLine], *, feedback: bool = False, copies: int = 1
) -> Results:
    """Registers the agents on a real mesh, and routes the queries. Raises EmbedderUnavailable.

    With `feedback`, the mesh is then told the right agent for half of the queries, and is tested on the other half.
    `copies` of each agent make a larger registry, for timing.
    """
    results = Results("routing", COLUMNS, seeds=1)
    async with Node(Config(embedder=config.embedder), keeps_ledger=False, traces=False) as node:
        mesh = node.mesh
        for copy in range(copies):
            for agent in agents:
                mesh.registry.put(_listing(agent, copy))
        results.rows[f"{len(agents) * copies:,} agents"] = await _measure(node, queries)
        if feedback and len(queries) > 1:
            taught = queries[::2]
            held_out = queries[1::2]
            results.rows["Second half"] = await _measure(node, held_out)
            for line in taught:
                if line.agent:
                    await mesh.matcher.learn(line.query, line.agent)
            results.rows["Second half, after feedback on the first"] = await _measure(node, held_out)
    return results
