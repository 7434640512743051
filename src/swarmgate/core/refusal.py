"""The ways in which Swarmgate itself says no."""

from enum import StrEnum


class Reason(StrEnum):
    """Why a call was refused, as in the `x-swarmgate-reason` header and the ledger."""

    WAITED_TOO_LONG = "waited-too-long"
    QUEUE_FULL = "queue-full"
    UNAVAILABLE = "unavailable"
    PRUNED = "pruned"
    BUDGET = "budget"
    CANCELLED = "cancelled"
    TOO_LARGE = "too-large"
    NO_AGENT = "no-agent"

    @property
    def status(self) -> int:
        return _STATUSES.get(self, 429)


_STATUSES = {Reason.UNAVAILABLE: 503, Reason.TOO_LARGE: 413, Reason.NO_AGENT: 404}


class Refusal(Exception):
    """A call that will not be sent. Without `retry_after_seconds`, trying again is pointless."""

    def __init__(self, reason: Reason, message: str, retry_after_seconds: float | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.retry_after_seconds = retry_after_seconds

    @property
    def details(self) -> dict[str, object]:
        """The same facts as data, for protocols whose errors can carry it."""
        return {"reason": self.reason.value, "retry_after_seconds": self.retry_after_seconds}

    def let_go_of_call(self) -> None:
        """Drop its traceback. Call this where it is caught for the last time.

        The traceback holds the call's frames, which hold this refusal. That cycle would keep the call's body
        in memory until the next collection, just when calls are being refused to save memory.
        """
        self.__traceback__ = None
        self.__context__ = None


class BadCall(Exception):
    """The caller's own mistake, with the HTTP status that fits it."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status
