"""The seeded fault test: random configs, traffic and failures against the real core and runtime.

First the run must be safe: the invariants hold after every event. Then the faults stop, and it must be
live: every call ends exactly once, nothing stays reserved, and a new call runs.
"""

import asyncio
import math
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from swarmgate.assembly import Node
from swarmgate.core.cost import Usage
from swarmgate.core.health import Verdict
from swarmgate.core.knobs import Knobs
from swarmgate.core.priority import PRIORITIES, Priority
from swarmgate.core.record import Caller, CallRecord, Kind
from swarmgate.core.refusal import Refusal
from swarmgate.dialects.wire import ReplySummary
from swarmgate.runtime.calls.model import ModelCall
from swarmgate.runtime.calls.planning import Plan
from swarmgate.runtime.calls.tool import ToolCall
from swarmgate.runtime.calls.upstream import Reply
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.kit.cluster import cluster
from swarmgate.sim.kit.provider import Job
from swarmgate.sim.kit.routes import PROVIDER, SimulatedCall, request_of
from swarmgate.sim.scenarios.faults import invariants
from swarmgate.sim.scenarios.faults.invariants import Broken, require

CALLS = 60
_TOOL_FAILURES = (Verdict.THROTTLED, Verdict.THROTTLED, Verdict.FAILED, Verdict.UNREACHED, Verdict.REJECTED)
_MODEL_FAILURES = (*_TOOL_FAILURES, Verdict.EXHAUSTED)
_BUDGET_CALLS = 5


def complaint_about(seed: int) -> str | None:
    """What went wrong under this seed, if anything did."""
    trial = _Trial(random.Random(seed))
    try:
        virtual_time.run(trial.play(seed), between_events=trial.check)
    except virtual_time.Stalled:
        return "calls are waiting, and nothing will ever wake them"
    except Broken as broken:
        return str(broken)
    return None


def _settings(rng: random.Random) -> dict[str, Any]:
    choices = {
        "concurrency": rng.randint(1, 5),
        "tpm": rng.choice([20_000, 200_000]),
        "rpm": rng.choice([60, 600]),
        "output_tpm": 20_000,
        "concurrent_tokens": 12_000,
        "stagger_ms": 50,
        "burst_seconds": rng.choice([0.5, 5]),
    }
    limits = {name: value for name, value in choices.items() if rng.random() < (0.8 if name == "concurrency" else 0.4)}
    steps = {
        "trivial": [
            {"when": {"queue_length": 2}, "max_tokens": {"scale": 0.5}},
            {"when": {"pressure": 0.6}, "model": "small"},
        ]
    }
    big = {"limits": limits, "steps": rng.choice([steps, {}]), "fallbacks": rng.choice([[], [f"{PROVIDER}/small"]])}
    models = {"big": big, "small": {"limits": {"concurrency": 3}}}
    return {
        "providers": {PROVIDER: {"api": "external", "models": models}},
        "tools": {"db": {"limits": rng.choice([{}, {"concurrency": 2}])}},
        "budgets": [{"agent": "thrifty", "calls": _BUDGET_CALLS, "per": "month"}],
        "queue": {"max_tickets": rng.choice([5, 1000]), "max_wait_seconds": 120},
    }


