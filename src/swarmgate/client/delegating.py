"""`delegate`: hand a task to whichever agent on the mesh fits it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from swarmgate.client.errors import AgentFailed, SwarmgateError
from swarmgate.client.gated_call import GatedCall
from swarmgate.client.headers import escape_context_key, headers_of, pressure_in
from swarmgate.client.link import current_link
from swarmgate.client.task_state import caller_of
from swarmgate.dialects import a2a, jsonrpc

if TYPE_CHECKING:
    from swarmgate.client.remote import RemoteGates


@dataclass(frozen=True)
class Answer:
    """What an agent gave back for a delegated task.

    `state` is `completed`, `input-required` or `auth-required`. After the last two, pass `task_id` to `delegate`
    to go on.
    """

    text: str
    agent: str
    state: str
    task_id: str
    result: Mapping[str, Any]  # the whole A2A 1.0 result


async def delegate(
    intent: str, *, capability: str | None = None, context: Sequence[str] = (), task_id: str | None = None
) -> Answer:
    """Say what is needed, and wait for the answer. `context` holds keys of the documents that the task needs.

    Raises NoAgent if nothing fits, AgentFailed if the agent could not do it, or another Refused.
    """
    link = current_link()
    async with GatedCall(link) as call:
        reply, headers = await link.run(_send(call, intent, capability, context, task_id))
    return _parse_answer(reply, headers)


def delegate_sync(
    intent: str, *, capability: str | None = None, context: Sequence[str] = (), task_id: str | None = None
) -> Answer:
    """`delegate`, for plain threads."""
    link = current_link()
    with GatedCall(link) as call:
        reply, headers = link.run_sync(_send(call, intent, capability, context, task_id))
    return _parse_answer(reply, headers)


def remote_gates() -> "RemoteGates":
    """The connection to the gateway, which the mesh cannot do without."""
    # This import is here so that `import swarmgate` does not load aiohttp.
    from swarmgate.client.remote import RemoteGates

    gates = current_link().gates
    if not isinstance(gates, RemoteGates):
        raise SwarmgateError("The mesh needs a gateway: use swarmgate.connect(), not embed().")
    return gates


async def _send(
    call: GatedCall, intent: str, capability: str | None, context: Sequence[str], task_id: str | None
) -> tuple[Any, Mapping[str, str]]:
    headers = headers_of(caller_of(call.task)) | {"a2a-version": "1.0"}
    if capability:
        headers["x-swarmgate-capability"] = capability
    if context:
        keys = [context] if isinstance(context, str) else context
        headers["x-swarmgate-context"] = ",".join(map(escape_context_key, keys))
    message = a2a.new_message(intent)
    if task_id:
        message["taskId"] = task_id
    body = jsonrpc.request(a2a.SEND, {"message": message})
    reply, reply_headers = await remote_gates().request("POST", "/mesh", body, headers, timeout_seconds=None)
    call.note_pressure("mesh", pressure_in(reply_headers))
    return reply, reply_headers


def _parse_answer(reply: Any, headers: Mapping[str, str]) -> Answer:
    agent = headers.get("x-swarmgate-served-by", "")
    if "result" not in reply:
        error_class = AgentFailed if agent else SwarmgateError
        raise error_class(str(reply["error"].get("message")))
    result = reply["result"]
    progress = a2a.progress_of(result)
    text = a2a.answer_of(result)
    if progress.state in a2a.FAILED_STATES:
        raise AgentFailed(f"The task ended as {progress.state} at {agent}: {text}")
    return Answer(text, agent, progress.state or "completed", progress.task_id, result)
