"""`/tools/{name}/...`: any HTTP service, or an MCP server, behind a gate."""

from aiohttp import web

from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.runtime.calls.tool import tool_gate
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import error_response, our_headers, refusal_response
from swarmgate.server.tools.mcp import Cancellable, serve_mcp
from swarmgate.server.tools.request import ToolRequest
from swarmgate.transport.connections import Connections


async def serve_tool(inbound: Inbound, connections: Connections, cancellable: Cancellable) -> web.StreamResponse:
    request = inbound.request
    inbound.key = inbound.guard.admit(request, "call")
    name = inbound.raw_path.partition("/")[0]
    tool_gate(inbound.node.scheduler, name)
    tool = inbound.node.config.tools[name]
    if tool.url is None:
        raise BadCall(f"The tool {name} has no url: it is reached through leases.", 404)
    caller, headers = inbound.split_headers()
    headers.update(tool.headers)
    trip = ToolRequest(inbound, connections, name, tool, tool.url, caller, headers, await inbound.body())
    if tool.protocol == "mcp":
        return await serve_mcp(trip, cancellable)
    if request.method == "GET" and request.headers.get("accept") == "text/event-stream":
        return await trip.ungated()
    call = trip.new_call()
    try:
        return await trip.gated(call)
    except Refusal as refusal:
        return refusal_response(inbound.errors_like, refusal, call.record)
    except BadCall as failure:
        return error_response(inbound.errors_like, failure, our_headers(call.record))
