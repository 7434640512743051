"""The tools that the mesh offers to MCP hosts: `find_agent` and `delegate`."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace

import msgspec

from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.dialects import a2a, jsonrpc, mcp
from swarmgate.dialects.bodies import Json, as_object, encode, too_deep_error
from swarmgate.dialects.mcp_content import tool_result
from swarmgate.dialects.mcp_requests import McpRequest, Rejection
from swarmgate.dialects.task_updates import status_message
from swarmgate.mesh.agents.agent_client import REPLY_BYTES_MAX
from swarmgate.mesh.dispatcher import Dispatcher
from swarmgate.mesh.routing.router import Mesh, Query, query_of
from swarmgate.mesh.tasks.blocking_answer import BlockingAnswer
from swarmgate.mesh.tasks.request import MeshRequest
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import our_headers, refusal_headers
from swarmgate.server.mesh.mcp_reply import McpReply
from swarmgate.transport.connections import ReplyTooLarge

_PROGRESS_CHARACTERS_MAX = 4096
_TASK = {
    "intent": {"type": "string", "description": "The task, in plain words."},
    "capability": {"type": "string", "description": "A skill's id or tag that the agent must have."},
    "context": {
        "type": "array",
        "items": {"type": "string"},
        "description": "Keys of the documents that the task needs.",
    },
}
_DELEGATION = {
    "task_id": {"type": "string", "description": "Of an earlier task that asked for more input."},
    "data": {"type": "object", "description": "Structured input, which the agent gets beside the intent."},
}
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
        "inputSchema": {"type": "object", "properties": _TASK | _DELEGATION, "required": ["intent"]},
    },
]


@dataclass
class MeshToolCall:
    """One `tools/call`, from its arguments to its result. Cancelling `run` cancels the agent's task too."""

    mesh: Mesh
    dispatcher: Dispatcher
    inbound: Inbound
    request: McpRequest
    reply: McpReply
    size_bytes: int
    _delegation: MeshRequest | None = None
    _progress_count: int = 0

    async def run(self) -> Json:
        """The tool's result. A failure that a model could mend is a result too. Raises Rejection for the others."""
        name = self.request.params.get("name")
        arguments = self.request.params.get("arguments") or {}
        if name not in ("find_agent", "delegate"):
            raise Rejection(jsonrpc.INVALID_PARAMS, "The tools are find_agent and delegate.", status=200)
        if not isinstance(arguments, dict):
            raise Rejection(jsonrpc.INVALID_PARAMS, "`arguments` must be an object.", status=200)
        try:
            result = await (self._find_agent(arguments) if name == "find_agent" else self._delegate(arguments))
        except Refusal as refusal:
            self.reply.headers = refusal_headers(refusal, self._delegation.record if self._delegation else None)
            return mcp.tool_failure(f"Swarmgate: {refusal}", refusal.details)
        except (BadCall, jsonrpc.RpcError) as error:
            result = mcp.tool_failure(f"Swarmgate: {error}", {})
        except RecursionError:
            result = mcp.tool_failure(f"Swarmgate: {too_deep_error()}", {})
        self._set_headers()
        return result

    def let_task_go_on(self) -> str:
        """From now on, a task that an agent has outlives this call. Return the task's id, or "" if there is none."""
        if self._delegation is None:
            return ""
        self._delegation.cancels_on_hang_up = False
        return self._delegation.task_id

    async def _find_agent(self, arguments: Json) -> Json:
        found = {"candidates": msgspec.to_builtins(await self.mesh.candidates(_query_in(arguments)))}
        return {"content": [{"type": "text", "text": encode(found).decode()}], "structuredContent": found}

    async def _delegate(self, arguments: Json) -> Json:
        query = _query_in(arguments)
        caller, forwarded = self.inbound.split_headers()
        wants_progress = self.request.progress_token is not None and self.reply.can_stream
        method = a2a.STREAM if wants_progress else a2a.SEND
        params = {"message": _message_in(arguments)}
        delegation = MeshRequest(
            caller, "1.0", method, params, query, forwarded, self.size_bytes, cancels_on_hang_up=True
        )
        self._delegation = delegation
        async with aclosing(self.dispatcher.dispatch(delegation)) as replies:
            if wants_progress:
                result = await self._follow(delegation, replies)
            else:
                result = _result_in(await anext(replies, {}))
        return tool_result(result, delegation.record.served_by if delegation.record else None, self.request.version)

    async def _follow(self, delegation: MeshRequest, replies: AsyncGenerator[Json]) -> Json:
        """Report the task's progress until it stops, and return its result."""
        answer = BlockingAnswer("1.0")
        async for reply in replies:
            result = _result_in(reply)
            try:
                answer.add(result)
            except ReplyTooLarge:
                raise BadCall(f"The agent's answer is larger than the limit of {REPLY_BYTES_MAX / 1e6:g} MB.") from None
            if a2a.progress_of(result).state in a2a.ACTIVE_STATES:
                self._report(a2a.text_of(status_message(result)))
            elif a2a.kind_and_payload(result)[0] == "statusUpdate":
                break  # The stream of a task that waits for a sign-in stays open.
        if delegation.message.get("taskId") and not answer.streamed.saw_whole_task:
            answer.streamed.add_earlier_turns(await self._stored_task(delegation))
        kind, payload = answer.kind_and_payload()
        return {kind: payload}

    async def _stored_task(self, delegation: MeshRequest) -> Json:
        """It is empty if it cannot be read, since the work is done and its answer must not be lost."""
        request = replace(delegation, method=a2a.GET, params={"id": delegation.task_id, "historyLength": 0})
        with suppress(BadCall, Refusal, jsonrpc.RpcError):
            async with aclosing(self.dispatcher.dispatch(request)) as replies:
                return _result_in(await anext(replies, {}))
        return {}

    def _report(self, text: str) -> None:
        token = self.request.progress_token
        if text and token is not None:
            self._progress_count += 1
            self._set_headers()
            self.reply.notify(mcp.progress(token, self._progress_count, text[:_PROGRESS_CHARACTERS_MAX]))

    def _set_headers(self) -> None:
        if self._delegation and self._delegation.record:
            self.reply.headers = our_headers(self._delegation.record)


def _query_in(arguments: Json) -> Query:
    intent = arguments.get("intent")
    if not isinstance(intent, str):
        raise BadCall("`intent` is missing: say in words what is needed.")
    return query_of(intent, arguments.get("capability"), arguments.get("context"))


def _message_in(arguments: Json) -> Json:
    message = a2a.new_message(arguments["intent"])
    # Some models fill in every optional argument, and an agent that takes only text may refuse an empty object.
    if arguments.get("data") not in (None, {}, ""):
        message["parts"].append({"data": arguments["data"], "mediaType": "application/json"})
    if arguments.get("task_id"):
        message["taskId"] = arguments["task_id"]
    return message


def _result_in(reply: Json) -> Json:
    if "result" not in reply:
        raise BadCall(f"The agent failed: {as_object(reply.get('error')).get('message')}")
    return as_object(reply["result"])
