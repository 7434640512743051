"""Agents that run in the node's own process, which it calls without a socket."""

import secrets
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing

import aiohttp
import msgspec
from multidict import CIMultiDict

from swarmgate.config import Config
from swarmgate.dialects import a2a
from swarmgate.dialects.bodies import Json, encode
from swarmgate.dialects.framing import EVENT_BYTES_MAX
from swarmgate.dialects.jsonrpc import RpcError
from swarmgate.mesh.agents.agent import Agent
from swarmgate.mesh.agents.agent_client import REPLY_BYTES_MAX, AgentClient
from swarmgate.mesh.listings import Listing
from swarmgate.transport.connections import ReplyTooLarge

_SCHEME = "in-process://"
_NO_PORT = 0

# It takes an A2A 1.0 method, its params and its headers, and yields replies. It raises RpcError to reply with that,
# ConnectionRefusedError if the agent has stopped, and any other ConnectionError if the agent stops meanwhile.
Endpoint = Callable[[str, Json, Mapping[str, str]], AsyncGenerator[Json]]


class InProcessClient(AgentClient):
    """Calls the agents of this process directly, and all others over HTTP.

    Such an agent has the limits and the errors that it would have over HTTP, so it can move there unchanged.
    """

    def __init__(self, config: Callable[[], Config]) -> None:
        super().__init__(config, _NO_PORT)
        self.endpoints: dict[str, Endpoint] = {}  # By URL.
        # A shared store holds the URLs of tasks' agents, and another process's must not be taken for ours.
        self._base_url = f"{_SCHEME}{secrets.token_hex(8)}"

    def url_of(self, name: str) -> str:
        return f"{self._base_url}/{name}"

    async def check_url(self, url: str) -> None:
        if not url.startswith(self._base_url):
            await super().check_url(url)

    async def is_reachable(self, listing: Listing) -> bool:
        if listing.url.startswith(_SCHEME):
            return listing.url in self.endpoints
        return await super().is_reachable(listing)

    async def call(
        self, agent: Agent, version: a2a.Version, method: str, params: Json, headers: CIMultiDict[str]
    ) -> AsyncGenerator[Json]:
        """An agent of this process is called in 1.0, as all its callers speak. Raises one of NETWORK_ERRORS."""
        url = agent.listing.url
        if url.startswith(_SCHEME):
            replies = self._call_directly(url, method, params, headers)
        else:
            replies = super().call(agent, version, method, params, headers)
        async with aclosing(replies):
            async for reply in replies:
                yield reply

    async def _call_directly(
        self, url: str, method: str, params: Json, forwarded: CIMultiDict[str]
    ) -> AsyncGenerator[Json]:
        headers = {name.lower(): value for name, value in forwarded.items()} | {"a2a-version": "1.0"}
        bytes_max = EVENT_BYTES_MAX if method in (a2a.STREAM, a2a.SUBSCRIBE) else REPLY_BYTES_MAX
        try:
            endpoint = self.endpoints.get(url)
            if endpoint is None:
                raise ConnectionRefusedError
            # Each side gets a copy, since the agent runs on another thread and keeps what it has sent.
            async with aclosing(endpoint(method, msgspec.json.decode(encode(params)), headers)) as replies:
                async for reply in replies:
                    body = encode(reply)
                    if len(body) > bytes_max:
                        raise ReplyTooLarge(bytes_max)
                    yield msgspec.json.decode(body)
        except RpcError as error:
            yield {"error": {"code": error.code, "message": str(error)}}
        except ConnectionRefusedError:
            raise aiohttp.ConnectionTimeoutError from None  # One of UNREACHED, so another agent may take the task.
        except ConnectionError:
            raise aiohttp.ServerDisconnectedError from None
