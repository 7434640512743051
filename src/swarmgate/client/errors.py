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
    """The call waited as long as it may, or its deadline has passed."""

    reason = "waited-too-long"


class QueueFull(Refused):
    """Too many calls are waiting already."""

    reason = "queue-full"


class Unavailable(Refused):
    """The model, tool or agent cannot take calls at present."""

    reason = "unavailable"


class Pruned(Refused):
    """The call was speculative, and was dropped under pressure."""

    reason = "pruned"


class OverBudget(Refused):
    """A budget that covers the call is spent."""

    reason = "budget"


class Cancelled(Refused):
    """The call's task was cancelled."""

    reason = "cancelled"


class TooLarge(Refused):
    """The call could never fit its limits, however long it waited."""

    reason = "too-large"


class NoAgent(Refused):
    """No agent on the mesh fits the task."""

    reason = "no-agent"


def refusal_error(reason: str, message: str, retry_after_seconds: float | None) -> Refused:
    """The error for a gate's reason. A reason that only a newer gateway knows gives a plain Refused."""
    for error_class in Refused.__subclasses__():
        if error_class.reason == reason:
            return error_class(message, retry_after_seconds)
    return Refused(message, retry_after_seconds)
