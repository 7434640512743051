"""Lets an MCP client cancel a request that is still open in the gateway."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from swarmgate.config.key_values import sha256_of
from swarmgate.dialects import mcp
from swarmgate.server.http.inbound import Inbound


class McpCancellations:
    """The open MCP requests, each with the function that cancels it.

    Before the 2026-07-28 version of MCP, a client cancels by sending a notification. A server cannot act on that
    while the request still waits in our queue, so we must. It works only within a session, because without one
    the request ids of different clients cannot be told apart.
    """

    def __init__(self) -> None:
        self._cancel_functions: dict[str, Callable[[], object]] = {}  # By the request's name.

    @contextmanager
    def watching(self, inbound: Inbound, request_id: mcp.RequestId, cancel: Callable[[], object]) -> Iterator[None]:
        """During the block, a notification that cancels this request calls `cancel`."""
        if not session_of(inbound):
            yield
            return
        name = name_of_request(inbound, request_id)
        self._cancel_functions[name] = cancel
        try:
            yield
        finally:
            self._cancel_functions.pop(name, None)

    def cancel(self, name: str) -> bool:
        """Cancel the request with this name. Return whether it was open."""
        cancel = self._cancel_functions.get(name)
        if cancel:
            cancel()
        return cancel is not None


def name_of_request(inbound: Inbound, request_id: mcp.RequestId) -> str:
    """It differs for each gateway key and session, is the same on every node, and does not reveal the session."""
    return sha256_of(ascii((inbound.key.name, session_of(inbound), request_id)))[:32]


def session_of(inbound: Inbound) -> str:
    return inbound.request.headers.get(mcp.SESSION_HEADER, "")
