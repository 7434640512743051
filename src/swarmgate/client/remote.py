"""Gates in a gateway, over its HTTP API."""

import asyncio
import io
import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import Any
from urllib.parse import quote, urlsplit

import aiohttp
import msgspec
from msgspec.structs import replace

from swarmgate.client.errors import GatewayUnreachable, Refused, SwarmgateError, refusal_error
from swarmgate.client.headers import headers_of, pressure_in
from swarmgate.client.link import LocalAgent
from swarmgate.client.mesh_calls import MeshCall, MeshResult, failure
from swarmgate.client.task_path import task_path
from swarmgate.core.advice import TaskPressure
from swarmgate.core.leases import Grant, LeaseRequest, Settlement
from swarmgate.core.quality.outcomes import ScoreRequest
from swarmgate.core.record import Caller
from swarmgate.dialects.bodies import Json, amount, as_object, decode_or_none, objects_in
from swarmgate.dialects.framing import Framer, data_of, events

CONNECT_SECONDS = 3.0
REPLY_SECONDS = 10.0  # for a request that does not wait at a gate
_WAIT_SECONDS_MAX = 3600.0
_WHOLE_BODY_BYTES_MAX = 1_000_000
_EVENTS = "text/event-stream"


class RemoteGates:
    """The library's gates after `connect`. It owns the HTTP session to the gateway."""

    def __init__(self, url: str, key: str) -> None:
        self._url = url
        headers = {"content-type": "application/json"}
        if key:
            headers["x-swarmgate-key"] = key
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar(), headers=headers
        )

    async def take(self, caller: Caller, request: LeaseRequest, api_key: str | None) -> tuple[Grant, TaskPressure]:
        headers = headers_of(caller)
        if api_key:
            if "@" in urlsplit(self._url).netloc:
                raise SwarmgateError("`api_key` and a password in the gateway's URL need the same header: use one.")
            headers["authorization"] = f"Bearer {api_key}"
        wait_seconds = _WAIT_SECONDS_MAX if caller.max_wait_seconds is None else caller.max_wait_seconds
        reply, reply_headers = await self.request("POST", "/api/leases", request, headers, wait_seconds + REPLY_SECONDS)
        pressure = pressure_in(reply_headers)
        assert pressure is not None
        return msgspec.convert(reply, Grant), pressure

    async def renew(self, lease_id: str) -> None:
        await self.request("POST", f"/api/leases/{lease_id}/renew")

    async def settle(self, lease_id: str, settlement: Settlement) -> TaskPressure | None:
        try:
            _, reply_headers = await self.request("POST", f"/api/leases/{lease_id}/settle", settlement)
        except SwarmgateError as error:
            # A gateway of release 0.1 refuses this outcome by name, and would keep the slot until the lease expires.
            if settlement.outcome != "cancelled" or "$.outcome" not in str(error):
                raise
            return await self.settle(lease_id, replace(settlement, outcome="rejected"))
        return pressure_in(reply_headers)

    async def pressure(self, caller: Caller, gates: list[str]) -> TaskPressure:
        query = "&".join(f"gate={quote(gate)}" for gate in gates)
        reply, _ = await self.request("GET", f"/api/pressure?{query}", None, headers_of(caller))
        return msgspec.convert(reply, TaskPressure)

    async def cancel(self, task: str) -> None:
        await self.request("DELETE", task_path(task))

    async def score(self, request: ScoreRequest) -> None:
        await self.request("POST", "/api/outcomes", request)

    async def delegate(
        self, caller: Caller, call: MeshCall, blocked_loop: asyncio.AbstractEventLoop | None
    ) -> AsyncGenerator[MeshResult]:
        headers = headers_of(caller) | {"a2a-version": "1.0"}
        if call.cancels_on_leave:
            headers["x-swarmgate-on-hang-up"] = "cancel"
        if call.capability:
            headers["x-swarmgate-capability"] = call.capability
        if call.context:
            headers["x-swarmgate-context"] = ",".join(call.context)
        # aiohttp warns of a large body unless it is given as a file, which it sends in pieces.
        body = io.BytesIO(call.body) if len(call.body) > _WHOLE_BODY_BYTES_MAX else call.body
        async with self._exchange("POST", "/mesh", body, headers, None) as response:
            if response.status == 413:  # It may come from a proxy, and not be JSON.
                raise call.too_large(_limit_in(await response.read()))
            agent = response.headers.get("x-swarmgate-served-by", "")
            async with aclosing(_replies_in(response)) as replies:
                async for reply in replies:
                    if "result" not in as_object(reply):
                        error = as_object(as_object(reply).get("error"))
                        refusal = _refusal_in(error) if response.content_type == _EVENTS else None
                        raise refusal or failure(error.get("message"), agent)
                    yield MeshResult(as_object(reply["result"]), agent, pressure_in(response.headers))

    async def join(self, name: str, registration: Mapping[str, Any], address: str | LocalAgent) -> None:
        await self.request("PUT", f"/api/agents/{quote(name, safe='')}", {**registration, "url": address})

    async def leave(self, name: str) -> None:
        await self.request("DELETE", f"/api/agents/{quote(name, safe='')}")

    async def close(self) -> None:
        await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        headers: dict[str, str] | None = None,
        timeout_seconds: float | None = REPLY_SECONDS,
    ) -> tuple[Any, Mapping[str, str]]:
        """Send JSON, and return the reply's JSON and its headers. Raises a SwarmgateError."""
        data = None if body is None else msgspec.json.encode(body)
        async with self._exchange(method, path, data, headers, timeout_seconds) as response:
            return await _json_in(response, headers or {}), response.headers

    @asynccontextmanager
    async def _exchange(
        self, method: str, path: str, data: object, headers: dict[str, str] | None, timeout_seconds: float | None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Raises GatewayUnreachable, also if the reply breaks off or turns out not to be JSON within the block."""
        timeout = aiohttp.ClientTimeout(total=timeout_seconds, sock_connect=CONNECT_SECONDS)
        cause: Exception
        try:
            async with self._session.request(
                method, self._url + path, data=data, headers=headers, timeout=timeout, allow_redirects=False
            ) as response:
                yield response
                return
        except aiohttp.ClientResponseError:
            # This error holds the request's headers, keys included, and shows them in its repr.
            cause = ValueError("The reply is not HTTP.")
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            cause = error
        except RuntimeError as error:
            if not self._session.closed:
                raise
            cause = error  # `disconnect` closed the session between two reads of a stream.
        raise GatewayUnreachable(
            f"No Swarmgate gateway answers at {self._url}. Is `swarmgate serve` running?"
        ) from cause


async def _json_in(response: aiohttp.ClientResponse, request_headers: Mapping[str, str]) -> Any:
    reply = msgspec.json.decode(await response.read())
    if response.status >= 300 or "x-swarmgate-reason" in response.headers:
        raise _error_in(response, _message_in(reply, request_headers))
    return reply


async def _replies_in(response: aiohttp.ClientResponse) -> AsyncGenerator[Any]:
    """The JSON of the body, or of each of its events."""
    if response.content_type != _EVENTS:
        yield await _json_in(response, {})
        return
    framer = Framer()
    block = b""
    async for chunk in response.content.iter_any():
        block += framer.feed(chunk)
        if block.endswith((b"\n", b"\r")):  # The framer gives a very long event in pieces.
            for event in events(block):
                if b"data:" in event:
                    yield msgspec.json.decode(data_of(event))
            block = b""


def _refusal_in(error: Json) -> Refused | None:
    """Once a stream has begun, a refusal has no headers to say that it is one. Its `data` does, in either shape."""
    if not str(error.get("message")).startswith("Swarmgate: "):  # An agent's own error may have the same members.
        return None
    data = error.get("data")
    for details in [as_object(data), *(as_object(each.get("metadata")) for each in objects_in(data))]:
        if "reason" in details:
            seconds = amount(decode_or_none(str(details.get("retry_after_seconds")).encode()))
            return refusal_error(details["reason"], _message_in({"error": error}, {}), seconds)
    return None


def _limit_in(body: bytes) -> str:
    reply = decode_or_none(body)
    return _message_in(reply, {}) if reply else "A proxy in front of the gateway refuses a body of this size."


def _message_in(reply: Any, request_headers: Mapping[str, str]) -> str:
    details = reply.get("error") if isinstance(reply, dict) else None
    message = str(details.get("message") if isinstance(details, dict) else reply).removeprefix("Swarmgate: ")
    # A proxy in front of the gateway may quote the credentials that it refuses.
    api_key = request_headers.get("authorization", "").removeprefix("Bearer ")
    if api_key:
        message = re.sub(rf"(?<![\w-]){re.escape(api_key)}(?![\w-])", "[api_key]", message)
    return message


def _error_in(response: aiohttp.ClientResponse, message: str) -> SwarmgateError:
    reason = response.headers.get("x-swarmgate-reason")
    if reason:
        retry_after_ms = response.headers.get("retry-after-ms")
        return refusal_error(reason, message, float(retry_after_ms) / 1000 if retry_after_ms else None)
    if response.status >= 502:  # A load balancer answers so when it has no gateway behind it.
        return GatewayUnreachable(message)
    return SwarmgateError(message)
