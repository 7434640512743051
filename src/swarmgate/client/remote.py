"""Gates in a gateway, over its HTTP API."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlsplit

import aiohttp
import msgspec

from swarmgate.client.errors import GatewayUnreachable, SwarmgateError, refusal_error
from swarmgate.client.headers import headers_of, pressure_in
from swarmgate.client.link import LocalAgent
from swarmgate.client.task_path import task_path
from swarmgate.core.advice import TaskPressure
from swarmgate.core.leases import Grant, LeaseRequest, Settlement
from swarmgate.core.quality.outcomes import ScoreRequest
from swarmgate.core.record import Caller

CONNECT_SECONDS = 3.0
REPLY_SECONDS = 10.0  # for a request that does not wait at a gate
_WAIT_SECONDS_MAX = 3600.0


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
        _, reply_headers = await self.request("POST", f"/api/leases/{lease_id}/settle", settlement)
        return pressure_in(reply_headers)

    async def pressure(self, caller: Caller, gates: list[str]) -> TaskPressure:
        query = "&".join(f"gate={quote(gate)}" for gate in gates)
        reply, _ = await self.request("GET", f"/api/pressure?{query}", None, headers_of(caller))
        return msgspec.convert(reply, TaskPressure)

    async def cancel(self, task: str) -> None:
        await self.request("DELETE", task_path(task))

    async def score(self, request: ScoreRequest) -> None:
        await self.request("POST", "/api/outcomes", request)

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
        timeout = aiohttp.ClientTimeout(total=timeout_seconds, sock_connect=CONNECT_SECONDS)
        cause: Exception
        try:
            async with self._session.request(
                method, self._url + path, data=data, headers=headers, timeout=timeout, allow_redirects=False
            ) as response:
                reply = msgspec.json.decode(await response.read())
        except aiohttp.ClientResponseError:
            # This error holds the request's headers, keys included, and shows them in its repr.
            cause = ValueError("The reply is not HTTP.")
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            cause = error
        else:
            if response.status >= 300 or "x-swarmgate-reason" in response.headers:
                raise _error_in(response, _message_in(reply, headers or {}))
            return reply, response.headers
        raise GatewayUnreachable(
            f"No Swarmgate gateway answers at {self._url}. Is `swarmgate serve` running?"
        ) from cause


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
