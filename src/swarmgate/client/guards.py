"""`guard` and `lease`: a place at a gate for a call that the program makes itself."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, Self, TypeVar, cast

import msgspec

from swarmgate.client.errors import SwarmgateError
from swarmgate.client.held_lease import HeldLease, LeaseTerms
from swarmgate.client.open_blocks import Block, OpenBlocks, beginning_block, exit_method
from swarmgate.client.outcomes import ErrorClasses, checked_error_classes
from swarmgate.core.difficulty import Difficulty, parse_difficulty
from swarmgate.core.knobs import Effort
from swarmgate.core.leases import LeaseRequest, Settlement

F = TypeVar("F", bound=Callable[..., Any])


class guard:
    """Puts a block or a function behind the gate of a tool in the config. It raises Refused instead of running.

    Use it with `with`, with `async with`, or as a decorator. One guard may be shared by threads, tasks and
    generators: each block has a slot of its own. Time-outs, connection errors and HTTP 5xx errors count against
    the tool's health, and so do the classes in `errors`.
    """

    def __init__(self, tool: str, *, errors: ErrorClasses = ()) -> None:
        self._terms = LeaseTerms(LeaseRequest(tool=tool), checked_error_classes(errors))
        self._blocks: OpenBlocks[HeldLease] = OpenBlocks()

    def __enter__(self) -> None:
        block = beginning_block()
        held = HeldLease(self._terms)
        held.enter_sync()
        self._blocks.add(block, held)

    def __aenter__(self) -> Coroutine[Any, Any, None]:
        return self._enter_async(beginning_block())

    async def _enter_async(self, block: Block) -> None:
        held = HeldLease(self._terms)
        await held.enter()
        self._blocks.add(block, held)

    def _exit(self, block: Block, error: BaseException | None) -> None:
        self._blocks.pop(block).exit_sync(error)

    async def _exit_async(self, block: Block, error: BaseException | None) -> None:
        await self._blocks.pop(block).exit(error)

    __exit__ = exit_method(_exit)
    __aexit__ = exit_method(_exit_async)

    def __call__(self, function: F) -> F:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("A generator does its work after it returns: put `with guard(...)` inside it.")

        @functools.wraps(function)
        def guarded(*arguments: Any, **keywords: Any) -> Any:
            with self:
                return function(*arguments, **keywords)

        @functools.wraps(function)
        async def guarded_async(*arguments: Any, **keywords: Any) -> Any:
            async with self:
                return await function(*arguments, **keywords)

        return cast(F, guarded_async if inspect.iscoroutinefunction(function) else guarded)


class Lease:
    """A place at a model's gate, as `lease(...)` gives it. Inside its block, the attributes say how to call."""

    provider: str
    model: str
    deployment: str | None  # Its name, as in status and the ledger.
    site_index: int  # Which of the provider's listed keys or URLs to call, counted from 0.
    max_tokens: int | None
    effort: str | None
    thinking_budget: int | None
    temperature: float | None

    def __init__(self, terms: LeaseTerms) -> None:
        self._terms = terms
        self._blocks: OpenBlocks[HeldLease] = OpenBlocks()
        self._was_entered = False
        request = terms.request
        self.provider, _, self.model = (request.model or "").partition("/")
        self.deployment = None
        self.site_index = 0
        self.max_tokens = request.max_tokens
        self.effort = request.effort
        self.thinking_budget = request.thinking_budget
        self.temperature = request.temperature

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
        if not self._was_entered:
            raise SwarmgateError("Call `used` inside the lease's `with` block.")
        held = self._blocks.innermost()
        if held:
            held.settlement = Settlement(
                "ok", input_tokens, output_tokens, cached_tokens, cache_write_tokens, reasoning_tokens, cut_by_cap
            )

    def __enter__(self) -> Self:
        block = beginning_block()
        held = HeldLease(self._terms)
        held.enter_sync()
        self._begin(block, held)
        return self

    def __aenter__(self) -> Coroutine[Any, Any, Self]:
        return self._enter_async(beginning_block())

    async def _enter_async(self, block: Block) -> Self:
        held = HeldLease(self._terms)
        await held.enter()
        self._begin(block, held)
        return self

    def _exit(self, block: Block, error: BaseException | None) -> None:
        self._blocks.pop(block).exit_sync(error)

    async def _exit_async(self, block: Block, error: BaseException | None) -> None:
        await self._blocks.pop(block).exit(error)

    __exit__ = exit_method(_exit)
    __aexit__ = exit_method(_exit_async)

    def _begin(self, block: Block, held: HeldLease) -> None:
        self._blocks.add(block, held)
        self._was_entered = True
        grant = held.grant
        if grant is None:  # The gateway is down and `fail_open` is set, so the call goes as it was requested.
            return
        self.provider = grant.provider or self.provider
        self.model = grant.model or self.model
        self.deployment = grant.deployment
        self.site_index = grant.site_index or 0
        self.max_tokens = grant.max_tokens
        self.effort = grant.effort
        self.thinking_budget = grant.thinking_budget
        self.temperature = grant.temperature


def lease(
    model: str,
    *,
    input_tokens: int,
    max_tokens: int | None = None,
    effort: Effort | None = None,
    thinking_budget: int | None = None,
    temperature: float | None = None,
    difficulty: Difficulty | None = None,
    api_key: str | None = None,
    errors: ErrorClasses = (),
) -> Lease:
    """Wait at the gate of `provider/model` for a call that does not pass through the gateway.

    `api_key` is the provider key with which the call will be made, so that it waits at the same gate as the calls
    that pass through the gateway with that key. `errors` is as for `guard`.
    """
    fields = {
        "model": model,
        "input_tokens": input_tokens,
        "max_tokens": max_tokens,
        "effort": effort,
        "thinking_budget": thinking_budget,
        "temperature": temperature,
    }
    try:
        request = msgspec.convert(fields, LeaseRequest)
    except msgspec.ValidationError as error:
        raise SwarmgateError(f"That is not a valid lease: {error}") from None
    # A key that cannot go in a header would fail later as if the gateway were down, which `fail_open` would hide.
    if api_key is not None and not (isinstance(api_key, str) and api_key.isascii() and api_key.isprintable()):
        raise SwarmgateError("That is not a valid lease: `api_key` is a string of printable ASCII characters.")
    try:
        difficulty = None if difficulty is None else parse_difficulty(difficulty)
    except ValueError as error:
        raise SwarmgateError(f"That is not a valid lease: {error}.") from None
    return Lease(LeaseTerms(request, checked_error_classes(errors), api_key, difficulty))
