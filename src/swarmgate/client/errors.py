"""The library's exceptions."""

from typing import ClassVar


class SwarmgateError(Exception):
    """The base of them all. By itself, a mistake in the call: an unknown tool, say, or a wrong key."""


class GatewayUnreachable(SwarmgateError):
    """No gateway answers. `connect(fail_open=True)` lets guards and leases go on ungated instead."""


class AgentFailed(SwarmgateError):
    """The agent took the task, and could not do it."""


class Refused(SwarmgateError):
    """The gate said no. `retry_after_seconds` is None where trying again is pointless."""

    reason: ClassVar[str] = ""
    retry_after_seconds: float | None

    def __init__(self, message: str, retry_after_seconds: float | None = None) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


class WaitedTooLong(Refused):
    reason = "waited-too-long"


class QueueFull(Refused):
    reason = "queue-full"


class Unavailable(Refused):
    reason = "unavailable"


class Pruned(Refused):
    reason = "pruned"


class OverBudget(Refused):
    reason = "budget"


class Cancelled(Refused):
    reason = "cancelled"


class TooLarge(Refused):
    reason = "too-large"


class NoAgent(Refused):
    reason = "no-agent"


def refused(reason: str, message: str, retry_after_seconds: float | None) -> Refused:
    kind = next((kind for kind in Refused.__subclasses__() if kind.reason == reason), Refused)
    return kind(message, retry_after_seconds)
