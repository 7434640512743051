"""Twelve real runs of Claude Code on one tight quota, one of them critical, with a gateway and with none."""

import argparse
import asyncio
import math
import statistics
import time
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

from aiohttp import web

from benchmarks.common import show
from swarmgate.sim.demo.http_provider import serving
from tests.support.coding_agents import scene
from tests.support.coding_agents.provider import ANSWER, DELEGATING_PROMPT

RUNS = 12
ANSWER_SECONDS = 2
RUN_SECONDS_MAX = 600
BYTES_PER_TOKEN = 4  # As the provider reports them.


class Quota:
    """A bucket of a minute's input tokens in front of the provider, with Anthropic's headers and 429s."""

    def __init__(self, provider, tokens_per_minute):
        self.refusals = 0
        self._provider = provider
        self._size = tokens_per_minute
        self._level = tokens_per_minute
        self._read_at = time.monotonic()

    async def handle(self, request):
        tokens = len(await request.read()) // BYTES_PER_TOKEN
        now = time.monotonic()
        self._level = min(self._size, self._level + (now - self._read_at) * self._size / 60)
        self._read_at = now
        if tokens > self._level:
            self.refusals += 1
            wait = {"retry-after": str(math.ceil(self._seconds_to_refill(tokens)))}
            error = {"type": "error", "error": {"type": "rate_limit_error", "message": "Too many input tokens."}}
            return web.json_response(error, status=429, headers=self._headers() | wait)
        self._level -= tokens
        headers = self._headers()
        await asyncio.sleep(ANSWER_SECONDS)
        response = await self._provider.handle(request)
        response.headers.update(headers)
        return response

    def _seconds_to_refill(self, level):
        return (level - self._level) * 60 / self._size

    def _headers(self):
        full_at = datetime.now(UTC) + timedelta(seconds=self._seconds_to_refill(self._size))
        figures = {"limit": self._size, "remaining": int(self._level), "reset": full_at.isoformat(timespec="seconds")}
        return {f"anthropic-ratelimit-input-tokens-{name}": str(figure) for name, figure in figures.items()}


async def crowd(stage, others, has_gateway, tokens_per_minute):
    """Each run has a sub-agent make a tool call. The critical one starts when the others have been at work a while."""
    quota = Quota(stage.provider, tokens_per_minute)
    application = web.Application(client_max_size=2**26)
    application.router.add_route("*", "/{path:.*}", quota.handle)
    async with serving(application) as stage.provider.url:
        gateway = stage.gateway(stage.config()) if has_gateway else nullcontext()
        async with gateway as url:

            def run(priority):
                options = {"gateway_url": url and f"{url}/{priority}", "timeout_seconds": RUN_SECONDS_MAX}
                return asyncio.create_task(stage.ask("claude-code", DELEGATING_PROMPT, **options))

            runs = [run("standard") for _ in range(others)]
            await asyncio.sleep(30 if others else 0)
            return {"runs": await asyncio.gather(run("critical"), *runs), "refusals": quota.refusals}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tpm", type=int, default=100_000)
    tokens_per_minute = parser.parse_args().tpm
    rows = {}
    for name, others, has_gateway in (
        ("Alone", 0, False),
        ("No gateway", RUNS - 1, False),
        ("Swarmgate", RUNS - 1, True),
    ):
        result = scene.play(crowd, others, has_gateway, tokens_per_minute, timeout_seconds=RUN_SECONDS_MAX + 100)
        critical = result["runs"][0]
        finished = [run for run in result["runs"] if run["status"] == 0 and ANSWER in run["stdout"]]
        rows[name] = {
            "The critical run": f"{critical['seconds']:.0f} s" + ("" if critical in finished else ", and failed"),
            "Runs that finish": f"{len(finished)} of {others + 1}",
            "Their median": f"{statistics.median([run['seconds'] for run in finished] or [0]):.0f} s",
            "429s": result["refusals"],
        }
    show("Claude Code", rows)


if __name__ == "__main__":
    main()
