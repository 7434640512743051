"""Carries the items of an async generator from its own event loop to another loop, or to a plain thread."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import aclosing, suppress
from contextvars import Context
from dataclasses import dataclass, field
from typing import Generic, Self, TypeVar

T = TypeVar("T")


@dataclass
class _HandOver(Generic[T]):
    """The place of one item. Its futures belong to no loop, so either side can finish after the other's has closed."""

    item: "Future[T | None]" = field(default_factory=Future)
    taken: "Future[None]" = field(default_factory=Future)
    following: "_HandOver[T] | None" = None


class Crossing(Generic[T]):
    """Runs a generator in one asyncio task on its loop, at most one item ahead of the code that takes the items.

    Leaving the `with` block cancels that task. None is not an item: it stands for the end.
    """

    def __init__(
        self, items: AsyncGenerator[T], loop: asyncio.AbstractEventLoop, interrupted: Callable[[], Exception]
    ) -> None:
        """`interrupted` makes the error for the taker if somebody else cancels the task, as a closing loop does."""
        self._interrupted = interrupted
        self._to_fill: _HandOver[T] = _HandOver()
        self._to_take = self._to_fill
        # The taker's context may hold a task of its own, which the generator must not take for its parent.
        self._running = Context().run(asyncio.run_coroutine_threadsafe, self._run(items), loop)
        self._running.add_done_callback(self._end)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with suppress(RuntimeError):  # The generator's loop has closed.
            self._running.cancel()

    async def take(self) -> T | None:
        return self._move_on(await asyncio.wrap_future(self._to_take.item))

    def take_sync(self) -> T | None:
        return self._move_on(self._to_take.item.result())

    def _move_on(self, item: T | None) -> T | None:
        hand_over = self._to_take
        if hand_over.following:
            self._to_take = hand_over.following
            with suppress(InvalidStateError):
                hand_over.taken.set_result(None)
        return item

    async def _run(self, items: AsyncGenerator[T]) -> None:
        async with aclosing(items):
            async for item in items:
                hand_over = self._to_fill
                self._to_fill = hand_over.following = _HandOver()
                with suppress(InvalidStateError):  # The taker was cancelled, and is about to cancel us.
                    hand_over.item.set_result(item)
                await asyncio.wrap_future(hand_over.taken)

    def _end(self, running: "Future[None]") -> None:
        error = self._interrupted() if running.cancelled() else running.exception()
        with suppress(InvalidStateError):
            if error:
                self._to_fill.item.set_exception(error)
            else:
                self._to_fill.item.set_result(None)
