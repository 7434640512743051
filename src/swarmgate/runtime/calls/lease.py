"""Leases: a call waits at its gate as any other does, and is then made by its holder.

Each lease is an ordinary call in a coroutine of its own, whose "upstream" is the holder: it is granted
where another would be sent, and settled where another would be answered.
"""

import asyncio
import secrets
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from swarmgate.core.conversations import PromptAddition
from swarmgate.core.cost import Usage
from swarmgate.core.health import Verdict
from swarmgate.core.knobs import THINKING_OFF, Knobs
from swarmgate.core.leases import Grant, LeaseRequest, Settlement
from swarmgate.core.priority import Priority
from swarmgate.core.record import Caller, CallRecord
from swarmgate.core.refusal import BadCall, Reason, Refusal
from swarmgate.dialects.wire import ModelRequest, ReplySummary
from swarmgate.runtime.calls.model import ModelCall, Models
from swarmgate.runtime.calls.planning import Plan
from swarmgate.runtime.calls.tool import ToolCall
from swarmgate.runtime.calls.upstream import Reply

LEASES_MAX = 50_000
_VERDICTS = {"ok": Verdict.ANSWERED, "rejected": Verdict.REJECTED, "rate-limited": Verdict.THROTTLED}
_STATUSES = {"rejected": 400, "rate-limited": 429}


class _Expired(Exception):
    pass


class Lease(Reply[None]):
    verdict = Verdict.ANSWERED
    status = 200
    streams = True

    def __init__(self, lease_id: str, record: CallRecord, ask: LeaseRequest) -> None:
        loop = asyncio.get_running_loop()
        self.record, self.ask, self.readings = record, ask, []
        self.grant = Grant(lease_id, ask.ttl_seconds)
        self.granted: asyncio.Future[None] = loop.create_future()
        self.settlement: asyncio.Future[Settlement] = loop.create_future()
        self.life: asyncio.Task[None] | None = None
        self._expected = Usage()
        self._expiry: asyncio.Timeout | None = None

    async def send(self, plan: Plan, *, until_content: bool, collect_signatures: bool) -> "Lease":
        knobs, self._expected = plan.knobs, plan.expected
        self.grant = replace(
            self.grant,
            provider=plan.target.provider,
            model=knobs.model,
            max_tokens=knobs.max_tokens,
            effort=knobs.effort,
            thinking_budget=0 if knobs.thinking in THINKING_OFF else knobs.thinking_budget,
            temperature=knobs.temperature,
        )
        return self

    async def deliver(self, record: CallRecord) -> None:
        if not self.granted.done():
            self.granted.set_result(None)
        try:
            async with asyncio.timeout(self.ask.ttl_seconds) as self._expiry:
                await asyncio.shield(self.settlement)
        except TimeoutError:
            raise _Expired from None

    def close(self) -> tuple[ReplySummary, list[int]]:
        if not self.settlement.done():
            return ReplySummary(self._expected), []
        said, expected = self.settlement.result(), self._expected
        if said.outcome != "ok":
            expected = Usage()
        input_tokens = expected.input if said.input_tokens is None else said.input_tokens
        output_tokens = expected.output if said.output_tokens is None else said.output_tokens
        estimated = said.input_tokens is None or said.output_tokens is None
        cached = min(input_tokens, said.cached_tokens)
        usage = Usage(input_tokens, output_tokens, cached, said.cache_write_tokens, said.reasoning_tokens, estimated)
        error = None if said.outcome == "ok" else {"error": {"code": _STATUSES.get(said.outcome, 500)}}
        return ReplySummary(usage, finished=True, cut_by_cap=said.cut_by_cap, error=error), []

    def settle(self, settlement: Settlement) -> None:
        """One that still waits gives up its place."""
        self.settlement.set_result(settlement)
        if self.life and not self.granted.done():
            self.granted.set_exception(Refusal(Reason.CANCELLED, "This lease was settled before it was granted."))
            self.life.cancel()

    def renew(self) -> None:
        if self._expiry and not self._expiry.expired() and not self.settlement.done():
            self._expiry.reschedule(asyncio.get_running_loop().time() + self.ask.ttl_seconds)


@dataclass
class _StatedPrompt:
    """A prompt that we never see. Its tokens are stated, like those of media, and not estimated from text."""

    tokens: int
    signed: bool
    size_bytes = 1
    length = 0
    history_on_server = False

    def prefix_hash(self, length: int) -> int:
        return 0

    def earlier_lengths(self) -> Iterable[int]:
        return ()

    def addition(self, start: int) -> PromptAddition:
        return PromptAddition(media_bytes=1, media_tokens=self.tokens, signed=self.signed)

    def opening_text(self) -> str:
        return ""


