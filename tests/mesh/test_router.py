"""Accuracy on public data: ToolE (Huang et al., MetaTool) and CLINC150 (Larson et al.)."""

from swarmgate.config import Config
from swarmgate.sim.scenarios import routing
from tests.support.outside import public_data


async def measured(name, **options):
    agents = routing.read_lines(public_data(f"routing/{name}_agents.jsonl"), routing.AgentLine)
    queries = routing.read_lines(public_data(f"routing/{name}_dev.jsonl"), routing.QueryLine)
    rows = list((await routing.bench(Config(), agents, queries, **options)).rows.values())
    print(rows)
    return rows


async def test_toole_and_feedback(embedder):
    whole, before, after = await measured("toole", feedback=True)
    assert whole["top_1"] >= 0.7
    assert whole["top_3"] >= 0.85
    assert after["top_1"] - before["top_1"] >= 0.03


async def test_clinc(embedder):
    (row,) = await measured("clinc")
    assert row["top_1"] >= 0.87
    assert row["out_of_scope_refused"] >= 0.65
