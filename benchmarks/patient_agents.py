"""The four real coding agents behind one long wait. Each should be answered on its first request."""

import argparse
import asyncio
import sqlite3
from contextlib import closing

import aiohttp

from benchmarks.common import show
from tests.support.coding_agents import scene
from tests.support.coding_agents.clients import CLIENTS
from tests.support.coding_agents.provider import ANSWER

ONE_SLOT = {"*": {"pool": "all", "limits": {"concurrency": 1}}}
CALLS_OF_AGENT = "SELECT max(queued_ms) / 1000, count(*), sum(outcome != 'ok') FROM calls WHERE agent = ?"


async def wait(stage, seconds):
    """A lease takes each provider's only slot, until every agent's first call has waited for that long."""
    urls = {"openai": f"{stage.provider.url}/v1", "anthropic": stage.provider.url, "gemini": stage.provider.url}
    providers = {
        name: {"base_url": url, "api_key": scene.PROVIDER_KEY, "models": ONE_SLOT} for name, url in urls.items()
    }
    config = stage.config(providers=providers)
    async with stage.gateway(config) as url, aiohttp.ClientSession(url, raise_for_status=True) as client:

        async def post(path, **body):
            return await (await client.post(path, json=body)).json()

        async def queue_lengths():
            return [gate["waiting"] for gate in (await (await client.get("/api/status")).json())["gates"]]

        leases = [await post("/api/leases", model=f"{name}/any", ttl_seconds=seconds + 200) for name in providers]
        runs = {}
        for name in CLIENTS:
            waiting = sum(await queue_lengths())
            runs[name] = asyncio.create_task(stage.ask(name, gateway_url=url, timeout_seconds=seconds + 150))
            while sum(await queue_lengths()) <= waiting and not runs[name].done():
                await asyncio.sleep(0.2)
        await asyncio.sleep(seconds)
        for lease in leases:
            await post(f"/api/leases/{lease['id']}/settle")
        results = {name: await run for name, run in runs.items()}
    with closing(sqlite3.connect(config.parent / ".swarmgate" / "ledger.sqlite3")) as ledger:
        return {name: [result, *ledger.execute(CALLS_OF_AGENT, [name]).fetchone()] for name, result in results.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=400)
    seconds = parser.parse_args().seconds
    rows = {}
    for name, (run, longest_wait, calls, lost) in scene.play(wait, seconds, timeout_seconds=seconds + 200).items():
        has_finished = run["status"] == 0 and ANSWER in run["stdout"]
        rows[name] = {
            "Finished": "yes" if has_finished else "no",
            "Longest wait": f"{longest_wait or 0:.0f} s",
            "Requests": calls,
            "Hung up or refused": lost,
        }
    show("Client", rows)


if __name__ == "__main__":
    main()
