"""`/mesh/mcp`: the mesh as an MCP server with two tools. It keeps no session, so any node can answer."""

import asyncio
import secrets
from contextlib import aclosing
from importlib.metadata import version
from typing import TYPE_CHECKING

import msgspec
from aiohttp import web

from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.dialects import a2a, jsonrpc, mcp
from swarmgate.dialects.bodies import Json, encode, loose, obj
from swarmgate.mesh.request import MeshRequest
from swarmgate.mesh.router import Query
from swarmgate.server.http.events import event, event_stream
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response, refusal_headers
from swarmgate.server.mesh.a2a import query_of

if TYPE_CHECKING:
    from swarmgate.server.gateway import Gateway

PLAIN_REPLY_SECONDS = 15.0
_Answer = tuple[Json, dict[str, str]]  # the reply, and its headers
MODERN = "2026-07-28"
LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26")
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


async def serve(gateway: "Gateway", inbound: Inbound, _: str) -> web.StreamResponse:
    body = await inbound.body()
    try:
        message = mcp.parse(body)
        if isinstance(message, list):
            raise BadCall("Send one message at a time.")
    except BadCall as error:
        return json_response(jsonrpc.error(None, jsonrpc.PARSE_ERROR, f"Swarmgate: {error}"), error.status)
    if message.id is None or message.method is None:
        gateway.cancellable.hear(inbound, message)
        return web.Response(status=202)
    params = obj(obj(loose(body)).get("params"))
    if message.method == "tools/call":
        work = asyncio.create_task(_answer(gateway, inbound, message, params, len(body)))
        with gateway.cancellable.during(inbound, message.id, work.cancel):
            return await _when_done(inbound.request, message, work)
    if (known := _about_itself(message.method, params)) is None:
        return json_response(jsonrpc.error(message.id, jsonrpc.NO_SUCH_METHOD, "Method not found"))
    # The session's id only tells one client's cancellations from another's. Nothing is kept under it.
    headers = {mcp.SESSION_HEADER: secrets.token_hex(16)} if message.method == "initialize" else None
    return json_response(mcp.result(message.id, known), 200, headers)


async def _when_done(
    request: web.BaseRequest, message: mcp.Message, work: "asyncio.Task[_Answer]"
) -> web.StreamResponse:
    """Plain JSON if the answer comes soon, and otherwise a stream, which keeps the client from timing out."""

    async def ending() -> _Answer:
        await asyncio.wait([work])
        return (mcp.failure(message, "Swarmgate: it was cancelled.", {}), {}) if work.cancelled() else work.result()

    try:
        await asyncio.wait([work], timeout=PLAIN_REPLY_SECONDS)
        if work.done() or "text/event-stream" not in request.headers.get("accept", ""):
            reply, headers = await ending()
            return json_response(reply, 200, headers)
        async with event_stream(request) as response:
            await response.write(event((await ending())[0], "message"))
        return response
    finally:
        work.cancel()


async def _answer(gateway: "Gateway", inbound: Inbound, message: mcp.Message, params: Json, size_bytes: int) -> _Answer:
    try:
        return mcp.result(message.id, await _call_tool(gateway, inbound, params, size_bytes)), {}
    except Refusal as refusal:
        return mcp.failure(message, f"Swarmgate: {refusal}", refusal.details), refusal_headers(refusal, None)
    except (BadCall, jsonrpc.RpcError) as error:
        return mcp.failure(message, f"Swarmgate: {error}", {}), {}


def _about_itself(method: str, params: Json) -> Json | None:
    identity = {"name": "swarmgate-mesh", "version": version("swarmgate")}
    server, cache = {"capabilities": {"tools": {}}, "serverInfo": identity}, {"ttlMs": 60_000, "cacheScope": "private"}
    asked = params.get("protocolVersion")
    answers: dict[str, Json] = {
        "server/discover": {
            **server,
            **cache,
            "supportedVersions": [MODERN],
            "_meta": {"io.modelcontextprotocol/serverInfo": identity},
        },
        "initialize": {**server, "protocolVersion": asked if asked in LEGACY else LEGACY[0]},
        "tools/list": {"tools": TOOLS, **cache},
        "ping": {},
    }
    return answers.get(method)


async def _call_tool(gateway: "Gateway", inbound: Inbound, params: Json, size_bytes: int) -> Json:
    arguments = obj(params.get("arguments"))
    if not isinstance(intent := arguments.get("intent"), str):
        raise BadCall("`intent` is missing: say in words what is needed.")
    query = query_of(intent, arguments.get("capability"), arguments.get("context"))
    if params.get("name") == "find_agent":
        found = {"candidates": msgspec.to_builtins(await inbound.node.mesh.candidates(query))}
        return {"content": [{"type": "text", "text": encode(found).decode()}], "structuredContent": found}
    if params.get("name") == "delegate":
        follow_up = {"taskId": arguments["task_id"]} if arguments.get("task_id") else {}
        return await _delegate(gateway, inbound, a2a.new_message(intent) | follow_up, query, size_bytes)
    raise BadCall("The tools are find_agent and delegate.")


async def _delegate(gateway: "Gateway", inbound: Inbound, message: Json, query: Query, size_bytes: int) -> Json:
    caller, passed = inbound.split_headers()
    errand = MeshRequest(caller, "1.0", a2a.SEND, {"message": message}, query, passed, size_bytes)
    async with aclosing(gateway.delegations.dispatch(errand)) as replies:
        reply: Json = await anext(replies, {})
    if "result" not in reply:
        raise BadCall(f"The agent failed: {obj(reply.get('error')).get('message')}")
    progress, text = a2a.progress_of(reply["result"]), a2a.answer_of(reply["result"])
    details = {
        "agent": errand.record and errand.record.served_by,
        "state": progress.state or "completed",
        "task_id": progress.task_id,
    }
    failed = progress.state in a2a.FAILED_STATES
    # Many hosts show their model nothing but the text.
    waits = not failed and details["state"] != "completed"
    shown = f"{text}\n(The task is {progress.state}. To go on, pass task_id {progress.task_id}.)" if waits else text
    return {
        "content": [{"type": "text", "text": shown}],
        "structuredContent": details | {"text": text},
        "isError": failed,
    }
