"""`/mesh/mcp`: the mesh as an MCP server with two tools. It keeps no session, so any node can answer."""

import asyncio
import secrets
from importlib.metadata import version

import msgspec
from aiohttp import web

from swarmgate.core.refusal import BadCall
from swarmgate.dialects import jsonrpc, mcp, mcp_requests
from swarmgate.dialects.bodies import Json, decode
from swarmgate.dialects.mcp_requests import McpRequest, Rejection
from swarmgate.mesh.dispatcher import Dispatcher
from swarmgate.mesh.routing.router import Mesh
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.mcp_cancellations import McpCancellations
from swarmgate.server.http.outbound import json_response
from swarmgate.server.mesh.mcp_reply import McpReply
from swarmgate.server.mesh.mcp_sessions import SessionCalls
from swarmgate.server.mesh.mcp_tools import TOOLS, MeshToolCall

PLAIN_REPLY_SECONDS = 15.0
_CACHING = {"ttlMs": 60_000, "cacheScope": "private"}
_decoder = msgspec.json.Decoder()


class MeshMcpRoutes:
    """Serves the tools `find_agent` and `delegate` to MCP hosts."""

    def __init__(self, mesh: Mesh, dispatcher: Dispatcher, cancellations: McpCancellations) -> None:
        self._mesh = mesh
        self._dispatcher = dispatcher
        self._cancellations = cancellations
        self._session_calls = SessionCalls(mesh.scheduler.store, dispatcher, cancellations)
        self._identity = {"name": "swarmgate-mesh", "version": version("swarmgate")}

    async def serve(self, inbound: Inbound) -> web.StreamResponse:
        body = await inbound.body()
        try:
            sent = decode(_decoder, body)
        except BadCall as error:
            return json_response(jsonrpc.error(None, jsonrpc.PARSE_ERROR, f"Swarmgate: {error}"), error.status)
        reply = McpReply(inbound.request, PLAIN_REPLY_SECONDS)
        answer = self._answer_batch if isinstance(sent, list) else self._answer
        return await reply.send(answer(inbound, sent, reply, len(body)))

    async def _answer_batch(
        self, inbound: Inbound, messages: list[object], reply: McpReply, size_bytes: int
    ) -> Json | list[Json]:
        try:
            mcp_requests.check_batch(messages, inbound.request.headers)
        except Rejection as rejection:
            reply.status = rejection.status
            return rejection.reply_to(messages)
        bytes_each = size_bytes // len(messages)
        answers = await asyncio.gather(*(self._answer(inbound, each, reply, bytes_each) for each in messages))
        # What was set for one message does not describe the batch.
        reply.status = 200
        reply.headers = {}
        return [answer for answer in answers if answer]

    async def _answer(self, inbound: Inbound, message: object, reply: McpReply, size_bytes: int) -> Json | None:
        """The JSON-RPC reply to one message, or None if the message is no request."""
        try:
            request = mcp_requests.read(message, inbound.request.headers)
            if request is None:
                return None
            if request.id is None:
                if request.cancels is not None:
                    await self._session_calls.cancel(inbound, request.cancels)
                return None
            if request.method == "tools/call":
                call = MeshToolCall(self._mesh, self._dispatcher, inbound, request, reply, size_bytes)
                return self._result(request, await self._run_unless_cancelled(call))
            if request.method == "server/discover":  # Only the modern version has it, whichever the request names.
                return mcp.result(request.id, self._discovery(), mcp.MODERN_VERSION)
            return self._result(request, self._describe_server(request, reply))
        except Rejection as rejection:
            reply.status = rejection.status
            return rejection.reply_to(message)

    async def _run_unless_cancelled(self, call: MeshToolCall) -> Json:
        work = asyncio.create_task(call.run())
        try:
            with self._cancellations.watching(call.inbound, call.request.id, work.cancel):
                await asyncio.wait([work])
        except asyncio.CancelledError:
            # The host has hung up. Only the modern version takes that for a cancellation.
            if not call.request.is_modern:
                self._session_calls.note_hang_up(call.inbound, call.request.id, call.let_task_go_on())
            raise
        finally:
            work.cancel()
        return mcp.tool_failure("Swarmgate: it was cancelled.", {}) if work.cancelled() else work.result()

    def _describe_server(self, request: McpRequest, reply: McpReply) -> Json:
        """The result of a method that only asks about this server. Raises Rejection if its version has none such."""
        if request.method == "tools/list":
            return {"tools": TOOLS, **(_CACHING if request.is_modern else {})}
        if request.method == "ping" and not request.is_modern:
            return {}
        if request.method == "initialize" and not request.is_modern:
            # The session's id only tells one client's cancellations from another's.
            reply.headers = {mcp.SESSION_HEADER: secrets.token_hex(16)}
            asked = request.params.get("protocolVersion")
            agreed = asked if asked in mcp.LEGACY_VERSIONS else mcp.LEGACY_VERSIONS[0]
            return {**self._introduction(), "protocolVersion": agreed}
        # Before the modern version, a 404 tells a client that its session has ended.
        status = 404 if request.is_modern else 200
        cause = f"Method not found: this server has no {request.method[:100]!r} in version {request.version}."
        raise Rejection(jsonrpc.NO_SUCH_METHOD, cause, status=status)

    def _introduction(self) -> Json:
        return {"capabilities": {"tools": {}}, "serverInfo": self._identity}

    def _discovery(self) -> Json:
        return self._signed({**self._introduction(), **_CACHING, "supportedVersions": [mcp.MODERN_VERSION]})

    def _result(self, request: McpRequest, members: Json) -> Json:
        return mcp.result(request.id, self._signed(members) if request.is_modern else members, request.version)

    def _signed(self, members: Json) -> Json:
        """With no handshake, each result says which server gave it."""
        return members | {"_meta": {**members.get("_meta", {}), "io.modelcontextprotocol/serverInfo": self._identity}}
