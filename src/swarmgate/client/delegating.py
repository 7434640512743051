"""`delegate`: hand a task to whichever agent on the mesh fits it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from swarmgate.client.errors import AgentFailed, SwarmgateError
from swarmgate.client.headers import headers_of, pressure_in
from swarmgate.client.link import link
from swarmgate.client.tasks import caller_of, wire_name
from swarmgate.client.waiting import Waiting
from swarmgate.dialects import a2a, jsonrpc

if TYPE_CHECKING:
    from swarmgate.client.remote import RemoteGates


@dataclass(frozen=True)
class Answer:
    """`state` is `completed`, or `input-required` or `auth-required`: pass `task_id` to `delegate` to go on."""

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
    async with Waiting(link()) as waiting:
        reply, headers = await link().run(_send(waiting, intent, capability, context, task_id))
    return _answer(reply, headers)


def delegate_sync(
    intent: str, *, capability: str | None = None, context: Sequence[str] = (), task_id: str | None = None
) -> Answer:
    """`delegate`, for plain threads."""
    with Waiting(link()) as waiting:
        reply, headers = link().run_sync(_send(waiting, intent, capability, context, task_id))
    return _answer(reply, headers)


def gateway() -> "RemoteGates":
    from swarmgate.client.remote import RemoteGates

    if not isinstance(gates := link().gates, RemoteGates):
        raise SwarmgateError("The mesh needs a gateway: use swarmgate.connect(), not embed().")
    return gates


async def _send(
    waiting: Waiting, intent: str, capability: str | None, context: Sequence[str], task_id: str | None
) -> tuple[Any, Mapping[str, str]]:
    headers = headers_of(caller_of(waiting.task)) | {"a2a-version": "1.0"}
    if capability:
        headers["x-swarmgate-capability"] = capability
    if context:
        headers["x-swarmgate-context"] = ",".join(map(wire_key, [context] if isinstance(context, str) else context))
    message = a2a.new_message(intent) | ({"taskId": task_id} if task_id else {})
    body = jsonrpc.request(a2a.SEND, {"message": message})
    reply, their_headers = await gateway().request("POST", "/mesh", body, headers, None)
    waiting.hear("mesh", pressure_in(their_headers))
    return reply, their_headers


def wire_key(key: str) -> str:
    return wire_name(key).replace(",", "%2C")


def _answer(reply: Any, headers: Mapping[str, str]) -> Answer:
    agent = headers.get("x-swarmgate-served-by", "")
    if "result" not in reply:
        raise (AgentFailed if agent else SwarmgateError)(str(reply["error"].get("message")))
    progress, text = a2a.progress_of(reply["result"]), a2a.answer_of(reply["result"])
    if progress.state in a2a.FAILED_STATES:
        raise AgentFailed(f"The task ended as {progress.state} at {agent}: {text}")
    return Answer(text, agent, progress.state or "completed", progress.task_id, reply["result"])
