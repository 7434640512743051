"""A lease: a call that waits at its gate as any other does, and is then made by its holder.

It is an ordinary model or tool call whose upstream is the holder. It is granted where another call would be sent,
and its settlement stands where another call has its reply.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from swarmgate.core.conversations import PromptAddition
from swarmgate.core.cost import NO_USAGE, Usage
from swarmgate.core.endings import Ending
from swarmgate.core.knobs import THINKING_OFF, Knobs
from swarmgate.core.leases import Grant, LeaseRequest, Settlement
from swarmgate.core.record import CallRecord
from swarmgate.core.refusal import BadCall, Reason, Refusal
from swarmgate.dialects.wire import ModelRequest, ReplySummary
from swarmgate.runtime.calls.model import ModelCall
from swarmgate.runtime.calls.models import Models
from swarmgate.runtime.calls.tool import ToolCall
from swarmgate.runtime.calls.upstream import Dispatch, Reply

# From the words of the HTTP API.
_ENDINGS = {
    "ok": Ending.ANSWERED,
    "rejected": Ending.REJECTED,
    "rate-limited": Ending.THROTTLED,
    "error": Ending.FAILED,
    "timeout": Ending.LOST,
    "cancelled": Ending.ABANDONED,
}


class _Expired(Exception):
    """The holder neither renewed nor settled the lease in time."""


class OpenLease(Reply[None]):
    """One lease, from the request to the settlement. It runs in an asyncio task of its own, between HTTP requests."""

    status = 200

    def __init__(self, models: Models, lease_id: str, record: CallRecord, request: LeaseRequest, account: str) -> None:
        loop = asyncio.get_running_loop()
        self.record = record
        self.owner = record.caller.key  # The name of the gateway key that took it.
        self.readings = []
        self._request = request
        self._grant = Grant(lease_id, request.ttl_seconds)
        self._granted: asyncio.Future[None] = loop.create_future()
        self._settlement: asyncio.Future[Settlement] = loop.create_future()
        self._granted_at = 0.0
        self._expected_usage = NO_USAGE
        self._expiry: asyncio.Timeout | None = None
        self.running = asyncio.create_task(self._run(models, account))

    # For the holder

    @property
    def is_settled(self) -> bool:
        return self._settlement.done()

    async def wait_for_grant(self) -> Grant:
        """Raises Refusal or BadCall. If the holder leaves meanwhile, the lease gives up its place."""
        try:
            await self._granted
        except asyncio.CancelledError:
            self.running.cancel()
            raise
        return self._grant

    def renew(self) -> None:
        if self._expiry and not self._expiry.expired() and not self.is_settled:
            self._expiry.reschedule(asyncio.get_running_loop().time() + self._request.ttl_seconds)

    def settle(self, settlement: Settlement) -> None:
        """A lease that still waits gives up its place."""
        self._settlement.set_result(settlement)
        if not self._granted.done():
            self._granted.set_exception(Refusal(Reason.CANCELLED, "This lease was settled before it was granted."))
            self.running.cancel()

    # For the call, as its upstream and its reply

    async def send(self, dispatch: Dispatch) -> "OpenLease":
        knobs = dispatch.knobs
        deployment = dispatch.deployment
        self._expected_usage = dispatch.estimate.usage
        self._grant = replace(
            self._grant,
            provider=deployment.site.provider,
            deployment=deployment.name,
            site_index=deployment.site.position,
            model=knobs.model,
            max_tokens=knobs.max_tokens,
            effort=knobs.effort,
            thinking_budget=0 if knobs.thinking in THINKING_OFF else knobs.thinking_budget,
            temperature=knobs.temperature,
        )
        return self

    async def deliver(self, record: CallRecord) -> None:
        """Hand over the grant, and wait for the settlement."""
        self._granted_at = asyncio.get_running_loop().time()
        if not self._granted.done():
            self._granted.set_result(None)
        try:
            async with asyncio.timeout(self._request.ttl_seconds) as self._expiry:
                await asyncio.shield(self._settlement)
        except TimeoutError:
            raise _Expired from None

    def close(self) -> tuple[ReplySummary, list[int]]:
        if not self.is_settled:
            self.ending = Ending.ABANDONED
            return ReplySummary(), []
        settlement = self._settlement.result()
        self.ending = self._ending_in(settlement)
        return ReplySummary(self._usage_in(settlement), cut_by_cap=settlement.cut_by_cap), []

    def _ending_in(self, settlement: Settlement) -> Ending:
        """A holder's time-out may have covered its wait too. If most of it went on that, it was not the service."""
        seconds_held = asyncio.get_running_loop().time() - self._granted_at
        if settlement.outcome == "timeout" and self.record.queued_seconds > seconds_held:
            return Ending.ABANDONED
        return _ENDINGS[settlement.outcome]

    def _usage_in(self, settlement: Settlement) -> Usage | None:
        """The estimate stands in for a figure that is left out. A failure without figures is left to the table."""
        input_tokens = settlement.input_tokens
        output_tokens = settlement.output_tokens
        if input_tokens is None and output_tokens is None and settlement.outcome != "ok":
            return None
        is_estimated = input_tokens is None or output_tokens is None
        if input_tokens is None:
            input_tokens = self._expected_usage.input
        if output_tokens is None:
            output_tokens = self._expected_usage.output
        cached = min(input_tokens, settlement.cached_tokens)
        written = settlement.cache_write_tokens
        return Usage(input_tokens, output_tokens, cached, written, settlement.reasoning_tokens, is_estimated)

    async def _run(self, models: Models, account: str) -> None:
        try:
            if self._request.tool:
                await self._run_as_tool_call(models)
            else:
                await self._run_as_model_call(models, account)
        except _Expired:
            pass  # The call has ended as abandoned, and there is nobody to tell.
        except (Refusal, BadCall) as error:
            if not self._granted.done():
                self._granted.set_exception(error)
        finally:
            self._granted.cancel()

    async def _run_as_model_call(self, models: Models, account: str) -> None:
        request = self._request
        provider, _, model = self.record.asked.partition("/")
        profile = models.catalog.entry(provider, model, account).profile
        thinking = "enabled" if profile.abilities.has_modes and request.thinking_budget else None
        knobs = Knobs(model, request.effort, thinking, request.thinking_budget, request.max_tokens, request.temperature)
        prompt = _StatedPrompt(request.input_tokens, request.signed)
        model_request = ModelRequest(b"", knobs, prompt, fixed_knobs=("service_tier",))  # A grant has no place for it.
        await ModelCall(models, self.record, model_request, provider, account).run(self)

    async def _run_as_tool_call(self, models: Models) -> None:
        call = ToolCall(models.scheduler, self.record)
        async with call.admitted() as attempt:
            call.record_pressure()
            await self.deliver(self.record)
            attempt.end(self._ending_in(self._settlement.result()))
        call.record_pressure()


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
        return PromptAddition(media_bytes=1, media_tokens=self.tokens, signed=self.signed, sealed=self.signed)

    def opening_text(self) -> str:
        return ""
