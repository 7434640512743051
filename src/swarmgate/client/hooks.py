"""The functions that a program gives to `task(...)`, to be called when something happens to that task."""

import inspect
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from swarmgate.client.link import Link
from swarmgate.core.advice import Advice


@dataclass
class Hooks:
    """One task's hooks, and what they have been told so far.

    A task is "parked" from the call of `on_park`, when one of its calls has waited long, to the call of `on_resume`.
    """

    on_advice: Callable[[str], Awaitable[object] | None] | None
    on_park: Callable[[], Any] | None
    on_resume: Callable[[Any], Any] | None
    park_after_seconds: float
    last_advice: Advice = Advice.NORMAL  # what `on_advice` was last called with
    park_result: Future[Any] | None = None  # what `on_park` returns, while the task is parked
    park_lock: threading.Lock = field(default_factory=threading.Lock)


async def await_hook_results(results: Iterable[Any]) -> None:
    """A hook may be a plain function or a coroutine function, and only its result shows which."""
    for result in results:
        if inspect.isawaitable(result):
            await result


def await_hook_results_sync(link: Link, results: list[Any]) -> None:
    """A thread has no event loop of its own, so its async hooks run on the library's."""
    if any(map(inspect.isawaitable, results)):
        link.run_sync(await_hook_results(results))
