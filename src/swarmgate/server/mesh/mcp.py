"""`/mesh/mcp`: the mesh as an MCP server with two tools. It keeps no session, so any node can answer."""

import asyncio
import secrets
from contextlib import aclosing
from importlib.metadata import version
from typing import NamedTuple

import msgspec
from aiohttp import web

from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.dialects import a2a, jsonrpc, mcp
from swarmgate.dialects.bodies import Json, as_object, decode_or_none, encode
from swarmgate.mesh.dispatcher import Dispatcher
from swarmgate.mesh.request import MeshRequest
from swarmgate.mesh.router import Mesh, Query, query_of
from swarmgate.server.http.events import event, event_stream
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.mcp_cancellations import McpCancellations
from swarmgate.server.http.outbound import json_response, our_headers, refusal_headers

PLAIN_REPLY_SECONDS = 15.0
MODERN_VERSION = "2026-07-28"
LEGACY_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26")
_TASK = {
    "intent": {"type": "string", "description": "The task, in plain words."},
    "capability": {"type": "string", "description": "A skill's id or tag that the agent must have."},
    "context": {
        "type": "array",
        "items": {"type": "string"},
        "description": "Keys of the documents that the task needs.",
    },
}
_FOLLOW_UP = {"task_id": {"type": "string", "description": "Of an earlier task that asked for more input."}}
TOOLS = [
    {
        "name": "find_agent",
        "description": "List the agents that could take a task, best first. It sends nothing to them.",
        "inputSchema": {"type": "object", "properties": _TASK, "required": ["intent"]},
        "annotations": {"readOnlyHint": True},
    },
    {
        "name": "delegate",
        "description": "Hand a task to the agent that fits it best, and wait for its answer.",
        "inputSchema": {"type": "object", "properties": _TASK | _FOLLOW_UP, "required": ["intent"]},
    },
]


class _ToolReply(NamedTuple):
    body: Json
    headers: dict[str, str]


class MeshMcpRoutes:
    """Serves the tools `find_agent` and `delegate` to MCP hosts."""

    def __init__(self, mesh: Mesh, dispatcher: Dispatcher, cancellations: McpCancellations) -> None:
        self._mesh = mesh
        self._dispatcher = dispatcher
        self._cancellations = cancellations

    async def serve(self, inbound: Inbound) -> web.StreamResponse:
        body = await inbound.body()
        try:
            message = mcp.parse(body)
            if isinstance(message, list):
                raise BadCall("Send one message at a time.")
        except BadCall as error:
            return json_response(jsonrpc.error(None, jsonrpc.PARSE_ERROR, f"Swarmgate: {error}"), error.status)
        if message.id is None or message.method is None:  # It is a notification or a response, and gets no reply.
            self._cancellations.apply(inbound, message)
            return web.Response(status=202)
        params = as_object(as_object(decode_or_none(body)).get("params"))
        if message.method == "tools/call":
            work = asyncio.create_task(self._tool_reply(inbound, message, params, len(body)))
            with self._cancellations.watching(inbound, message.id, work.cancel):
                return await _respond_when_done(inbound.request, message, work)
        result = _describe_server(message.method, params)
        if result is None:
            return json_response(jsonrpc.error(message.id, jsonrpc.NO_SUCH_METHOD, "Method not found"))
        # The session's id only tells one client's cancellations from another's. Nothing is kept under it.
        headers = {mcp.SESSION_HEADER: secrets.token_hex(16)} if message.method == "initialize" else None
        return json_response(mcp.result(message.id, result), 200, headers)

    async def _tool_reply(self, inbound: Inbound, message: mcp.Message, params: Json, size_bytes: int) -> _ToolReply:
        request = None
        try:
            arguments = as_object(params.get("arguments"))
            intent = arguments.get("intent")
            if not isinstance(intent, str):
                raise BadCall("`intent` is missing: say in words what is needed.")
            query = query_of(intent, arguments.get("capability"), arguments.get("context"))
            if params.get("name") == "find_agent":
                result = await self._find_agent(query)
            elif params.get("name") == "delegate":
                request = _delegation(inbound, intent, arguments.get("task_id"), query, size_bytes)
                result = await self._delegate(request)
            else:
                raise BadCall("The tools are find_agent and delegate.")
            body = mcp.result(message.id, result)
        except Refusal as refusal:
            failure = mcp.failure(message, f"Swarmgate: {refusal}", refusal.details)
            return _ToolReply(failure, refusal_headers(refusal, request.record if request else None))
        except (BadCall, jsonrpc.RpcError) as error:
            body = mcp.failure(message, f"Swarmgate: {error}", {})
        return _ToolReply(body, our_headers(request.record) if request and request.record else {})

    async def _find_agent(self, query: Query) -> Json:
        found = {"candidates": msgspec.to_builtins(await self._mesh.candidates(query))}
        return {"content": [{"type": "text", "text": encode(found).decode()}], "structuredContent": found}

    async def _delegate(self, request: MeshRequest) -> Json:
        async with aclosing(self._dispatcher.dispatch(request)) as replies:
            reply: Json = await anext(replies, {})
        if "result" not in reply:
            raise BadCall(f"The agent failed: {as_object(reply.get('error')).get('message')}")
        return _tool_result(reply["result"], request.record.served_by if request.record else None)


