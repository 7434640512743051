"""The priority that a self-hosted server is told, with `pass_priority`."""

from contextvars import ContextVar

from swarmgate.core.priority import TRIVIAL, Priority
from swarmgate.dialects.apis import Endpoint
from swarmgate.dialects.servers import SERVERS
from swarmgate.runtime.open_calls import OpenRequest
from swarmgate.runtime.pool import Deployment

# The gateway sets this for each request, which has a task of its own.
request_being_served: ContextVar[OpenRequest] = ContextVar("request_being_served")


def priority_number(deployment: Deployment, endpoint: Endpoint) -> int | None:
    """For the call that is being served. None where the server would not take one."""
    server = deployment.site.settings.server
    if server is None or deployment.gate.refuses_priority:
        return None
    kind = SERVERS[server]
    return kind.priority_number(_granted_priority()) if endpoint.wire.path in kind.priority_paths else None


def _granted_priority() -> Priority:
    """A ticket has the priority that is left after the caps of the call's key and task."""
    tickets = request_being_served.get().tickets
    if not tickets:  # It was dropped from a full queue just as it was granted, as the least important of all.
        return TRIVIAL
    _, ticket = tickets[-1]
    return ticket.priority
