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
from swarmgate.mesh.router import Query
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
    agent: str
    description: str = ""
    examples: list[str] = []


class QueryLine(Struct):
    query: str
    agent: str | None = None  # None: no agent should take it


def read_lines(path: Path, shape: type[T]) -> list[T]:
    """JSON lines. Raises OSError or ValueError."""
    rows = []
    for number, line in enumerate(path.read_text("utf-8-sig").split("\n"), 1):
        try:
            rows += [msgspec.json.decode(line, type=shape)] if line.strip() else []
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}") from None
    if not rows:
        raise ValueError(f"{path} is empty")
    return rows


async def _measure(node: Node, queries: Sequence[QueryLine]) -> Figures:
    found, ratios = [], []
    for line in queries:
        began_at = time.perf_counter()
        node.embedder.embed([line.query])
        embedded_at = time.perf_counter()
        found.append([candidate.agent for candidate in await node.mesh.candidates(Query(line.query, top=3))])
        ratios.append((time.perf_counter() - embedded_at) / (embedded_at - began_at))
    in_scope = [(line.agent, names) for line, names in zip(queries, found, strict=True) if line.agent]
    outside = [not names for line, names in zip(queries, found, strict=True) if not line.agent]
    figures = {"times_embedding": median(ratios)} | ({"out_of_scope_refused": mean(outside)} if outside else {})
    if in_scope:
        figures["top_1"] = mean(names[:1] == [agent] for agent, names in in_scope)
        figures["top_3"] = mean(agent in names for agent, names in in_scope)
        figures["in_scope_refused"] = mean(not names for _, names in in_scope)
    return figures


async def bench(
    config: Config, agents: list[AgentLine], queries: list[QueryLine], *, feedback: bool = False, copies: int = 1
) -> Results:
    """`copies` of each agent make a larger registry, for timing. Raises EmbedderUnavailable."""
    results = Results("routing", COLUMNS, 1)
    async with Node(Config(embedder=config.embedder), keeps_ledger=False, traces=False) as node:
        for copy in range(copies):
            for line in agents:
                name, skill = f"{line.agent}-{copy}" if copy else line.agent, Skill(line.agent, examples=line.examples)
                node.mesh.registry.put(Listing(name, None, name, Profile("", line.description, [skill])))
        results.rows[f"{len(agents) * copies:,} agents"] = await _measure(node, queries)
        if feedback and len(queries) > 1:
            results.rows["Second half"] = await _measure(node, queries[1::2])
            for taught in queries[::2]:
                if taught.agent:
                    await node.mesh.matcher.learn(taught.query, taught.agent)
            results.rows["Second half, after feedback on the first"] = await _measure(node, queries[1::2])
    return results
