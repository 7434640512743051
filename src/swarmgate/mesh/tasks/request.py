"""A caller's request to the mesh."""

from dataclasses import dataclass

from multidict import CIMultiDict

from swarmgate.core.record import Caller, CallRecord
from swarmgate.dialects import a2a
from swarmgate.dialects.bodies import Json, as_object
from swarmgate.mesh.routing.router import Query, with_attachments

CAPABILITY_HEADER = "x-swarmgate-capability"
CONTEXT_HEADER = "x-swarmgate-context"
ON_HANG_UP_HEADER = "x-swarmgate-on-hang-up"
_FORWARDED_HEADERS = (*a2a.EXTENSION_HEADERS, "traceparent", "tracestate", "baggage")


@dataclass
class MeshRequest:
    """One A2A request in its caller's version of A2A, and how far it has got."""

    caller: Caller
    version: a2a.Version
    method: str
    params: Json
    query: Query
    headers: CIMultiDict[str]  # Of the caller's headers, only those that an agent may see are kept.
    size_bytes: int = 0
    cancels_on_hang_up: bool = False  # Otherwise a task that has been sent goes on without its caller.
    record: CallRecord | None = None  # It stays None for a request that skips the queue.
    task_id: str = ""  # The mesh's id of the task that it begins or goes on with.

    def __post_init__(self) -> None:
        self.headers = CIMultiDict({name: self.headers[name] for name in _FORWARDED_HEADERS if name in self.headers})
        self.query = with_attachments(self.query, self.params.get("message"))

    @property
    def sends_message(self) -> bool:
        """Whether it gives the agent work. The other methods are about existing tasks."""
        return self.method in (a2a.SEND, a2a.STREAM)

    @property
    def message(self) -> Json:
        return as_object(self.params.get("message"))

    @property
    def history_length(self) -> int | None:
        """How many of the task's last messages the caller wants. None stands for all, which 0.3 also writes as 0."""
        settings = as_object(self.params.get("configuration")) if self.sends_message else self.params
        length = settings.get("historyLength")
        is_unlimited = not isinstance(length, int) or (length == 0 and self.version == "0.3")
        return None if is_unlimited else length

    @property
    def blocks(self) -> bool:
        """Whether the caller wants one reply, when the task has stopped."""
        return self.method == a2a.SEND and not self.returns_at_once

    @property
    def returns_at_once(self) -> bool:
        """Whether the caller asked for a reply before the task is finished."""
        settings = as_object(self.params.get("configuration"))
        blocks = not settings.get("returnImmediately") and settings.get("blocking") is not False
        return self.method == a2a.SEND and not blocks
