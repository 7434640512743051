"""`/mesh`: one A2A agent that stands for all of them."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from importlib.metadata import version
from typing import TYPE_CHECKING

import msgspec
from aiohttp import web

from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.dialects import a2a, jsonrpc
from swarmgate.dialects.bodies import Json, decode, obj
from swarmgate.dialects.jsonrpc import RpcError
from swarmgate.mesh.listings import SKILLS_MAX
from swarmgate.mesh.request import CAPABILITY_HEADER, CONTEXT_HEADER, MeshRequest
from swarmgate.mesh.router import Query
from swarmgate.semantic.embedder import CHARACTERS_MAX
from swarmgate.server.http.events import event, event_stream
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response, our_headers, refusal_headers

if TYPE_CHECKING:
    from swarmgate.server.gateway import Gateway

_request = msgspec.json.Decoder(Json)


async def card(gateway: "Gateway", inbound: Inbound, _: str) -> web.Response:
    request, config = inbound.request, inbound.node.config
    priority = "" if inbound.url_priority is None else f"/{inbound.url_priority!s}"
    url = f"{(config.public_url or f'{request.scheme}://{request.host}').rstrip('/')}{priority}/mesh"
    agents = inbound.node.mesh.registry.agents.values()
    skills = {skill.id: skill for agent in agents for skill in agent.listing.profile.skills}
    described = [
        {"id": each.id, "name": each.name or each.id, "description": each.description or "", "tags": each.tags or []}
        for each in list(skills.values())[:SKILLS_MAX]
    ]
    about = "Say what you need, and the right agent takes it."
    return json_response(a2a.card("Swarmgate mesh", about, version("swarmgate"), url, described, ("1.0", "0.3")))


async def rpc(gateway: "Gateway", inbound: Inbound, _: str) -> web.StreamResponse:
    request_id, errand, body = None, None, await inbound.body()
    try:
        request_id = (message := _parse(body)).get("id")
        errand = _errand(inbound, message, len(body))
        async with aclosing(gateway.delegations.dispatch(errand)) as replies:
            if (first := await anext(replies, None)) is None:
                raise RpcError(a2a.BAD_AGENT_REPLY, "no answer came.")
            headers = our_headers(errand.record) if errand.record else {}
            if errand.method in (a2a.STREAM, a2a.SUBSCRIBE) and "result" in first:
                return await _stream(inbound, request_id, headers, first, replies)
            return json_response(jsonrpc.envelope(request_id, first), 200, headers)
    except Refusal as refusal:
        headers = refusal_headers(refusal, errand.record if errand else None)
        return json_response(_failure(request_id, refusal), 200, headers)
    except (RpcError, BadCall) as error:
        if isinstance(error, BadCall) and error.status == 403:
            raise
        headers = our_headers(errand.record) if errand and errand.record else {}
        return json_response(_failure(request_id, error), 200, headers)


def _parse(body: bytes) -> Json:
    try:
        return decode(_request, body)
    except BadCall as error:
        raise RpcError(jsonrpc.PARSE_ERROR, str(error)) from None


def _errand(inbound: Inbound, message: Json, size_bytes: int) -> MeshRequest:
    name, params = str(message.get("method")), obj(message.get("params"))
    if "ushNotification" in name or any("ushNotification" in key for key in obj(params.get("configuration"))):
        raise RpcError(a2a.NO_PUSH, "The mesh sends no push notifications: subscribe to the task, or poll it.")
    if name not in a2a.METHODS:
        code = a2a.UNSUPPORTED if name in ("ListTasks", "GetExtendedAgentCard") else jsonrpc.NO_SUCH_METHOD
        raise RpcError(code, f"The mesh has no method {name[:100]!r}. It has {', '.join(a2a.OLD_METHODS)}.")
    method, spoken = a2a.METHODS[name]
    if method in (a2a.SEND, a2a.STREAM) and not isinstance(obj(params.get("message")).get("parts"), list):
        raise BadCall("params.message, with its parts, is missing.")
    # Servers built on protobuf also read `task_id`, which would slip past the check of whose task it is.
    if odd := [key for part in ("message", "configuration") for key in obj(params.get(part)) if "_" in key]:
        raise BadCall(f"A2A spells its members in camelCase, not as {odd[0][:50]!r}.")
    caller, passed = inbound.split_headers()
    headers = inbound.request.headers
    keys = [key.strip() for key in headers.get(CONTEXT_HEADER, "").split(",") if key.strip()]
    query = query_of(a2a.text_of(params.get("message")), headers.get(CAPABILITY_HEADER, "").strip(), keys)
    return MeshRequest(caller, spoken, method, params, query, passed, size_bytes)


def query_of(intent: str, capability: object, context: object) -> Query:
    said = {"intent": intent[:CHARACTERS_MAX], "capability": capability or None, "context": context or []}
    try:
        query = msgspec.convert(said, Query)
    except msgspec.ValidationError as error:
        raise BadCall(f"The capability or the context is malformed: {error}") from None
    if not all(word.isprintable() for word in (query.capability or "", *query.context)):
        raise BadCall("The capability and the context's keys must be printable.")
    return query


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
    """A2A has no code for being busy, so a refusal's code is its HTTP status, outside the range that JSON-RPC keeps."""
    if isinstance(error, Refusal):
        return jsonrpc.error(request_id, error.reason.status, f"Swarmgate: {error}", error.details)
    code = error.code if isinstance(error, RpcError) else jsonrpc.INVALID_PARAMS
    return jsonrpc.error(request_id, code, f"Swarmgate: {error}")
