import asyncio
import os
import subprocess
import sys

import pytest
import yaml

from tests.support.outside import ROOT
from tests.support.provider import TEXT
from tests.support.running import until

BIG, SMALL = "gpt-6.2-sol", "gpt-6-luna"


async def run_example(name, **environment):
    command = [sys.executable, ROOT / "examples" / name]
    ran = await asyncio.to_thread(
        subprocess.run, command, env=os.environ | environment, capture_output=True, text=True, timeout=150
    )
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


async def under_policy(start, provider, name):
    """Gives a function that adds a call to the load, and says what became of it."""
    provider.hold()
    gateway = await start(
        models=yaml.safe_load((ROOT / "examples" / name).read_text())["providers"]["openai"]["models"]
    )
    calls = []

    async def add(priority, cap=4000):
        body = {"model": BIG, "max_completion_tokens": cap, "reasoning_effort": "high"}
        calls.append(gateway.later(gateway.chat(body, priority=priority)))
        await until(lambda: gateway.waiting + gateway.running == len(calls))
        return calls[-1]

    return gateway, add


async def test_elastic_pool(start, provider):
    _, add = await under_policy(start, provider, "elastic_pool.yaml")
    calm = [await add("trivial", 1000)]
    await add("critical", 60_000)
    above_60 = [await add("standard"), await add("trivial", 1200)]
    await add("critical", 8_000)
    above_70 = [await add("trivial")]
    await add("critical", 14_000)
    above_85 = [await add("standard"), await add("trivial", 1200), await add("critical")]
    provider.release()
    assert [(await call)["changed"] for call in calm + above_60 + above_70 + above_85] == [
        None,
        "max_tokens=4000>2400",
        "max_tokens=1200>1000",
        f"model={BIG}>{SMALL}, effort=high>none, max_tokens=4000>2400",
        "max_tokens=4000>1200",
        f"model={BIG}>{SMALL}, effort=high>none, max_tokens=1200>500",
        None,
    ]


async def test_priority_map(start, provider):
    gateway, add = await under_policy(start, provider, "priority_map.yaml")
    calm = [await add("trivial"), await add("standard")]
    await until(lambda: provider.open == 2)
    critical = [await add("critical") for _ in range(2)]
    trivial = await add("trivial")
    critical += [await add("critical") for _ in range(2)]
    standard = await add("standard")
    provider.release()
    assert [(await call)["changed"] for call in calm + critical] == [None] * 6
    assert (await trivial)["changed"] == f"model={BIG}>{SMALL}, effort=high>none"
    assert (await standard)["changed"] == "max_tokens=4000>2800"
    assert "stagger_ms" in {record.waited_on for record in gateway.records}


async def test_incident_response():
    done, pruned, peak = (int(line.split()[-1]) for line in (await run_example("incident_response.py")).splitlines())
    assert done == 60
    assert pruned > 0
    assert peak < 100


@pytest.mark.parametrize("framework", ["openai_agents", "pydantic_ai", "langgraph"])
async def test_a_frameworks_calls_carry_their_task(start, framework):
    gateway = await start()
    environment = {"SWARMGATE_URL": gateway.url, "OPENAI_BASE_URL": f"{gateway.url}/openai/v1", "OPENAI_API_KEY": "k"}
    assert TEXT in await run_example(f"with_{framework}.py", **environment)
    (record,) = gateway.records
    assert (str(record.priority), record.caller.task, record.caller.agent) == ("critical", "audit", "auditor")


async def test_mesh_swarm(embedder, start):
    lines = (await run_example("mesh_swarm.py", SWARMGATE_URL=(await start()).url)).splitlines()
    assert [line.partition(": ")[2] for line in lines[1:]] == [
        "{'review-2': 12}",
        "{'NoAgent': 12}",
        "{'translate-1': 12}",
    ]


async def test_first_mesh(embedder):
    assert (await run_example("first_mesh.py")).splitlines() == [
        "translator: Bonjour !",
        "writer: (Asking for the total)",
        "writer: We sold 555 cups. The counter did the sums.",
    ]
