"""The mesh in this process: the gateway's own dispatcher, with no server in front of it or of the workers."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from contextvars import Context
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from multidict import CIMultiDict

from swarmgate.assembly import Node
from swarmgate.client.crossing import Crossing
from swarmgate.client.link import LocalAgent
from swarmgate.client.mesh_calls import MeshCall, MeshResult, failure
from swarmgate.config.names import NAME
from swarmgate.core.advice import TaskPressure
from swarmgate.core.record import Caller
from swarmgate.core.refusal import BadCall
from swarmgate.dialects import a2a, jsonrpc
from swarmgate.dialects.bodies import Json, as_object, decode, encode
from swarmgate.dialects.jsonrpc import RpcError
from swarmgate.mesh.agents.in_process import InProcessClient
from swarmgate.mesh.listings import Registration
from swarmgate.mesh.routing.router import query_of
from swarmgate.mesh.service import MeshService
from swarmgate.mesh.tasks.request import MeshRequest

_NOT_PUBLISHED = 0  # The registry tells other nodes only of a listing that has a time to live.


class _OpenRequest(NamedTuple):
    request: MeshRequest
    blocked_loop: asyncio.AbstractEventLoop | None  # It cannot run until the request has been answered.


class EmbeddedMesh:
    """Does for the library what `/mesh` and `/api/agents` do. All of it runs on the library's loop."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._registry = node.mesh.registry
        self._client = InProcessClient(lambda: node.config)
        self._service = MeshService(node.mesh, self._client, node.tracing)
        self._starting = asyncio.create_task(self._service.start(), context=Context())
        self._open: dict[asyncio.Task[Any], _OpenRequest] = {}  # By the coroutine that reads its replies.

    async def close(self) -> None:
        """Callers that still wait hang up first, as they would at a gateway, so that their agents are told to stop."""
        coroutines = [self._starting, *self._open]
        for coroutine in coroutines:
            coroutine.cancel()
        await asyncio.wait(coroutines)
        await self._service.close()

    async def delegate(
        self, caller: Caller, call: MeshCall, blocked_loop: asyncio.AbstractEventLoop | None
    ) -> AsyncGenerator[MeshResult]:
        """Raises Refusal, BadCall or SwarmgateError."""
        megabytes_max = self._node.config.max_body_megabytes
        if len(call.body) > megabytes_max * 1e6:
            raise call.too_large(f"The body is larger than the limit of {megabytes_max:g} MB. Send less.")
        await asyncio.shield(self._starting)
        query = query_of(a2a.text_of(call.params.get("message", {})), call.capability, call.context)
        request = MeshRequest(caller, "1.0", call.method, call.params, query, CIMultiDict(), len(call.body))
        request.cancels_on_hang_up = call.cancels_on_leave
        coroutine = asyncio.current_task()
        assert coroutine is not None
        self._open[coroutine] = _OpenRequest(request, blocked_loop)
        try:
            async with aclosing(self._service.dispatcher.dispatch(request)) as replies:
                async for reply in replies:
                    yield _result_in(reply, request)
        except RpcError as error:
            raise failure(error, _agent_of(request)) from None
        finally:
            del self._open[coroutine]

    async def join(self, name: str, members: Mapping[str, Any], worker: LocalAgent, key: str) -> None:
        """Raises BadCall."""
        if not NAME.fullmatch(name):
            raise BadCall("An agent's name is up to 100 letters, digits, '.', '_' and '-'.")
        url = self._client.url_of(name)
        registration = decode(msgspec.json.Decoder(Registration), encode({**members, "url": url}))
        await asyncio.shield(self._starting)  # The config's agents have the first claim to their names.
        self._registry.check_owner(name, key, is_admin=False)
        self._client.endpoints[url] = partial(self._call_worker, name, worker)
        # Other nodes on the same store could not reach the worker, so they must not hear of it.
        unpublished = replace(registration, ttl_seconds=_NOT_PUBLISHED)
        agent = await self._service.registrar.register(name, unpublished, key, is_admin=False)
        agent.expires_at = self._node.clock.now() + registration.ttl_seconds

    def leave(self, name: str) -> None:
        url = self._client.url_of(name)
        self._client.endpoints.pop(url, None)
        agent = self._registry.agents.get(name)
        if agent and agent.listing.url == url:  # An agent at another node may have taken the name since.
            self._registry.remove(name)

    async def _call_worker(
        self, name: str, worker: LocalAgent, method: str, params: Json, headers: Mapping[str, str]
    ) -> AsyncGenerator[Json]:
        if not worker.loop.is_running():
            raise ConnectionRefusedError
        if self._waits_on(worker.loop, headers.get("x-swarmgate-task", "")):
            cause = f"{name} cannot run, because a blocking delegation holds up its event loop."
            raise RpcError(jsonrpc.INVALID_PARAMS, f"{cause} In async code, use delegate or delegate_stream.")
        with Crossing(worker.handle(method, params, headers), worker.loop, ConnectionResetError) as replies:
            while (reply := await replies.take()) is not None:
                yield reply

    def _waits_on(self, loop: asyncio.AbstractEventLoop, task: str) -> bool:
        """Whether the loop is blocked until this task, or one above it, has been answered."""
        blocking_tasks = (request.caller.task for request, blocked in self._open.values() if blocked is loop)
        return any(f"{task}/".startswith(f"{blocking}/") for blocking in blocking_tasks if blocking)


def _result_in(reply: Json, request: MeshRequest) -> MeshResult:
    if "result" not in reply:
        raise failure(as_object(reply.get("error")).get("message"), _agent_of(request))
    record = request.record
    pressure = TaskPressure(record.pressure, record.advice, 0) if record else None
    return MeshResult(reply["result"], _agent_of(request), pressure)


def _agent_of(request: MeshRequest) -> str:
    return request.record.served_by if request.record else ""
