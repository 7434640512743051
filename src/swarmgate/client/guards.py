"""`guard` and `lease`: a place at a gate for a call that the program makes itself."""

import asyncio
import functools
import inspect
import logging
import subprocess
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeVar, cast

import msgspec
from msgspec.structs import replace

from swarmgate.client.errors import GatewayUnreachable, Pruned, SwarmgateError
from swarmgate.client.link import link
from swarmgate.client.tasks import caller_of
from swarmgate.client.waiting import Waiting, awaited
from swarmgate.core.leases import Ending, Grant, LeaseAsk, Settlement
from swarmgate.core.pressure import TaskPressure

F = TypeVar("F", bound=Callable[..., Any])

TTL_SECONDS = 15.0  # renewed while the block runs: this is how long a dead process keeps its slot

log = logging.getLogger("swarmgate")


class _Hold:
    """One lease, from the asking to the settling. Its coroutines run on the library's loop."""

    def __init__(self, ask: LeaseAsk, loop: asyncio.AbstractEventLoop | None) -> None:
        self.grant: Grant | None = None
        self.settlement = Settlement()
        self._link, self._ask, self._gate = link(), ask, ask.tool or ask.model or ""
        self._waiting = Waiting(self._link, loop)
        self._renewal: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._ended = False

    async def enter(self) -> None:
        try:
            try:
                reading = await self._link.run(self._take())
            finally:
                await self._waiting.over()
            await awaited(self._waiting.heard(self._gate, reading))
        except BaseException as error:
            self._abandon(error)
            raise

    def enter_sync(self) -> None:
        try:
            try:
                reading = self._link.run_sync(self._take())
            finally:
                self._waiting.over_sync()
            self._waiting.heard(self._gate, reading)
        except BaseException as error:
            self._abandon(error)
            raise

    async def exit(self, error: BaseException | None) -> None:
        # Shielded, or a cancellation would keep the slot until the lease expires.
        await awaited(self._waiting.heard(self._gate, await asyncio.shield(self._link.run(self._settle(error)))))

    def exit_sync(self, error: BaseException | None) -> None:
        self._waiting.heard(self._gate, self._link.run_sync(self._settle(error)))

    def _abandon(self, error: BaseException) -> None:
        """The grant may be on its way to a caller that has just left."""
        self._waiting.heard(self._gate, None, pruned=isinstance(error, Pruned))
        if self.grant or not isinstance(error, SwarmgateError):
            self._link.start(self._settle(error))

    async def _take(self) -> TaskPressure | None:
        try:
            self.grant, reading = await self._link.gates.take(caller_of(self._waiting.task), self._ask)
        except GatewayUnreachable as error:
            if not self._link.fail_open:
                raise
            log.warning("%s Going on ungated.", error)
            return None
        if self._ended:
            return await self._settle(asyncio.CancelledError())
        self._renew_later()
        return reading

    def _renew_later(self) -> None:
        def renew() -> None:
            self._renewal = asyncio.create_task(self._renew())

        self._renewal = self._link.loop.call_later(TTL_SECONDS / 3, renew)

    async def _renew(self) -> None:
        assert self.grant is not None
        with suppress(SwarmgateError):  # the work goes on, whatever became of the gateway
            await self._link.gates.renew(self.grant.id)
        self._renew_later()

    async def _settle(self, error: BaseException | None) -> TaskPressure | None:
        self._ended = True
        if self._renewal:
            self._renewal.cancel()
        with suppress(SwarmgateError):
            if self.grant:
                return await self._link.gates.settle(self.grant.id, replace(self.settlement, outcome=_ending(error)))
        return None


def _ending(error: BaseException | None) -> Ending:
    """Only what speaks of the service's health counts against it: a mistake in a query does not."""
    if error is None:
        return "ok"
    if isinstance(error, TimeoutError | subprocess.TimeoutExpired) or "Timeout" in type(error).__name__:
        return "timeout"
    if getattr(error, "status_code", None) == 429 or "Throttling" in type(error).__name__:
        return "rate-limited"
    return "error" if isinstance(error, ConnectionError) else "rejected"


