"""Lets an MCP client cancel a request that is still open in the gateway."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from swarmgate.dialects import mcp
from swarmgate.server.http.inbound import Inbound


class McpCancellations:
    """The open MCP requests, each with the function that cancels it.

    Before the 2026-07-28 version of MCP, a client cancels by sending a notification. A server cannot act on that
    while the request still waits in our queue, so we must. It works only within a session, because without one
    the request ids of different clients cannot be told apart.
    """

    def __init__(self) -> None:
        # By the gateway key's name, the session, and the request's id.
        self._cancel_functions: dict[tuple[str, str, mcp.RequestId], Callable[[], object]] = {}

    @contextmanager
    def watching(self, inbound: Inbound, request_id: mcp.RequestId, cancel: Callable[[], object]) -> Iterator[None]:
        """During the block, a notification that cancels this request calls `cancel`."""
        request = (inbound.key.name, session_of(inbound), request_id)
        self._cancel_functions[request] = cancel
        try:
            yield
        finally:
            self._cancel_functions.pop(request, None)

    def apply(self, inbound: Inbound, request_id: mcp.RequestId) -> None:
        """Cancel the request with this id, if the same key and session have one open."""
        session = session_of(inbound)
        cancel = self._cancel_functions.get((inbound.key.name, session, request_id))
        if session and cancel:
            cancel()


def session_of(inbound: Inbound) -> str:
    return inbound.request.headers.get(mcp.SESSION_HEADER, "")
