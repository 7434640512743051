"""Background work that must outlive its own errors.

An asyncio task that raises ends without a word until somebody awaits it. For work that nobody awaits, such as
reading agents' cards or listening to the store, one unexpected error would stop that work for good.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable

RESTART_SECONDS = 1.0

log = logging.getLogger(__name__)


def keep_running(description: str, work: Callable[[], Awaitable[None]]) -> "asyncio.Task[None]":
    """Run `work` in a task of its own. Whenever it raises, log the error and start it again a moment later.

    The task ends when `work` returns, or when the task is cancelled. `description` names the work in the log.
    """
    return asyncio.create_task(_restart_after_errors(description, work), name=description)


async def _restart_after_errors(description: str, work: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await work()
        except Exception:
            log.exception("%s failed, and starts again in %g s.", description, RESTART_SECONDS)
        await asyncio.sleep(RESTART_SECONDS)
