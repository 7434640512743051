"""What the runtime is handed to reach a model: HTTP in the gateway, a lease's holder, or a simulation."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from swarmgate.core.health import Verdict
from swarmgate.core.limits.learning import LimitReading
from swarmgate.core.record import CallRecord
from swarmgate.dialects.wire import ReplySummary
from swarmgate.runtime.calls.planning import Plan

T = TypeVar("T")


class Reply(ABC, Generic[T]):
    """An attempt's reply, of which the caller has seen nothing yet."""

    verdict: Verdict
    status: int
    readings: list[LimitReading]
    retry_after_seconds: float | None = None
    streams: bool = False  # it goes on while it is delivered; otherwise it is already whole
    suppress_sdk_retry: bool = False  # the gateway has done the retrying, and the caller's SDK should not

    def watch_signatures(self, listener: Callable[[int], None]) -> None:
        """A stream that has seals calls the listener with each, before the caller can have seen it."""

    @abstractmethod
    async def deliver(self, record: CallRecord) -> T: ...

    @abstractmethod
    def close(self) -> tuple[ReplySummary, list[int]]:
        """Let go of the provider. Returns how far the answer got, and the seals of its signatures and ids."""


class Upstream(Protocol[T]):
    async def send(self, plan: Plan, *, until_content: bool, collect_signatures: bool) -> Reply[T]:
        """A failure is a reply too. With `until_content`, a stream's reply waits for its first content."""
