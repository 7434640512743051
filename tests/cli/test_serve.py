import asyncio
import json
import signal
import socket
import time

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
    turned_away = await waiting
    assert turned_away.status == 503
    assert turned_away.headers["x-should-retry"] == "true"
    assert (await caller.get("/healthz")).json == {"status": "draining"}
    provider.release()
    assert (await running).status == 200
    assert await asyncio.to_thread(process.wait) == 0
    logged = map(json.loads, process.log.read_text().splitlines())
    assert [line["outcome"] for line in logged if "outcome" in line] == ["unavailable", "ok"]


async def test_draining_ends_when_its_time_is_up(stack, provider):
    provider.hold()
    process = stack.enter_context(served(one_slot(provider, drain_seconds=1)))
    caller = Caller(stack, process.url)
    call = caller.later(caller.chat())
    await until(lambda: provider.open)
    signalled_at = time.monotonic()
    process.send_signal(signal.SIGTERM)
    # The call never ends, so a gateway that ignored the setting would wait for the default of 30 s.
    assert await asyncio.to_thread(process.wait, timeout=15) == 0
    assert time.monotonic() - signalled_at >= 1
    await asyncio.gather(call, return_exceptions=True)


@pytest.mark.parametrize(
    ("arguments", "status", "told"),
    [
        (["serve", "--host", "0.0.0.0"], 1, "--no-auth"),
        (["serve", "--config", "missing.yaml"], 1, "No such file"),
        (["run", "--", "no-such-program"], 127, "Cannot run"),
        (["report"], 1, "no ledger"),
        (["bench", "coding-agents", "--trace", "missing"], 1, "cannot be read"),
    ],
)
def test_what_cannot_work_says_why(tmp_path, arguments, status, told):
    ran = swarmgate(*arguments, cwd=tmp_path)
    assert ran.returncode == status
    assert told in ran.stderr
    assert "Traceback" not in ran.stderr


def test_status_says_when_no_gateway_answers():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        ran = swarmgate("status", "--url", f"http://127.0.0.1:{not_listening.getsockname()[1]}")
    assert ran.returncode == 1
    assert "No gateway answers" in ran.stderr
    assert "Traceback" not in ran.stderr
