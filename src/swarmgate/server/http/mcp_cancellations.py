"""Lets an MCP client cancel a request that is still open in the gateway."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from swarmgate.config.key_values import sha256_of
from swarmgate.dialects import mcp
from swarmgate.server.http.inbound import Inbound
from swarmgate.store.base import Store

_TOPIC = "mcp-cancel"


class McpCancellations:
    """The open MCP requests, each with the function that cancels it.

    Before the 2026-07-28 version of MCP, a client cancels by sending a notification. A server cannot act on that
    while the request still waits in our queue, so we must. It works only within a session, because without one
    the request ids of different clients cannot be told apart. The notification has a connection of its own, so it
    may reach another node than its request did.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._cancel_functions: dict[str, Callable[[], object]] = {}  # By the request's name.
        store.subscribe(_TOPIC, self._on_word_from_other_node)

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

    def cancel(self, inbound: Inbound, request_id: mcp.RequestId) -> bool:
        """Cancel the request on whichever node has it. Return whether it was open on this one."""
        name = name_of_request(inbound, request_id)
        cancel = self._cancel_functions.get(name)
        if cancel:
            cancel()
        elif session_of(inbound):
            self._store.publish(_TOPIC, name, b"")
        return cancel is not None

    def _on_word_from_other_node(self, name: str, *_: object) -> None:
        if cancel := self._cancel_functions.get(name):
            cancel()


def name_of_request(inbound: Inbound, request_id: mcp.RequestId) -> str:
    """It differs for each gateway key and session, is the same on every node, and does not reveal the session."""
    return sha256_of(ascii((inbound.key.name, session_of(inbound), request_id)))[:32]


def session_of(inbound: Inbound) -> str:
    return inbound.request.headers.get(mcp.SESSION_HEADER, "")