_holds: ContextVar[tuple[_Hold, ...]] = ContextVar("swarmgate_holds", default=())


@dataclass(frozen=True)
class guard:
    """Puts a block or a function behind the gate of a tool in the config. It raises Refused instead of running.

    Use it with `with`, with `async with`, or as a decorator. One guard may be shared by threads and tasks.
    """

    tool: str

    def __enter__(self) -> None:
        hold = _Hold(LeaseAsk(tool=self.tool, ttl_seconds=TTL_SECONDS), None)
        hold.enter_sync()
        _holds.set((*_holds.get(), hold))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _pop_hold().exit_sync(error)

    async def __aenter__(self) -> None:
        hold = _Hold(LeaseAsk(tool=self.tool, ttl_seconds=TTL_SECONDS), asyncio.get_running_loop())
        await hold.enter()
        _holds.set((*_holds.get(), hold))

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await _pop_hold().exit(error)

    def __call__(self, function: F) -> F:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("A generator does its work after it returns: put `with guard(...)` inside it.")

        @functools.wraps(function)
        def guarded(*arguments: Any, **named: Any) -> Any:
            with self:
                return function(*arguments, **named)

        @functools.wraps(function)
        async def guarded_async(*arguments: Any, **named: Any) -> Any:
            async with self:
                return await function(*arguments, **named)

        return cast(F, guarded_async if inspect.iscoroutinefunction(function) else guarded)


def _pop_hold() -> _Hold:
    *outer, hold = _holds.get()
    _holds.set(tuple(outer))
    return hold


class Lease:
    """A place at a model's gate, as `lease(...)` gives it.

    Inside its block, the attributes say how to make the call.
    """

    provider: str
    model: str
    max_tokens: int | None
    effort: str | None
    thinking_budget: int | None
    temperature: float | None
    _hold: _Hold

    def __init__(self, ask: LeaseAsk) -> None:
        self._ask = ask
        self.provider, _, self.model = (ask.model or "").partition("/")
        self.max_tokens, self.effort = ask.max_tokens, ask.effort
        self.thinking_budget, self.temperature = ask.thinking_budget, ask.temperature

    def used(
        self,
        input_tokens: int,
        output_tokens: int,
        *,
        cached_tokens: int = 0,
        reasoning_tokens: int = 0,
        cut_by_cap: bool = False,
    ) -> None:
        """Say what the call used; it is settled as the block ends. Without this, the estimate stands."""
        self._hold.settlement = Settlement(
            "ok", input_tokens, output_tokens, cached_tokens, 0, reasoning_tokens, cut_by_cap
        )

    def __enter__(self) -> Self:
        self._hold = _Hold(self._ask, None)
        self._hold.enter_sync()
        return self._granted()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._hold.exit_sync(error)

    async def __aenter__(self) -> Self:
        self._hold = _Hold(self._ask, asyncio.get_running_loop())
        await self._hold.enter()
        return self._granted()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._hold.exit(error)

    def _granted(self) -> Self:
        if grant := self._hold.grant:
            self.provider, self.model = grant.provider or self.provider, grant.model or self.model
            self.max_tokens, self.effort = grant.max_tokens, grant.effort
            self.thinking_budget, self.temperature = grant.thinking_budget, grant.temperature
        return self


def lease(
    model: str,
    *,
    input_tokens: int,
    max_tokens: int | None = None,
    effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None,
    thinking_budget: int | None = None,
    temperature: float | None = None,
) -> Lease:
    """Wait at the gate of `provider/model` for a call that does not pass through the gateway."""
    ask = LeaseAsk(
        model, None, None, input_tokens, max_tokens, effort, thinking_budget, temperature, ttl_seconds=TTL_SECONDS
    )
    try:
        return Lease(msgspec.convert(msgspec.to_builtins(ask), LeaseAsk))
    except msgspec.ValidationError as error:
        raise SwarmgateError(f"That is not a valid lease: {error}") from None
