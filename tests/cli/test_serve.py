import asyncio
import json
import signal

import pytest

from tests.support.processes import served, swarmgate
from tests.support.running import Caller, until


def one_slot(provider, **settings):
    return {
        "providers": {"openai": {"base_url": f"{provider.url}/v1", "models": {"m": {"limits": {"concurrency": 1}}}}},
        **settings,
    }


async def test_sigterm_lets_running_calls_finish_and_turns_the_rest_away(stack, provider):
    provider.hold()
    process = stack.enter_context(served(one_slot(provider), "--log-format", "json", "--log-calls"))
    caller = Caller(stack, process.url)
    running = caller.later(caller.chat())
    await until(lambda: provider.open)
    waiting = caller.later(caller.chat())

    async def is_waiting():
        return (await caller.status())["gates"][0]["waiting"]

    await until(is_waiting)
    shown = await asyncio.to_thread(swarmgate, "status", "--url", process.url)
    assert "1 (0/1/0)" in shown.stdout
    assert "concurrency 100% of 1" in shown.stdout
    process.send_signal(signal.SIGTERM)
    assert ((await waiting).status, (await waiting).headers["x-should-retry"]) == (503, "true")
    assert (await caller.get("/healthz")).json == {"status": "draining"}
    provider.release()
    assert ((await running).status, await asyncio.to_thread(process.wait)) == (200, 0)
    logged = map(json.loads, process.log.read_text().splitlines())
    assert [line["outcome"] for line in logged if "outcome" in line] == ["unavailable", "ok"]


async def test_draining_ends_when_its_time_is_up(stack, provider):
    provider.hold()
    process = stack.enter_context(served(one_slot(provider, drain_seconds=0.2)))
    caller = Caller(stack, process.url)
    call = caller.later(caller.chat())
    await until(lambda: provider.open)
    process.send_signal(signal.SIGTERM)
    assert await asyncio.to_thread(process.wait) == 0
    await asyncio.gather(call, return_exceptions=True)


@pytest.mark.parametrize(
    ("arguments", "status", "told"),
    [
        (["serve", "--host", "0.0.0.0"], 1, "--no-auth"),
        (["serve", "--config", "missing.yaml"], 1, "No such file"),
        (["run", "--", "no-such-program"], 127, "Cannot run"),
        (["status", "--url", "http://127.0.0.1:9"], 1, "No gateway answers"),
        (["report"], 1, "no ledger"),
        (["bench", "coding-agents", "--trace", "missing"], 1, "cannot be read"),
    ],
)
def test_what_cannot_work_says_why(tmp_path, arguments, status, told):
    ran = swarmgate(*arguments, cwd=tmp_path)
    assert ran.returncode == status
    assert told in ran.stderr
    assert "Traceback" not in ran.stderr
