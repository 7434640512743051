"""What a gate has learned reaches the ledger, and holds in a replay where the config is silent."""

import asyncio
from types import SimpleNamespace

import pytest

from swarmgate import config
from swarmgate.runtime.limit_recorder import LimitRecorder
from swarmgate.sim.replay import recordings
from swarmgate.sim.replay.recorded import Recording
from swarmgate.sim.replay.replay import replay
from swarmgate.store.ledger.learned_limits import LearnedLimit
from tests.support.provider import answer
from tests.support.replays import answered, call, recorded, replayed, throttled
from tests.support.running import HI
from tests.support.virtual import bench, in_virtual_time


def learned(name, figure, source="headers", gate="sim/big"):
    return LearnedLimit(0, "model", gate, name, source, figure, None if name == "concurrency" else 60)


def used(run):
    return {
        gate: [(each.name, each.figure, each.source) for each in limits] for (_, gate), limits in run.limits.items()
    }


def recorder_of(node):
    """Gives a recorder, and the list of the limits that it writes."""
    written = []
    ledger = SimpleNamespace(keep=lambda table, row: written.append(LearnedLimit(*row[1:])))
    return LimitRecorder(node.scheduler, ledger), written


async def test_each_callers_own_key_keeps_the_limit_that_its_headers_stated(start, stack, provider, tmp_path):
    gateway = await start()
    for api_key, limit in (("sk-one", 600), ("sk-two", 6000)):
        headers = {"x-ratelimit-limit-requests": str(limit), "x-ratelimit-remaining-requests": str(limit - 1)}
        provider.script.append(answer(headers=headers))
        await gateway.openai(api_key=api_key).chat.completions.create(model="m", messages=HI)
    await stack.aclose()
    run = await asyncio.to_thread(replay, recordings.read(tmp_path, None), config.from_mapping(gateway.settings))
    one, two = (record.gate for record in gateway.records)
    assert used(run) == {one: [("rpm", 600, "headers")], two: [("rpm", 6000, "headers")]}


@in_virtual_time
async def test_a_limit_is_written_once_even_if_the_config_states_another():
    async with bench({"limits": {"tpm": 50_000}}, provider_tpm=60_000, sends_headers=True) as running:
        recorder, written = recorder_of(running.node)
        for _ in range(3):
            await running.call()
            recorder.write_changes()
    assert [(each.gate, each.name, each.source, each.figure) for each in written] == [
        ("sim/big", "tpm", "headers", 60_000)
    ]


@in_virtual_time
async def test_a_rate_that_was_inferred_from_429s_is_written():
    async with bench(provider_tpm=120_000, provider_burst=5) as running:  # 120 calls a minute.
        recorder, written = recorder_of(running.node)
        recording = asyncio.ensure_future(recorder.run())
        await running.loop(300, 20)
        recording.cancel()
    rates = [each.figure for each in written if (each.name, each.source) == ("rpm", "refusals")]
    assert rates[-1] == pytest.approx(120, rel=0.2)


def test_a_learned_limit_holds_as_a_configured_one_would(tmp_path):
    rows = [answered(0) for _ in range(20)]
    with_learned = replayed(recorded(tmp_path, rows, [learned("rpm", 10)]))
    configured = replayed([call() for _ in rows], {"limits": {"rpm": 10}})
    assert with_learned.figures()["standard_wait_p95_seconds"] > 50
    assert with_learned.figures() == pytest.approx(configured.figures())


def test_a_limit_that_turned_out_wrong_is_not_used(tmp_path):
    assert recorded(tmp_path, [answered(0)], [learned("rpm", 10), learned("rpm", None)]).limits == []


@pytest.mark.parametrize(
    ("stated", "limits", "expected"),
    [
        ({"rpm": 5}, [learned("rpm", 9), learned("tpm", 9000)], [("rpm", 5, "config"), ("tpm", 9000, "headers")]),
        ({}, [learned("concurrency", 3, "refusals")], [("concurrency", 3, "refusals")]),
        ({}, [learned("rpm", 9, "refusals"), learned("tpm", 9000)], [("tpm", 9000, "headers")]),
        ({"tpm": 9000}, [learned("rpm", 9, "refusals")], [("tpm", 9000, "config")]),
        ({}, [learned("rpm", 9, gate="sim/big#another-key")], [("rpm", 9, "headers")]),
        ({}, [learned("rpm", 9, gate="sim/small")], []),
    ],
)
def test_the_config_comes_first_and_then_what_was_stated_and_then_what_was_inferred(stated, limits, expected):
    assert used(replayed(Recording([call()], limits), {"limits": stated})) == {"sim/big": expected}


def test_each_deployment_and_each_pool_has_its_own():
    limits = [learned("rpm", 7, gate="sim/shared"), learned("rpm", 9, gate="sim/small")]
    run = replayed(Recording([call()], limits), {"pool": "shared", "deployments": ["sim/big", "sim/small"]})
    assert used(run) == {"sim/shared": [("rpm", 7, "headers")], "sim/small": [("rpm", 9, "headers")]}


def test_429s_that_no_known_limit_explains_are_pointed_out(tmp_path):
    recording = recorded(tmp_path, [throttled(0), answered(1)])
    (note,) = replayed(recording).notes
    assert "no limit of theirs is known: sim/big (1)" in note
    assert replayed(recording, {"limits": {"rpm": 60}}).notes == []
