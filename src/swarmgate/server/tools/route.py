"""`/tools/{name}/...`: any HTTP service, or an MCP server, behind a gate."""

from aiohttp import web

from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.runtime.scheduler import Scheduler
from swarmgate.runtime.tools import tool_gate
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.mcp_cancellations import McpCancellations
from swarmgate.server.http.outbound import error_response, our_headers, refusal_response
from swarmgate.server.http.redirects import Redirects
from swarmgate.server.tools.mcp import McpProxy
from swarmgate.server.tools.paths import http_path
from swarmgate.server.tools.request import ToolCallFactory, ToolRequest
from swarmgate.telemetry.tracing import Tracing
from swarmgate.transport.connections import Connections


class ToolRoutes:
    """Serves every path under `/tools`."""

    def __init__(
        self,
        scheduler: Scheduler,
        connections: Connections,
        redirects: Redirects,
        cancellations: McpCancellations,
        tracing: Tracing | None,
    ) -> None:
        self._scheduler = scheduler
        self._connections = connections
        self._redirects = redirects
        self._calls = ToolCallFactory(scheduler, scheduler.clock, tracing)
        self._mcp_proxy = McpProxy(self._calls, scheduler.store, cancellations)

    async def serve(self, inbound: Inbound) -> web.StreamResponse:
        inbound.key = inbound.access.admit(inbound.request, "call")
        request = await self._read_request(inbound)
        if request.tool.protocol == "mcp":
            return await self._mcp_proxy.serve(request)
        if _is_subscription(inbound.request):
            return await request.relay_back(await request.send_ungated())
        call = self._calls.new_call(request, http_path(inbound.request.method, inbound.raw_path.partition("/")[2]))
        try:
            return await request.run_gated(call)
        except Refusal as refusal:
            refusal.let_go_of_call()
            return refusal_response(inbound, refusal, call.record)
        except BadCall as failure:
            return error_response(inbound.errors_like, failure, our_headers(call.record))

    async def _read_request(self, inbound: Inbound) -> ToolRequest:
        name = inbound.raw_path.partition("/")[0]
        tool_gate(self._scheduler, name)  # This raises BadCall for an unknown tool, and suggests a similar name.
        config = self._scheduler.config
        tool = config.tools[name]
        if tool.url is None:
            raise BadCall(f"The tool {name} has no url: it is reached through leases.", 404)
        caller, headers = inbound.split_headers()
        headers.update(tool.headers)
        body = await inbound.body()
        return ToolRequest(inbound, self._connections, self._redirects, name, tool, tool.url, caller, headers, body)


def _is_subscription(request: web.BaseRequest) -> bool:
    """A subscription to events stays open for as long as its client runs, so it must not hold a slot."""
    return request.method == "GET" and request.headers.get("accept") == "text/event-stream"
