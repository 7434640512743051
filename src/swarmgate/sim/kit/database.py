"""A simulated database: a few queries at a time, in order, finished even if their callers have left."""

import asyncio
from collections import deque


class Database:
    def __init__(self, slots: int, seconds: float) -> None:
        self.slots, self.seconds = slots, seconds
        self.peak_queue = self.peak_inside = self.served = 0
        self._queue: deque[asyncio.Future[None]] = deque()
        self._busy = 0
        self._loop = asyncio.get_running_loop()

    def query(self) -> "asyncio.Future[None]":
        done: asyncio.Future[None] = self._loop.create_future()
        self._queue.append(done)
        self._start()
        self.peak_queue = max(self.peak_queue, len(self._queue))
        self.peak_inside = max(self.peak_inside, len(self._queue) + self._busy)
        return done

    def _start(self) -> None:
        while self._queue and self._busy < self.slots:
            self._busy += 1
            self._loop.call_later(self.seconds, self._finish, self._queue.popleft())

    def _finish(self, done: "asyncio.Future[None]") -> None:
        self._busy -= 1
        self.served += 1
        if not done.done():
            done.set_result(None)
        self._start()
