"""`guard` and `lease`: a place at a gate for a call that the program makes itself."""

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Self, TypeVar, cast

import msgspec

from swarmgate.client.errors import SwarmgateError
from swarmgate.client.holds import Hold
from swarmgate.core.knobs import Effort
from swarmgate.core.leases import LeaseRequest, Settlement

F = TypeVar("F", bound=Callable[..., Any])

_holds: ContextVar[tuple[Hold, ...]] = ContextVar("swarmgate_holds", default=())


class guard:
    """Puts a block or a function behind the gate of a tool in the config. It raises Refused instead of running.

    Use it with `with`, with `async with`, or as a decorator. One guard may be shared by threads and tasks.
    """

    def __init__(self, tool: str) -> None:
        self._ask = LeaseRequest(tool=tool)

    def __enter__(self) -> None:
        hold = Hold(self._ask)
        hold.enter_sync()
        _holds.set((*_holds.get(), hold))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _pop_hold().exit_sync(error)

    async def __aenter__(self) -> None:
        hold = Hold(self._ask)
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


def _pop_hold() -> Hold:
    *outer, hold = _holds.get()
    _holds.set(tuple(outer))
    return hold


class Lease:
    """A place at a model's gate, as `lease(...)` gives it. Inside its block, the attributes say how to call."""

    provider: str
    model: str
    max_tokens: int | None
    effort: str | None
    thinking_budget: int | None
    temperature: float | None
    _hold: Hold

    def __init__(self, ask: LeaseRequest) -> None:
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
        cache_write_tokens: int = 0,
        reasoning_tokens: int = 0,
        cut_by_cap: bool = False,
    ) -> None:
        """Say what the call used; it is settled as the block ends. Without this, the estimate stands."""
        self._hold.settlement = Settlement(
            "ok", input_tokens, output_tokens, cached_tokens, cache_write_tokens, reasoning_tokens, cut_by_cap
        )

    def __enter__(self) -> Self:
        self._hold = Hold(self._ask)
        self._hold.enter_sync()
        return self._granted()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._hold.exit_sync(error)

    async def __aenter__(self) -> Self:
        self._hold = Hold(self._ask)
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
    effort: Effort | None = None,
    thinking_budget: int | None = None,
    temperature: float | None = None,
) -> Lease:
    """Wait at the gate of `provider/model` for a call that does not pass through the gateway."""
    knobs = {"max_tokens": max_tokens, "effort": effort, "thinking_budget": thinking_budget, "temperature": temperature}
    try:
        return Lease(msgspec.convert({"model": model, "input_tokens": input_tokens, **knobs}, LeaseRequest))
    except msgspec.ValidationError as error:
        raise SwarmgateError(f"That is not a valid lease: {error}") from None
