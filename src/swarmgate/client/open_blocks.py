"""Tells a context manager which of its open `with` blocks is the one that is ending.

One guard or task may be inside many blocks at once: on several threads, in several asyncio tasks, and in generators
that are suspended. Python tells `__exit__` nothing about which of them ends. A stack cannot say, because generators
end in any order. A context variable cannot say, because a generator may end in another context than it began in.

But Python looks `__exit__` up just before it calls `__enter__`, and keeps what it found until that block ends. So
does `contextlib.ExitStack`. Here `__exit__` is a descriptor that gives a new function at each lookup. `__enter__`
files the block under the function that its thread has just looked up, and that function later finds the block.

Code that calls the two methods by hand looks `__exit__` up too late for this. It ends the newest block that its own
thread or asyncio task began by hand, or else the newest that anybody did.
"""

import asyncio
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from types import MethodType
from typing import Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


@dataclass(eq=False, slots=True)
class Block:
    """The identity of one `with` block."""

    owner: object = None  # the asyncio task or the thread that began it
    began_by_hand: bool = False


class _LatestLookup(threading.local):
    """The block of the `__exit__` that this thread looked up last, for as long as somebody keeps that function."""

    exit_function: "weakref.ref[Any] | None" = None
    block: Block | None = None


_latest_lookup = _LatestLookup()


class exit_method(Generic[R]):
    """Makes an `__exit__` or `__aexit__` of a method that takes the block that is ending, and its error if any."""

    def __init__(self, method: Callable[[Any, Block, BaseException | None], R]) -> None:
        self._method = method

    def __get__(self, manager: object, manager_class: type | None = None) -> Callable[..., R]:
        block = Block()

        def exit_block(manager: object, kind: object, error: BaseException | None, traceback: object) -> R:
            return self._method(manager, block, error)

        _latest_lookup.exit_function = weakref.ref(exit_block)
        _latest_lookup.block = block
        # ExitStack looks the method up on the class, and passes the manager itself.
        return exit_block if manager is None else MethodType(exit_block, manager)


def beginning_block() -> Block:
    """The block that is being entered. Call this first in `__enter__`, and before any `await` in `__aenter__`."""
    block = _latest_lookup.block
    exit_function = _latest_lookup.exit_function
    _latest_lookup.block = None
    if block is None or exit_function is None or exit_function() is None:
        block = Block(began_by_hand=True)
    block.owner = _current_owner()
    return block


class OpenBlocks(Generic[T]):
    """What one context manager keeps for each of its open blocks.

    It has no lock, because the garbage collector may end a generator's block on a thread that already holds it.
    Each step is one operation on a dict instead.
    """

    def __init__(self) -> None:
        self._values: dict[Block, T] = {}

    def add(self, block: Block, value: T) -> None:
        self._values[block] = value

    def pop(self, block: Block) -> T:
        while True:
            value = self._values.pop(block, None)
            if value is not None:
                return value
            candidates = list(self._values.copy())
            if not candidates:
                raise RuntimeError("This block has not been entered, or has ended already.")
            by_hand = [candidate for candidate in candidates if candidate.began_by_hand]
            block = _newest_preferring_own(by_hand or candidates)

    def innermost(self) -> T | None:
        """The value of the block that the calling code is most likely inside."""
        values = self._values.copy()
        return values[_newest_preferring_own(list(values))] if values else None


def _newest_preferring_own(blocks: list[Block]) -> Block:
    owner = _current_owner()
    own_blocks = [block for block in blocks if block.owner is owner]
    return (own_blocks or blocks)[-1]


def _current_owner() -> object:
    try:
        return asyncio.current_task() or threading.current_thread()
    except RuntimeError:  # This thread runs no event loop.
        return threading.current_thread()