@dataclass
class _Trial:
    rng: random.Random
    nodes: list[Node] = field(default_factory=list)
    fault_rate: float = 0.0
    inside: Counter[str] = field(default_factory=Counter)  # calls that the provider is working on
    endings: Counter[int] = field(default_factory=Counter)
    records: list[CallRecord] = field(default_factory=list)

    def check(self) -> None:
        for node in self.nodes:
            invariants.check_node(node)

    async def play(self, seed: int) -> None:
        rng, errors = self.rng, list[object]()
        asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context.get("exception")))
        async with cluster(_settings(rng), seed, rng.choice([1, 1, 1, 2])) as self.nodes:
            for node in self.nodes:
                node.scheduler.observers.append(lambda record: self.endings.update([id(record)]))
            self.fault_rate, calls = rng.choice([0.05, 0.2, 0.6]), []
            for _ in range(CALLS):
                await asyncio.sleep(rng.choice([0, 0, 0.01, 0.3]))
                calls.append(asyncio.create_task(self._tool_call(0) if rng.random() < 0.25 else self._model_call()))
                self._maybe_disturb(calls[-1])
            self.fault_rate = 0.0
            ends = await asyncio.gather(*calls, return_exceptions=True)
            errors += [end for end in ends if isinstance(end, Exception)]
            require(not errors, f"an error escaped: {errors[:1]!r}")
            await self._check_drained()

    def _maybe_disturb(self, call: "asyncio.Task[None]") -> None:
        rng, loop = self.rng, asyncio.get_running_loop()
        if rng.random() < 0.2:
            loop.call_later(rng.choice([0, 0.003, rng.uniform(0, 3)]), call.cancel)
        if rng.random() < 0.01:
            loop.call_later(
                rng.random(), rng.choice(self.nodes).scheduler.task_tracker.cancel, "", f"task-{rng.randrange(6)}"
            )
        # The narrowest window of all: between a grant and the moment its caller resumes.
        if rng.random() < 0.1:
            loop.call_soon(self._cancel_on_grant, call)

    def _cancel_on_grant(self, call: "asyncio.Task[None]") -> None:
        gates = [gate for node in self.nodes for gate in node.scheduler.gates.values()]
        waiting = [ticket for gate in gates for lane in gate.core.lanes.all for ticket in lane.tickets() if ticket.wake]
        if waiting and (wake := (ticket := max(waiting, key=lambda ticket: ticket.submitted_at)).wake):
            ticket.wake = lambda: (wake(), call.cancel(), None)[-1]

    def _record(self, kind: Kind, asked: str, task: str) -> tuple[Node, CallRecord]:
        rng, node = self.rng, self.rng.choice(self.nodes)
        caller = Caller(agent=rng.choice(["a", "b", "c", "thrifty", ""]), task=task, priority=rng.choice(PRIORITIES))
        caller.max_wait_seconds, caller.speculative = rng.choice([None, None, None, 0, 1.5]), rng.random() < 0.1
        self.records.append(record := CallRecord(kind, caller, asked, node.clock.wall()))
        return node, record

    async def _model_call(self) -> None:
        rng = self.rng
        node, record = self._record("model", f"{PROVIDER}/big", rng.choice(["", f"task-{rng.randrange(6)}"]))
        job = Job(f"talk-{rng.randrange(10)}", rng.randrange(3), rng.choice([50, 500, 5000, 30_000]), 100)
        knobs = Knobs("big", max_tokens=rng.choice([None, 200, 2000]))
        asked = SimulatedCall(job, knobs, Priority.STANDARD, "", signed=rng.random() < 0.2)
        with suppress(Refusal):
            await ModelCall(node.models, record, request_of(asked), PROVIDER, "").run(_Flaky(self))

    async def _tool_call(self, depth: int, parent: str = "") -> None:
        rng = self.rng
        task = f"{parent}/child-{rng.randrange(3)}" if parent else f"task-{rng.randrange(6)}"
        node, record = self._record("tool", "db", task)
        call = ToolCall(node.scheduler, record)
        with suppress(Refusal):
            async with call.slot():
                await asyncio.sleep(rng.uniform(0, 0.3))
                if depth < 2 and rng.random() < 0.3:
                    async with asyncio.TaskGroup() as children:
                        for _ in range(2):
                            children.create_task(self._tool_call(depth + 1, task))
                call.ended(rng.choice(_TOOL_FAILURES) if rng.random() < self.fault_rate else Verdict.ANSWERED)

    async def _check_drained(self) -> None:
        await asyncio.sleep(120)  # buckets refill, and breakers are due a probe
        require(all(self.endings[id(record)] == 1 for record in self.records), "a call did not end exactly once")
        charged = sum(record.caller.agent == "thrifty" and record.outcome == "ok" for record in self.records)
        require(charged <= _BUDGET_CALLS, "a budget was overspent")
        for node in self.nodes:
            invariants.check_drained(node)
            record = CallRecord("model", Caller(), f"{PROVIDER}/big", node.clock.wall())
            asked = SimulatedCall(Job("last", 0, 50, 10), Knobs("big", max_tokens=20), Priority.STANDARD, "")
            with suppress(Refusal):
                await ModelCall(node.models, record, request_of(asked), PROVIDER, "").run(_Flaky(self))
            require(record.outcome == "ok", f"after the faults stopped, a new call ended as {record.outcome}")


class _Flaky(Reply[None]):
    """A provider that fails in every way, at every stage, and counts the calls inside it."""

    def __init__(self, trial: _Trial) -> None:
        self._trial, self._model = trial, ""
        self._outcome = ReplySummary()

    async def send(self, plan: Plan, *, until_content: bool, collect_signatures: bool) -> Reply[None]:
        trial, rng = self._trial, self._trial.rng
        self._model, self.readings, self.status, self.streams = plan.knobs.model, [], 200, rng.random() < 0.5
        trial.inside[self._model] += 1
        slots = plan.target.settings.models[self._model].limits.concurrency or math.inf
        require(trial.inside[self._model] <= slots, f"more than {slots} calls are inside {self._model}")
        fails = rng.random() < trial.fault_rate
        self.verdict = rng.choice(_MODEL_FAILURES) if fails else Verdict.ANSWERED
        self.retry_after_seconds = rng.choice([None, 0.2, 2.0]) if fails else None
        try:
            await asyncio.sleep(rng.choice([0, 0.02, 0.5, 20 if fails else 1]))
        except asyncio.CancelledError:
            self.close()
            raise
        usage = Usage(round(plan.expected.input * rng.uniform(0.5, 1.5)), rng.randrange(200))
        self._outcome = ReplySummary(rng.choice([usage, usage, None]), finished=not self.streams)
        return self

    async def deliver(self, record: CallRecord) -> None:
        if self.streams and self.verdict is Verdict.ANSWERED:
            await asyncio.sleep(self._trial.rng.uniform(0, 1))
            self._outcome.finished = self._trial.rng.random() >= self._trial.fault_rate

    def close(self) -> tuple[ReplySummary, list[int]]:
        self._trial.inside[self._model] -= 1
        return self._outcome, []