class Leases:
    def __init__(self, models: Models) -> None:
        self._models = models
        self._open: dict[str, Lease] = {}
        self._store, self._node = models.scheduler.store, secrets.token_hex(4)
        self._store.subscribe("lease", self._hear)

    def open(self, caller: Caller, ask: LeaseRequest) -> Lease:
        if (ask.model is None) == (ask.tool is None) or (ask.model is not None and not ask.model.partition("/")[2]):
            raise BadCall("A lease names either a `model`, as provider/model, or a `tool`.")
        if len(self._open) >= LEASES_MAX:
            raise Refusal(Reason.QUEUE_FULL, f"{LEASES_MAX:,} leases are open. Settle some, and retry.", 1)
        if ask.priority is not None and caller.priority_source != "header":
            try:
                caller.priority, caller.priority_source = Priority.parse(ask.priority), "lease"
            except ValueError as cause:
                raise BadCall(str(cause)) from None
        if ask.id in self._open:
            raise BadCall("A lease with that id is open.", 409)
        now, lease_id = self._models.scheduler.clock.wall(), ask.id or f"{self._node}-{secrets.token_hex(16)}"
        record = CallRecord("model" if ask.model else "tool", caller, ask.model or ask.tool or "", now)
        lease = self._open[lease_id] = Lease(lease_id, record, ask)
        lease.life = asyncio.create_task(self._live(lease))
        lease.life.add_done_callback(lambda _: self._open.pop(lease_id))
        return lease

    async def granted(self, lease: Lease) -> Grant:
        """Raises Refusal or BadCall."""
        try:
            await lease.granted
        except asyncio.CancelledError:
            assert lease.life is not None
            lease.life.cancel()
            raise
        return lease.grant

    async def renew(self, key: str, lease_id: str) -> None:
        if not self._forward(key, lease_id, None):
            self._find(key, lease_id).renew()

    async def settle(self, key: str, lease_id: str, settlement: Settlement) -> CallRecord | None:
        if self._forward(key, lease_id, settlement):
            return None
        lease = self._find(key, lease_id)
        lease.settle(settlement)
        assert lease.life is not None
        await asyncio.wait([lease.life])
        return lease.record

    async def close(self) -> None:
        lives = [lease.life for lease in self._open.values() if lease.life]
        for life in lives:
            life.cancel()
        await asyncio.gather(*lives, return_exceptions=True)

    def _forward(self, key: str, lease_id: str, settlement: Settlement | None) -> bool:
        """Behind a load balancer, word of a lease may reach any node. Only the one that granted it can check it."""
        is_ours = lease_id in self._open or lease_id.startswith(self._node)
        if is_elsewhere := self._store.shared and not is_ours:
            self._store.publish("lease", lease_id[:100], msgspec.json.encode((key, settlement)))
        return is_elsewhere

    def _hear(self, lease_id: str, value: bytes, seconds: float) -> None:
        key, settlement = msgspec.json.decode(value, type=tuple[str, Settlement | None])
        with suppress(BadCall):
            lease = self._find(key, lease_id)
            if settlement is None:
                lease.renew()
            else:
                lease.settle(settlement)

    def _find(self, key: str, lease_id: str) -> Lease:
        lease = self._open.get(lease_id)
        if lease is None or lease.record.caller.key != key or lease.settlement.done():
            raise BadCall("There is no such lease: it has expired, or was settled or cancelled.", 404)
        return lease

    async def _live(self, lease: Lease) -> None:
        try:
            with suppress(_Expired):
                await (self._hold_tool(lease) if lease.ask.tool else self._hold_model(lease))
        except (Refusal, BadCall) as error:
            if not lease.granted.done():
                lease.granted.set_exception(error)
        finally:
            lease.granted.cancel()

    async def _hold_model(self, lease: Lease) -> None:
        ask = lease.ask
        provider, _, model = lease.record.asked.partition("/")
        has_modes = self._models.catalog.target(provider, model, "").abilities.has_modes
        thinking = "enabled" if has_modes and ask.thinking_budget else None
        knobs = Knobs(model, ask.effort, thinking, ask.thinking_budget, ask.max_tokens, ask.temperature)
        request = ModelRequest(b"", knobs, _StatedPrompt(ask.input_tokens, ask.signed))
        await ModelCall(self._models, lease.record, request, provider, "").run(lease)

    async def _hold_tool(self, lease: Lease) -> None:
        call = ToolCall(self._models.scheduler, lease.record)
        async with call.slot():
            call.read_pressure()
            await lease.deliver(lease.record)
            outcome = lease.settlement.result().outcome
            call.ended(_VERDICTS.get(outcome, Verdict.FAILED), overloaded=outcome == "timeout")
        call.read_pressure()
