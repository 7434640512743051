import asyncio
from itertools import groupby

from tests.support.virtual import CRITICAL, TRIVIAL, bench, in_virtual_time

EFFORTS = {"efforts": ["low", "medium", "high"]}
STEPS = {
    "trivial": [
        {"when": {"pressure": 0.3}, "effort": "medium"},
        {"when": {"pressure": 0.7}, "model": "small", "effort": "low"},
    ]
}
BIG = {"limits": {"tpm": 3_000_000, "burst_seconds": 10}, "steps": STEPS, **EFFORTS}


async def converse(b, name, turns, start=0.0, **more):
    await asyncio.sleep(start)
    records = []
    for turn in range(turns):
        records.append(
            await b.call(TRIVIAL, conversation=name, turn=turn, tokens=2000 + 200 * turn, effort="high", **more)
        )
        await asyncio.sleep(4)
    return records


@in_virtual_time
async def test_conversations_keep_their_cache_while_pressure_swings():
    async with bench(BIG, small=EFFORTS) as b:

        async def swings():
            for _ in range(4):
                await asyncio.sleep(30)
                await b.loop(10, 60, CRITICAL, tokens=4000)

        *talks, _ = await asyncio.gather(*(converse(b, f"talk{n}", 20, n * 2) for n in range(30)), swings())
    later = [record for records in talks for record in records[1:]]
    assert max(r.pressure for r in later) - min(r.pressure for r in later) > 0.7
    assert sum(record.usage.cached > 0 for record in later) / len(later) > 0.9
    paths = [[step for step, _ in groupby(record.step for record in records)] for records in talks]
    assert all(path == sorted(path) for path in paths)
    assert any(len(path) > 1 for path in paths)


@in_virtual_time
async def test_a_conversation_whose_cache_has_gone_cold_chooses_afresh():
    async with bench(BIG, small=EFFORTS) as b:
        flood = asyncio.ensure_future(b.loop(5, 200, CRITICAL, tokens=4000))
        await asyncio.sleep(2)
        steps = []
        for turn, pause in enumerate([200, 400, 0]):
            steps.append((await b.call(TRIVIAL, conversation="talk", turn=turn, effort="high")).step)
            await asyncio.sleep(pause)
        await flood
        assert steps == [2, 2, 0]


@in_virtual_time
async def test_a_waiting_ticket_is_looked_at_again():
    steps = {"trivial": [{"when": {"queue_length": 5}, "model": "small"}]}
    async with bench({"limits": {"rpm": 1}, "steps": steps}) as b:
        await b.call()
        waiting = b.later(TRIVIAL)
        await asyncio.sleep(3)
        others = [b.later(CRITICAL) for _ in range(5)]
        assert ((await waiting).served_by, round((await waiting).queued_seconds, 1)) in {
            ("sim/small", 3.0),
            ("sim/small", 3.1),
        }
        await asyncio.gather(*others)


@in_virtual_time
async def test_pressure_counts_the_calls_that_conversations_are_likely_still_to_make():
    readings = {}
    for turns in (1, 4):
        async with bench({"limits": {"tpm": 600_000}}) as b:
            for number in range(20):
                await converse(b, f"earlier{number}", turns)
            burst = [b.later(tokens=5000) for _ in range(20)]
            await asyncio.sleep(0.1)
            readings[turns] = b.gate.pressure(b.node.clock.now())
            await asyncio.gather(*burst)
    assert readings[1] < 0.3 < 0.6 < readings[4]
