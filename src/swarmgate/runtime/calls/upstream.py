"""What the runtime is handed in order to reach a model: HTTP in the gateway, a lease's holder, or a simulation."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from swarmgate.core.endings import Ending
from swarmgate.core.estimate import Estimate
from swarmgate.core.knobs import Knobs
from swarmgate.core.limits.headers import LimitReading
from swarmgate.core.priority import Priority
from swarmgate.core.record import CallRecord
from swarmgate.core.steps.inputs import Plan
from swarmgate.dialects.wire import ReplySummary
from swarmgate.runtime.pool import Deployment

T = TypeVar("T")


class Dispatch(Struct, frozen=True):
    """One attempt, as an upstream needs to know it."""

    plan: Plan
    deployment: Deployment
    estimate: Estimate  # The plan's, at that deployment.
    priority: Priority
    is_pooled: bool  # The model is more than its own only deployment.
    is_warm: bool  # The conversation has not moved to another deployment since its last turn.
    # Another deployment or a fallback could still take over, so a stream is held back until it has some content.
    wait_for_content: bool
    # The conversation may be moved, so the signatures in the answer are needed to find it again.
    collect_signatures: bool
    tries_flex: bool  # A step has asked for the flex tier, and the caller had not.

    @property
    def knobs(self) -> Knobs:
        """The plan's, with the name by which the deployment knows the model."""
        knobs = self.plan.knobs
        return knobs if knobs.model == self.deployment.model else replace(knobs, model=self.deployment.model)


class Reply(ABC, Generic[T]):
    """An attempt's reply, of which the caller has seen nothing yet."""

    # None while the reply is still going on. A stream's ending is read from its summary, unless `close` sets one.
    ending: Ending | None = None
    is_accepted = False  # The model has taken the call, and is streaming its answer.
    status: int
    readings: list[LimitReading]
    retry_after_seconds: float | None = None
    is_about_flex = False  # It is a refusal that says that the flex tier has no room.
    may_suit_another_provider = False  # A provider that its caller did not address has rejected it.
    suppress_sdk_retry = False  # The gateway has done the retrying, so the caller's SDK should not.

    def watch_signatures(self, listener: Callable[[int], None]) -> None:
        """A stream calls the listener with the hash of each signature, before the caller can have seen it."""

    @abstractmethod
    async def deliver(self, record: CallRecord) -> T:
        """Hand the reply to the caller, and return when the caller has all of it."""

    @abstractmethod
    def close(self) -> tuple[ReplySummary, list[int]]:
        """Let go of the provider. Returns how far the answer got, and the hashes of its signatures and ids."""


class Upstream(Protocol[T]):
    """Sends the attempts of one call."""

    async def send(self, dispatch: Dispatch) -> Reply[T]:
        """A failure is a reply too."""
