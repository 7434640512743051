"""A caller's request to the mesh."""

from dataclasses import dataclass

from multidict import CIMultiDict

from swarmgate.core.record import Caller, CallRecord
from swarmgate.dialects import a2a
from swarmgate.dialects.bodies import Json, as_object
from swarmgate.mesh.router import Query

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
    progress: a2a.Progress | None = None  # The agent's latest report on the task.

    def __post_init__(self) -> None:
        self.headers = CIMultiDict({name: self.headers[name] for name in _FORWARDED_HEADERS if name in self.headers})

    @property
    def sends_message(self) -> bool:
        """Whether it gives the agent work. The other methods get, cancel or subscribe to an existing task."""
        return self.method in (a2a.SEND, a2a.STREAM)

    @property
    def task_is_active(self) -> bool:
        return self.progress is not None and self.progress.state in a2a.ACTIVE_STATES

    @property
    def returns_at_once(self) -> bool:
        """Whether the caller asked for a reply before the task is finished."""
        settings = as_object(self.params.get("configuration"))
        blocks = not settings.get("returnImmediately") and settings.get("blocking") is not False
        return self.method == a2a.SEND and not blocks
