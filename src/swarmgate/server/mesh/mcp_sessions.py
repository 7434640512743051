"""`notifications/cancelled`, by which hosts cancel a call in the versions of MCP that have sessions."""

from contextlib import aclosing, suppress

from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.dialects import a2a, mcp
from swarmgate.dialects.jsonrpc import RpcError
from swarmgate.mesh.dispatcher import Dispatcher
from swarmgate.mesh.routing.router import query_of
from swarmgate.mesh.tasks.request import MeshRequest
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.mcp_cancellations import McpCancellations, name_of_request, session_of
from swarmgate.store.base import Store

_LEFT_SECONDS = 60.0


class SessionCalls:
    """Finds the call that a notification names, even if the host has just hung up on that call."""

    def __init__(self, store: Store, dispatcher: Dispatcher, open_calls: McpCancellations) -> None:
        self._store = store
        self._dispatcher = dispatcher
        self._open_calls = open_calls

    def note_hang_up(self, inbound: Inbound, request_id: mcp.RequestId, task_id: str) -> None:
        """The call's task goes on without its host, which may still cancel it."""
        if task_id and session_of(inbound):
            self._store.put(_note_key(inbound, request_id), task_id.encode(), _LEFT_SECONDS)

    async def cancel(self, inbound: Inbound, request_id: mcp.RequestId) -> None:
        if not session_of(inbound) or self._open_calls.cancel(inbound, request_id):
            return
        (task_id,) = await self._store.get([_note_key(inbound, request_id)])
        if task_id:
            await self._cancel_task(inbound, task_id.decode())

    async def _cancel_task(self, inbound: Inbound, task_id: str) -> None:
        with suppress(BadCall, Refusal, RpcError):  # The task may have finished, and a notification gets no answer.
            caller, forwarded = inbound.split_headers()
            request = MeshRequest(caller, "1.0", a2a.CANCEL, {"id": task_id}, query_of("", None, None), forwarded)
            async with aclosing(self._dispatcher.dispatch(request)) as replies:
                await anext(replies, None)


def _note_key(inbound: Inbound, request_id: mcp.RequestId) -> str:
    return f"mcp-cancel:{name_of_request(inbound, request_id)}"
