"""Random calls of all four kinds, and scores for them. Each call ends by itself, and may do so with a refusal."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from swarmgate.core.conversations import PromptAddition
from swarmgate.core.difficulty import DIFFICULTIES
from swarmgate.core.endings import Ending
from swarmgate.core.knobs import Knobs
from swarmgate.core.leases import LeaseOutcome, LeaseRequest, Settlement
from swarmgate.core.priority import PRIORITIES
from swarmgate.core.quality.outcomes import ScoreRequest
from swarmgate.core.record import Caller, CallRecord, Kind
from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.dialects.wire import ModelRequest
from swarmgate.mesh.routing.agent_call import AgentCall
from swarmgate.mesh.routing.router import Query
from swarmgate.runtime.calls.model import ModelCall
from swarmgate.runtime.calls.tool import ToolCall
from swarmgate.sim.kit.routes import BYTES_PER_TOKEN, PROVIDER, SizedPrompt
from swarmgate.sim.scenarios.faults.bills import is_billed
from swarmgate.sim.scenarios.faults.flaky_model import SERVICE_FAILURES, FlakyModel
from swarmgate.sim.scenarios.faults.member import Allowance, Member
from swarmgate.sim.scenarios.faults.promises import CallWatcher, Signer
from swarmgate.sim.scenarios.faults.settings import BIG, FEW_CALLS_AGENT, FEW_TOKENS_AGENT, KEYS, SMALL
from swarmgate.sim.scenarios.faults.world import SKILL, World

ROOT_TASKS = 6
_DEPTH_MAX = 2
_SIGNED_TURNS = 3
_AGENT_FAILURES = (Ending.UNREACHED, Ending.BROKEN, Ending.WORK_FAILED)
_LEASE_FAILURES: tuple[LeaseOutcome, ...] = ("rejected", "error", "timeout", "rate-limited", "cancelled")
_LEASE_TTL_SECONDS = 2.0

_Call = Coroutine[Any, Any, None]


@dataclass(eq=False)
class _Prompt(SizedPrompt):
    """It may end with the signature of its last answer."""

    signature: int | None = None
    __hash__ = object.__hash__

    def addition(self, start: int) -> PromptAddition:
        addition = super().addition(start)
        addition.signature_hash = self.signature
        return addition


class Traffic:
    """Makes the calls of one seed, and lists their records in the world."""

    def __init__(self, world: World) -> None:
        self.watchers: dict[str, CallWatcher] = {}  # By the id of each call's record.
        self._world = world
        self._rng = world.rng

    async def any_call(self) -> None:
        kinds: list[Callable[[str], _Call]]
        kinds = [self._model_call, self._signed_conversation, self._tool_call, self._agent_call, self._lease]
        (kind,) = self._rng.choices(kinds, weights=[9, 2, 4, 2, 3])
        await kind(self.any_key())

    def any_key(self) -> str:
        return self._rng.choice(list(KEYS)) if self._world.features.has_teams else ""

    async def plain_call(self, member: Member) -> CallRecord:
        """A small call that nothing should stop."""
        record = CallRecord("model", Caller(), BIG, member.node.clock.wall())
        request = ModelRequest(b"", Knobs("big", max_tokens=20), SizedPrompt("last", 0, 200, signed=False))
        upstream = FlakyModel(CallWatcher(self._world, member, record, Allowance()), request)
        with suppress(Refusal):
            await ModelCall(member.node.models, record, request, PROVIDER, "").run(upstream)
        return record

    # Models

    async def _model_call(self, key: str) -> None:
        rng = self._rng
        size_bytes = round(rng.choice([50, 500, 5000, 30_000]) * BYTES_PER_TOKEN)
        prompt = _Prompt(f"talk-{rng.randrange(10)}", rng.randrange(3), size_bytes, signed=rng.random() < 0.2)
        if watcher := self._begin("model", rng.choice([BIG] * 7 + [SMALL]), self._model_caller(key)):
            await self._send(watcher, prompt, self._provider_key())

    async def _signed_conversation(self, key: str) -> None:
        """Each turn may come to another node, and has the signature of the turn before."""
        rng = self._rng
        caller = self._model_caller(key)
        provider_key = self._provider_key()
        name = f"signed-{rng.getrandbits(32)}"
        signer: Signer | None = None
        signature = None
        for turn in range(_SIGNED_TURNS):
            watcher = self._begin("model", BIG, replace(caller))
            if watcher is None:
                return
            watcher.signer = signer
            prompt = _Prompt(name, turn, 1000 * (turn + 1), signed=True, signature=signature)
            signature = rng.getrandbits(63)
            signer = await self._send(watcher, prompt, provider_key, signature)
            if watcher.record.outcome != "ok":
                return
            await asyncio.sleep(self._world.note_seconds_max + rng.choice([0, 0.5]))

    async def _send(
        self, watcher: CallWatcher, prompt: _Prompt, provider_key: str, signature: int | None = None
    ) -> Signer | None:
        rng = self._rng
        record = watcher.record
        models = watcher.member.node.models
        # A budget can be held exactly only for calls that have a cap. And what a stream has written but not sent when
        # it is cut off is unknown, so those calls do not stream.
        is_exact = is_billed(record.caller)
        knobs = Knobs(record.asked.partition("/")[2], max_tokens=rng.choice([200, 2000, 200 if is_exact else None]))
        request = replace(ModelRequest(b"", knobs, prompt), stream=not is_exact and rng.random() < 0.5)
        self._world.prompts.add(prompt)
        upstream = FlakyModel(watcher, request, signature)
        account = models.catalog.account_of(PROVIDER, provider_key)
        try:
            await ModelCall(models, record, request, PROVIDER, account).run(upstream)
        except Refusal:
            return None
        except BadCall:
            if record.asked in watcher.allowance.models:
                raise
        if self._world.features.has_outcomes:
            await self._score(record)
        return upstream.signer

    async def _score(self, record: CallRecord) -> None:
        """Any node may get the score. Stepped work mostly scores lower."""
        rng = self._rng
        score = float(rng.random() < (0.2 if record.step else 0.9))
        is_for_task = bool(record.caller.task) and rng.random() < 0.3
        request = ScoreRequest(score, task=record.caller.task) if is_for_task else ScoreRequest(score, call=record.id)
        try:
            await rng.choice(self._world.nodes).scoring.score(record.caller.key, request)
        except Refusal:
            if not self._world.store_has_failed:
                raise

    # Tools, agents and leases

    async def _tool_call(self, key: str, parent_task: str = "") -> None:
        watcher = self._begin("tool", "db", self._caller(key, self._task(parent_task)))
        if watcher is None:
            return
        node = watcher.member.node
        caller = watcher.record.caller
        call = ToolCall(node.scheduler, watcher.record, requests=self._rng.choice([1, 1, 1, 1, 2]))
        with suppress(Refusal):
            async with call.admitted() as attempt:
                watcher.check_first_attempt()
                ending = self._ending(watcher, SERVICE_FAILURES)
                await self._work(caller, self._tool_call)
                attempt.end(ending)

    async def _agent_call(self, key: str, parent_task: str = "") -> None:
        watcher = self._begin("agent", SKILL, self._caller(key, self._task(parent_task)))
        if watcher is None:
            return
        node = watcher.member.node
        caller = watcher.record.caller
        query = Query(capability=SKILL, context=self._rng.choice([[], ["one"], ["other"]]))
        with suppress(Refusal), AgentCall(node.mesh, watcher.record, query) as call:
            await call.prepare()
            ending = Ending.UNREACHED
            while ending is Ending.UNREACHED:
                async with call.admitted() as attempt:
                    ending = self._ending(watcher, _AGENT_FAILURES)
                    if ending is not Ending.UNREACHED:
                        await self._work(caller, self._agent_call)
                    attempt.end(ending)

    async def _lease(self, key: str) -> None:
        """Its holder may renew it or not, may report any usage, and may settle it on any node or never."""
        rng = self._rng
        member = rng.choice(self._world.members)
        caller = self._caller(key, self._task(""))
        allowance = member.admit(caller)
        if allowance is None:
            return
        request = LeaseRequest(tool="db", ttl_seconds=_LEASE_TTL_SECONDS)
        if rng.random() < 0.5 and not is_billed(caller):
            request = LeaseRequest(BIG, input_tokens=500, max_tokens=200, ttl_seconds=_LEASE_TTL_SECONDS)
        lease = member.node.leases.open(caller, request, self._provider_key())
        watcher = self._watch(member, lease.record, allowance)
        with suppress(Refusal, BadCall):  # BadCall: the lease has expired, its task was cancelled, or a 403.
            grant = await lease.wait_for_grant()
            watcher.check_first_attempt()
            if request.model:
                watcher.check_model(lease.record.served_by)
            await asyncio.sleep(rng.choice([0, 0.3, 1.5]))
            if rng.random() < 0.5:
                await rng.choice(self._world.nodes).leases.renew(key, grant.id)
            await asyncio.sleep(rng.choice([0, 0.3, 1.5]))
            outcome = rng.choice(_LEASE_FAILURES) if self._world.has_fault() else "ok"
            settlement = Settlement(outcome, output_tokens=rng.choice([None, 100, 100, 10**9]))
            member = rng.choice(self._world.members)
            if member.admit(Caller(key)):
                await member.node.leases.settle(key, grant.id, settlement)

    async def _work(self, caller: Caller, child_call: Callable[[str, str], _Call]) -> None:
        """Some calls wait for children at their own gate, which can end only by lending."""
        await asyncio.sleep(self._rng.uniform(0, 0.3))
        if caller.task.count("/") < _DEPTH_MAX and self._rng.random() < 0.3:
            async with asyncio.TaskGroup() as children:
                for _ in range(2):
                    children.create_task(child_call(caller.key, caller.task))

    def _ending(self, watcher: CallWatcher, failures: tuple[Ending, ...]) -> Ending:
        ending = self._rng.choice(failures) if self._world.has_fault() else Ending.ANSWERED
        if ending is not Ending.UNREACHED:
            self._world.bills.add_call(watcher.member.node, watcher.record.caller)
        return ending

    # Callers

    def _task(self, parent: str) -> str:
        return f"{parent}/child-{self._rng.randrange(3)}" if parent else f"task-{self._rng.randrange(ROOT_TASKS)}"

    def _provider_key(self) -> str:
        return self._rng.choice(["", "one", "other"]) if self._world.features.hosting == "own server" else ""

    def _caller(self, key: str, task: str) -> Caller:
        rng = self._rng
        return Caller(
            key=key,
            agent=rng.choice(["a", "b", "c", FEW_CALLS_AGENT, ""]),
            task=task,
            priority=rng.choice(PRIORITIES),
            max_wait_seconds=rng.choice([None, None, None, 0, 1.5]),
            speculative=rng.random() < 0.1,
        )

    def _model_caller(self, key: str) -> Caller:
        rng = self._rng
        caller = self._caller(key, rng.choice(["", self._task("")]))
        caller.pin = rng.random() < 0.1
        if rng.random() < 0.2:
            caller.agent = FEW_TOKENS_AGENT
        if self._world.features.has_outcomes and rng.random() < 0.3:
            caller.difficulty = rng.choice(DIFFICULTIES)
        return caller

    def _begin(self, kind: Kind, asked: str, caller: Caller) -> CallWatcher | None:
        """At any node. None if that one no longer takes the caller's key."""
        member = self._rng.choice(self._world.members)
        allowance = member.admit(caller)
        if allowance is None:
            return None
        return self._watch(member, CallRecord(kind, caller, asked, member.node.clock.wall()), allowance)

    def _watch(self, member: Member, record: CallRecord, allowance: Allowance) -> CallWatcher:
        self._world.records.append(record)
        self.watchers[record.id] = CallWatcher(self._world, member, record, allowance)
        return self.watchers[record.id]
