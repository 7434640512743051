"""A simulated database, which stands for a tool that cannot defend itself against too many callers."""

import asyncio
from collections import deque


class Database:
    """Runs up to `slots` queries at a time, in order of arrival, and takes `seconds` for each.

    Like a real database, it still runs a query whose caller has given up. That is why retries can drown it.
    """

    def __init__(self, slots: int, seconds: float) -> None:
        self.slots = slots
        self.seconds = seconds
        self.peak_queue = 0  # the most queries that were waiting at once
        self.peak_inside = 0  # the most queries that were waiting or running at once
        self.served = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._running = 0
        self._loop = asyncio.get_running_loop()

    def query(self) -> "asyncio.Future[None]":
        """Submits a query at once. The future is done when the query has run."""
        result: asyncio.Future[None] = self._loop.create_future()
        self._waiting.append(result)
        self._fill_free_slots()
        self.peak_queue = max(self.peak_queue, len(self._waiting))
        self.peak_inside = max(self.peak_inside, len(self._waiting) + self._running)
        return result

    def _fill_free_slots(self) -> None:
        while self._waiting and self._running < self.slots:
            self._running += 1
            self._loop.call_later(self.seconds, self._finish, self._waiting.popleft())

    def _finish(self, result: "asyncio.Future[None]") -> None:
        self._running -= 1
        self.served += 1
        if not result.done():  # A caller that gave up has cancelled it.
            result.set_result(None)
        self._fill_free_slots()
