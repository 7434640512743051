"""Gates in a gateway, over its HTTP API."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import aiohttp
import msgspec

from swarmgate.client.errors import GatewayUnreachable, SwarmgateError, refused
from swarmgate.client.headers import headers_of, pressure_in
from swarmgate.core.advice import TaskPressure
from swarmgate.core.leases import Grant, LeaseRequest, Settlement
from swarmgate.core.record import Caller

CONNECT_SECONDS = 3.0
ANSWER_SECONDS = 10.0  # for what does not wait at a gate
_WAIT_SECONDS_MAX = 3600.0


class RemoteGates:
    def __init__(self, url: str, key: str) -> None:
        self._url = url
        headers = {"content-type": "application/json"} | ({"x-swarmgate-key": key} if key else {})
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar(), headers=headers
        )

    async def take(self, caller: Caller, ask: LeaseRequest) -> tuple[Grant, TaskPressure]:
        seconds = ANSWER_SECONDS + (_WAIT_SECONDS_MAX if caller.max_wait_seconds is None else caller.max_wait_seconds)
        body, headers = await self.request("POST", "/api/leases", ask, headers_of(caller), seconds)
        pressure = pressure_in(headers)
        assert pressure is not None
        return msgspec.convert(body, Grant), pressure

    async def renew(self, lease_id: str) -> None:
        await self.request("POST", f"/api/leases/{lease_id}/renew")

    async def settle(self, lease_id: str, settlement: Settlement) -> TaskPressure | None:
        return pressure_in((await self.request("POST", f"/api/leases/{lease_id}/settle", settlement))[1])

    async def pressure(self, caller: Caller, gates: list[str]) -> TaskPressure:
        query = "&".join(f"gate={quote(gate)}" for gate in gates)
        reply, _ = await self.request("GET", f"/api/pressure?{query}", None, headers_of(caller))
        return msgspec.convert(reply, TaskPressure)

    async def cancel(self, task: str) -> None:
        await self.request("DELETE", f"/api/tasks/{quote(task)}")

    async def close(self) -> None:
        await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        headers: dict[str, str] | None = None,
        seconds: float | None = ANSWER_SECONDS,
    ) -> tuple[Any, Mapping[str, str]]:
        data = None if body is None else msgspec.json.encode(body)
        timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=CONNECT_SECONDS)
        try:
            async with self._session.request(
                method, self._url + path, data=data, headers=headers, timeout=timeout, allow_redirects=False
            ) as response:
                reply = msgspec.json.decode(await response.read())
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            cause = f"No Swarmgate gateway answers at {self._url}."
            raise GatewayUnreachable(f"{cause} Is `swarmgate serve` running?") from error
        if response.status >= 300 or "x-swarmgate-reason" in response.headers:
            raise _error_in(response, reply)
        return reply, response.headers


def _error_in(response: aiohttp.ClientResponse, reply: Any) -> SwarmgateError:
    said = reply.get("error") if isinstance(reply, dict) else None
    message = str(said.get("message") if isinstance(said, dict) else reply).removeprefix("Swarmgate: ")
    if reason := response.headers.get("x-swarmgate-reason"):
        milliseconds = response.headers.get("retry-after-ms")
        return refused(reason, message, float(milliseconds) / 1000 if milliseconds else None)
    return (GatewayUnreachable if response.status > 501 else SwarmgateError)(message)
