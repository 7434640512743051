"""`/mesh`: one A2A agent that stands for all the agents on the mesh."""

import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from importlib.metadata import version

from aiohttp import web

from swarmgate.config import Config
from swarmgate.core.record import CallRecord
from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.dialects import a2a, jsonrpc
from swarmgate.dialects.a2a_cards import card_reply, key_requirements
from swarmgate.dialects.a2a_errors import error_in, error_reply
from swarmgate.dialects.a2a_requests import A2aRequest, InvalidRequest, read_request
from swarmgate.dialects.a2a_tasks import with_asked_history
from swarmgate.dialects.bodies import Json
from swarmgate.dialects.jsonrpc import RpcError
from swarmgate.mesh.agents.registry import Registry
from swarmgate.mesh.dispatcher import Dispatcher
from swarmgate.mesh.listings import SKILLS_MAX
from swarmgate.mesh.routing.router import query_of
from swarmgate.mesh.tasks.request import CAPABILITY_HEADER, CONTEXT_HEADER, ON_HANG_UP_HEADER, MeshRequest
from swarmgate.runtime.open_calls import OpenCalls
from swarmgate.server.http.events import event, event_stream
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response, our_headers, refusal_headers
from swarmgate.server.http.trust import KEY_HEADER

_SPOKEN: tuple[a2a.Version, ...] = ("1.0", "0.3")


class A2aRoutes:
    """The mesh's agent card and its JSON-RPC endpoint."""

    def __init__(
        self, config: Callable[[], Config], registry: Registry, dispatcher: Dispatcher, open_calls: OpenCalls
    ) -> None:
        self._config = config
        self._registry = registry
        self._dispatcher = dispatcher
        self._open_calls = open_calls
        self._on_card: tuple[list[Json], Json] | None = None  # the parts that change, as they were last served
        self._card_changed_at = 0.0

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
        security = key_requirements(KEY_HEADER) if inbound.access.has_keys else {}
        if self._on_card != (skills, security):
            self._on_card = skills, security
            self._card_changed_at = time.time()
        description = "Say what you need, and the right agent takes it."
        card = a2a.card("Swarmgate mesh", description, version("swarmgate"), url, skills, _SPOKEN) | security
        reply = card_reply(card, request.headers, self._card_changed_at)
        return web.Response(status=reply.status, headers=reply.headers, body=reply.body)

    async def rpc(self, inbound: Inbound) -> web.StreamResponse:
        body = await inbound.body()
        try:
            asked = read_request(body, inbound.request.headers, inbound.request.query, _SPOKEN)
        except InvalidRequest as error:
            return json_response(_failure(error.request_id, error.version, error))
        request = None
        try:
            request = _mesh_request(inbound, asked, len(body))
            if request.method == a2a.SUBSCRIBE:
                self._open_calls.admit_ungated()  # Subscribers stay, and must leave connections for critical calls.
            async with aclosing(self._dispatcher.dispatch(request)) as replies:
                first = await anext(replies, None)
                if first is None:
                    raise RpcError(a2a.BAD_AGENT_REPLY, "no answer came.")
                headers = our_headers(request.record) if request.record else {}
                if request.method in (a2a.STREAM, a2a.SUBSCRIBE) and "result" in first:
                    return await _stream(inbound, asked, headers, first, replies)
                return json_response(_passed_on(asked, first), 200, headers)
        except (Refusal, RpcError, BadCall) as error:
            if isinstance(error, BadCall) and error.status == 403:
                raise  # A key that is not allowed gets an HTTP error, as it does on every other route.
            record = request.record if request else None
            return json_response(_failure(asked.id, asked.version, error), 200, _failure_headers(error, record))


def _mesh_request(inbound: Inbound, asked: A2aRequest, size_bytes: int) -> MeshRequest:
    caller, forwarded = inbound.split_headers()
    headers = inbound.request.headers
    context_keys = [key.strip() for key in headers.get(CONTEXT_HEADER, "").split(",") if key.strip()]
    text = a2a.text_of(asked.params.get("message"))
    query = query_of(text, headers.get(CAPABILITY_HEADER, "").strip(), context_keys)
    request = MeshRequest(caller, asked.version, asked.method, asked.params, query, forwarded, size_bytes)
    request.cancels_on_hang_up = _cancels_on_hang_up(headers.get(ON_HANG_UP_HEADER, ""))
    return request


def _cancels_on_hang_up(header: str) -> bool:
    choice = header.strip().lower()
    if choice not in ("", "continue", "cancel"):
        raise BadCall(f"{ON_HANG_UP_HEADER} must be continue or cancel, not {header[:50]!r}.")
    return choice == "cancel"


async def _stream(
    inbound: Inbound, asked: A2aRequest, headers: dict[str, str], first: Json, replies: AsyncGenerator[Json]
) -> web.StreamResponse:
    async with event_stream(inbound.request, headers) as response:
        await response.write(event(_passed_on(asked, first)))
        try:
            async for reply in replies:
                await response.write(event(_passed_on(asked, reply)))
        except (Refusal, RpcError) as error:
            await response.write(event(_failure(asked.id, asked.version, error)))
    return response


def _passed_on(asked: A2aRequest, reply: Json) -> Json:
    if isinstance(reply.get("error"), dict):
        reply = reply | {"error": error_in(asked.version, reply["error"])}
    elif asked.version == "1.0" and asked.method != a2a.LIST:
        # An agent of 0.3 may take a length of 0 to mean no limit, and any agent may ignore the length.
        reply = reply | {"result": with_asked_history(reply["result"], asked.params)}
    return jsonrpc.envelope(asked.id, reply)


def _failure(request_id: object, spoken: a2a.Version, error: Refusal | BadCall | RpcError) -> Json:
    """A2A has no code for being busy. A refusal's code is its HTTP status, which JSON-RPC does not reserve."""
    if isinstance(error, Refusal):
        return jsonrpc.error(request_id, error.reason.status, f"Swarmgate: {error}", error.details)
    code = error.code if isinstance(error, RpcError) else jsonrpc.INVALID_PARAMS
    return error_reply(request_id, code, f"Swarmgate: {error}", spoken)


def _failure_headers(error: Exception, record: CallRecord | None) -> dict[str, str]:
    if isinstance(error, Refusal):
        return refusal_headers(error, record)
    return our_headers(record) if record else {}
