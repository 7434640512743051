"""For a Python service behind a gate: its own report of its load."""

import time
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


class PressureMiddleware:
    """ASGI middleware that puts the service's queue depth and latency on each reply, where the gateway reads them.

    It sees the callers that do not come through the gateway, too. `capacity` is how many requests the service
    works on at a time: any more count as its queue. `pressure` may give a figure of its own, from 0.0 to 1.0.
    """

    def __init__(
        self,
        app: Callable[[Message, Receive, Send], Awaitable[None]],
        *,
        capacity: int = 1,
        pressure: Callable[[], float] | None = None,
    ) -> None:
        self._app = app
        self._capacity = capacity
        self._pressure = pressure
        self._open = 0  # how many requests are being served or are queued
        self._average_latency_ms: float | None = None

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began_at = time.monotonic()

        async def send_with_report(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._record_latency((time.monotonic() - began_at) * 1000)
                message["headers"] = [*message.get("headers", ()), *self._report_headers()]
            await send(message)

        self._open += 1
        try:
            await self._app(scope, receive, send_with_report)
        finally:
            self._open -= 1

    def _record_latency(self, latency_ms: float) -> None:
        if self._average_latency_ms is None:
            self._average_latency_ms = latency_ms
        else:
            self._average_latency_ms = 0.75 * self._average_latency_ms + 0.25 * latency_ms

    def _report_headers(self) -> list[tuple[bytes, bytes]]:
        figures = {"queue-depth": max(0, self._open - self._capacity), "latency-ms": self._average_latency_ms}
        if self._pressure:
            figures["pressure"] = self._pressure()
        return [(f"x-swarmgate-{name}".encode(), f"{figure:.3f}".encode()) for name, figure in figures.items()]
