"""pr-day with nothing enforced, replayed as enforced, against really enforcing it."""

import asyncio
import random
import zlib
from dataclasses import dataclass, field

import pytest

from swarmgate import config
from swarmgate.core.record import Caller, CallRecord
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.kit.provider import Provider, Throttled
from swarmgate.sim.kit.routes import Served, back_off, cross_network
from swarmgate.sim.replay.replay import replay
from swarmgate.sim.scenarios import pr_day
from tests.support.replays import recorded

SDK_TRIES = 3
TRIES_MAX = 1000


@dataclass
class Unenforced:
    """Agents call the provider and back off. Each try is recorded, as a gateway that only observes would record it."""

    provider: Provider
    rng: random.Random
    records: list = field(default_factory=list)

    async def call(self, call):
        for attempt in range(TRIES_MAX):
            record = self._record_of(call, attempt)
            began_at = virtual_time.now()
            await cross_network(self.rng)
            try:
                completion = self.provider.begin(call.workload, "big", call.knobs.effort, call.knobs.max_tokens)
            except Throttled:
                record.duration_seconds = virtual_time.now() - began_at
                await back_off(attempt, None, self.rng)
                continue
            await asyncio.sleep(completion.seconds)
            self.provider.end("big")
            record.duration_seconds = virtual_time.now() - began_at
            record.outcome = "ok"
            record.status = 200
            record.usage = completion.usage
            record.conversation = call.workload.conversation
            return Served(call.knobs, completion.cut)
        raise AssertionError("a call never got through")

    def _record_of(self, call, attempt):
        task = call.agent.partition("-")[0]
        caller = Caller(agent=call.agent, task=task, priority=call.priority, earlier_attempts=attempt % SDK_TRIES)
        record = CallRecord("model", caller, "sim/big", virtual_time.EPOCH + virtual_time.now(), served_by="sim/big")
        record.outcome = "error"
        record.status = 429
        record.attempts = 1
        record.asked_effort = record.effort = call.knobs.effort
        record.asked_cap = call.knobs.max_tokens
        record.request_hash = zlib.crc32(f"{call.agent} {call.workload.turn}".encode())
        self.records.append(record)
        return record


@pytest.mark.parametrize("steps", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_a_replay_foretells_pr_day_within_a_quarter(tmp_path, seed, steps):
    load = pr_day.Traffic()
    route = Unenforced(Provider(pr_day.MODELS, virtual_time.now), random.Random(seed))
    virtual_time.run(pr_day.play(load, route, seed))
    recording = recorded(tmp_path, route.records)
    assert len(recording.calls) == route.provider.answered
    assert recording.folded == route.provider.throttled > 1000

    foretold = replay(recording, config.from_mapping(pr_day.settings(steps=steps))).figures()
    real = virtual_time.run(pr_day.gated(load, seed, steps=steps))
    assert foretold["mean_task_seconds"] == pytest.approx(real["mean_review_seconds"], rel=0.25)
    assert foretold["dollars"] == pytest.approx(real["dollars"], rel=0.25)
    assert foretold["stepped"] == pytest.approx(1 - real["unchanged"], rel=0.25)
