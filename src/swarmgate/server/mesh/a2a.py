"""`/mesh`: one A2A agent that stands for all the agents on the mesh."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from importlib.metadata import version

import msgspec
from aiohttp import web

from swarmgate.config import Config
from swarmgate.core.record import CallRecord
from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.dialects import a2a, jsonrpc
from swarmgate.dialects.bodies import Json, as_object, decode
from swarmgate.dialects.jsonrpc import RpcError
from swarmgate.mesh.dispatcher import Dispatcher
from swarmgate.mesh.listings import SKILLS_MAX
from swarmgate.mesh.registry import Registry
from swarmgate.mesh.request import CAPABILITY_HEADER, CONTEXT_HEADER, MeshRequest
from swarmgate.mesh.router import query_of
from swarmgate.server.http.events import event, event_stream
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response, our_headers, refusal_headers

_request_decoder = msgspec.json.Decoder(Json)


class A2aRoutes:
    """The mesh's agent card and its JSON-RPC endpoint."""

    def __init__(self, config: Callable[[], Config], registry: Registry, dispatcher: Dispatcher) -> None:
        self._config = config
        self._registry = registry
        self._dispatcher = dispatcher

    async def card(self, inbound: Inbound) -> web.Response:
        request = inbound.request
        base_url = self._config().public_url or f"{request.scheme}://{request.host}"
        # A client sends its tasks to the URL on the card, so that URL must keep the priority that it asked with.
        priority = "" if inbound.url_priority is None else f"/{inbound.url_priority!s}"
        url = f"{base_url.rstrip('/')}{priority}/mesh"
        skills = [
            {
                "id": skill.id,
                "name": skill.name or skill.id,
                "description": skill.description or "",
                "tags": skill.tags or [],
            }
            for skill in self._registry.skills()[:SKILLS_MAX]
        ]
        description = "Say what you need, and the right agent takes it."
        return json_response(a2a.card("Swarmgate mesh", description, version("swarmgate"), url, skills, ("1.0", "0.3")))

    async def rpc(self, inbound: Inbound) -> web.StreamResponse:
        body = await inbound.body()
        request_id = None
        request = None
        try:
            message = _parse(body)
            request_id = message.get("id")
            request = _mesh_request(inbound, message, len(body))
            async with aclosing(self._dispatcher.dispatch(request)) as replies:
                first = await anext(replies, None)
                if first is None:
                    raise RpcError(a2a.BAD_AGENT_REPLY, "no answer came.")
                headers = our_headers(request.record) if request.record else {}
                if request.method in (a2a.STREAM, a2a.SUBSCRIBE) and "result" in first:
                    return await _stream(inbound, request_id, headers, first, replies)
                return json_response(jsonrpc.envelope(request_id, first), 200, headers)
        except (Refusal, RpcError, BadCall) as error:
            if isinstance(error, BadCall) and error.status == 403:
                raise  # A key that is not allowed gets an HTTP error, as it does on every other route.
            record = request.record if request else None
            return json_response(_failure(request_id, error), 200, _failure_headers(error, record))


def _parse(body: bytes) -> Json:
    try:
        return decode(_request_decoder, body)
    except BadCall as error:
        raise RpcError(jsonrpc.PARSE_ERROR, str(error)) from None


def _mesh_request(inbound: Inbound, message: Json, size_bytes: int) -> MeshRequest:
    name = str(message.get("method"))
    params = as_object(message.get("params"))
    # The first letter is left out because the versions of A2A differ in its case.
    if "ushNotification" in name or any("ushNotification" in key for key in as_object(params.get("configuration"))):
        raise RpcError(a2a.NO_PUSH, "The mesh sends no push notifications: subscribe to the task, or poll it.")
    if name not in a2a.METHODS:
        code = a2a.UNSUPPORTED if name in ("ListTasks", "GetExtendedAgentCard") else jsonrpc.NO_SUCH_METHOD
        raise RpcError(code, f"The mesh has no method {name[:100]!r}. It has {', '.join(a2a.OLD_METHODS)}.")
    method, caller_version = a2a.METHODS[name]
    if method in (a2a.SEND, a2a.STREAM) and not isinstance(as_object(params.get("message")).get("parts"), list):
        raise BadCall("params.message, with its parts, is missing.")
    # Servers built on protobuf also read `task_id`, which would slip past the check of whose task it is.
    snake_case = [key for part in ("message", "configuration") for key in as_object(params.get(part)) if "_" in key]
    if snake_case:
        raise BadCall(f"A2A spells its members in camelCase, not as {snake_case[0][:50]!r}.")
    caller, forwarded = inbound.split_headers()
    headers = inbound.request.headers
    context_keys = [key.strip() for key in headers.get(CONTEXT_HEADER, "").split(",") if key.strip()]
    query = query_of(a2a.text_of(params.get("message")), headers.get(CAPABILITY_HEADER, "").strip(), context_keys)
    return MeshRequest(caller, caller_version, method, params, query, forwarded, size_bytes)


async def _stream(
    inbound: Inbound, request_id: object, headers: dict[str, str], first: Json, replies: AsyncGenerator[Json]
) -> web.StreamResponse:
    async with event_stream(inbound.request, headers) as response:
        await response.write(event(jsonrpc.envelope(request_id, first)))
        try:
            async for reply in replies:
                await response.write(event(jsonrpc.envelope(request_id, reply)))
        except (Refusal, RpcError) as error:
            await response.write(event(_failure(request_id, error)))
    return response


def _failure(request_id: object, error: Refusal | BadCall | RpcError) -> Json:
    """A2A has no code for being busy. A refusal's code is its HTTP status, which JSON-RPC does not reserve."""
    if isinstance(error, Refusal):
        return jsonrpc.error(request_id, error.reason.status, f"Swarmgate: {error}", error.details)
    code = error.code if isinstance(error, RpcError) else jsonrpc.INVALID_PARAMS
    return jsonrpc.error(request_id, code, f"Swarmgate: {error}")


def _failure_headers(error: Exception, record: CallRecord | None) -> dict[str, str]:
    if isinstance(error, Refusal):
        return refusal_headers(error, record)
    return our_headers(record) if record else {}
