"""The HTTP response to an MCP request that may take long."""

import asyncio
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from aiohttp import web

from swarmgate.dialects.bodies import Json
from swarmgate.server.http.events import event, event_stream
from swarmgate.server.http.outbound import json_response

_UNSENT_NOTIFICATIONS_MAX = 64


class McpReply:
    """Plain JSON if the answer comes soon. Otherwise a stream, which carries progress and keeps the client waiting."""

    def __init__(self, request: web.BaseRequest, plain_seconds: float) -> None:
        self.headers: dict[str, str] = {}  # A stream has those that were set before it began.
        self.status = 200
        self.can_stream = "text/event-stream" in request.headers.get("accept", "")
        self._request = request
        self._plain_seconds = plain_seconds
        # A host that reads slowly misses the oldest, and never holds up the agent.
        self._notifications: deque[Json] = deque(maxlen=_UNSENT_NOTIFICATIONS_MAX)
        self._changed = asyncio.Event()

    def notify(self, notification: Json) -> None:
        self._notifications.append(notification)
        self._changed.set()

    async def send(self, answering: Coroutine[Any, Any, Json | list[Json] | None]) -> web.StreamResponse:
        """Send what `answering` returns. It is cancelled if the client leaves."""
        answer = asyncio.create_task(answering)
        answer.add_done_callback(lambda _: self._changed.set())
        try:
            if self.can_stream:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._plain_seconds):
                        await self._changed.wait()
                if self._notifications or not answer.done():
                    return await self._stream(answer)
            body = await answer
            return json_response(body, self.status, self.headers) if body else web.Response(status=202)
        finally:
            answer.cancel()

    async def _stream(self, answer: "asyncio.Task[Json | list[Json] | None]") -> web.StreamResponse:
        async with event_stream(self._request, self.headers) as response:
            while self._notifications or not answer.done():
                if self._notifications:
                    await response.write(event(self._notifications.popleft(), "message"))
                else:
                    self._changed.clear()
                    await self._changed.wait()
            if body := answer.result():
                await response.write(event(body, "message"))
        return response