def _delegation(inbound: Inbound, intent: str, task_id: object, query: Query, size_bytes: int) -> MeshRequest:
    caller, forwarded = inbound.split_headers()
    message = a2a.new_message(intent) | ({"taskId": task_id} if task_id else {})
    return MeshRequest(caller, "1.0", a2a.SEND, {"message": message}, query, forwarded, size_bytes)


def _tool_result(a2a_result: Json, agent: str | None) -> Json:
    progress = a2a.progress_of(a2a_result)
    answer = a2a.answer_of(a2a_result)
    state = progress.state or "completed"
    failed = state in a2a.FAILED_STATES
    text = answer
    if not failed and state != "completed":
        # Many hosts show their model nothing but the text, so the text must say how to go on.
        text += f"\n(The task is {state}. To go on, pass task_id {progress.task_id}.)"
    return {
        "content": [{"type": "text", "text": text}],
        "structuredContent": {"agent": agent, "state": state, "task_id": progress.task_id, "text": answer},
        "isError": failed,
    }


async def _respond_when_done(
    request: web.BaseRequest, message: mcp.Message, work: "asyncio.Task[_ToolReply]"
) -> web.StreamResponse:
    """Reply with plain JSON if the work ends soon. Otherwise open a stream, which keeps the client from timing out."""

    async def wait_for_reply() -> _ToolReply:
        await asyncio.wait([work])
        if work.cancelled():
            return _ToolReply(mcp.failure(message, "Swarmgate: it was cancelled.", {}), {})
        return work.result()

    try:
        await asyncio.wait([work], timeout=PLAIN_REPLY_SECONDS)
        if work.done() or "text/event-stream" not in request.headers.get("accept", ""):
            reply = await wait_for_reply()
            return json_response(reply.body, 200, reply.headers)
        async with event_stream(request) as response:
            reply = await wait_for_reply()
            await response.write(event(reply.body, "message"))
        return response
    finally:
        work.cancel()


def _describe_server(method: str, params: Json) -> Json | None:
    """The result of a method that only asks about this server, or None if the method is unknown."""
    identity = {"name": "swarmgate-mesh", "version": version("swarmgate")}
    server = {"capabilities": {"tools": {}}, "serverInfo": identity}
    caching = {"ttlMs": 60_000, "cacheScope": "private"}
    asked = params.get("protocolVersion")
    results: dict[str, Json] = {
        "server/discover": {
            **server,
            **caching,
            "supportedVersions": [MODERN_VERSION],
            "_meta": {"io.modelcontextprotocol/serverInfo": identity},
        },
        "initialize": {**server, "protocolVersion": asked if asked in LEGACY_VERSIONS else LEGACY_VERSIONS[0]},
        "tools/list": {"tools": TOOLS, **caching},
        "ping": {},
    }
    return results.get(method)
