"""aiohttp's protocol for replies, without two costs that it would pay for every chunk of a stream.

This builds on private parts of aiohttp, so only the direct sender imports it.
"""

import asyncio

from aiohttp.client_proto import ResponseHandler

_TIMER_SECONDS_MIN = 0.001  # An event loop may round a shorter delay down to none.


class ReplyProtocol(ResponseHandler):
    """One connection to a server. It keeps one timer for a whole reply, and resumes only a parser that has paused."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(loop)
        self.has_been_used = False
        self._has_paused = False
        self._heard_at = 0.0

    def pause_reading(self) -> None:
        self._has_paused = True
        super().pause_reading()

    def resume_reading(self, resume_parser: bool = True) -> None:
        """aiohttp calls this after each chunk that is read, and runs its parser again."""
        # The flag is never cleared, because the parser may act on a pause only after reading has resumed.
        if self._has_paused:
            super().resume_reading(resume_parser)

    def start_timeout(self) -> None:
        self._drop_timeout()  # A timer of the previous request may be for a longer silence.
        super().start_timeout()

    def _reschedule_timeout(self) -> None:
        """aiohttp calls this whenever bytes arrive."""
        self._heard_at = self._loop.time()
        if self._read_timeout_handle is None:
            super()._reschedule_timeout()

    def _on_read_timeout(self) -> None:
        seconds_left = self._heard_at + (self.read_timeout or 0.0) - self._loop.time()
        if seconds_left >= _TIMER_SECONDS_MIN:
            self._read_timeout_handle = self._loop.call_later(seconds_left, self._on_read_timeout)
        else:
            super()._on_read_timeout()
