"""Talks to agents over HTTP: reads their cards, and calls each in its own version of A2A."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import Protocol

import aiohttp
import msgspec
from msgspec.structs import replace
from multidict import CIMultiDict
from yarl import URL

from swarmgate.config import Config
from swarmgate.core.refusal import BadCall
from swarmgate.dialects import a2a, jsonrpc
from swarmgate.dialects.bodies import Json, as_object, decode, encode
from swarmgate.dialects.framing import EVENT_BYTES_MAX, Framer, data_of, events
from swarmgate.mesh.agents.agent import Agent
from swarmgate.mesh.agents.agent_endings import NotA2a
from swarmgate.mesh.listings import CARD_BYTES_MAX, Listing, Profile, card_urls, read_card
from swarmgate.transport.addresses import CheckedResolver
from swarmgate.transport.connections import NETWORK_ERRORS, Connections, ReplyTooLarge, Response

CONNECT_SECONDS = 3.0
CARD_SECONDS = 5.0
SILENCE_SECONDS = 3600.0
REPLY_BYTES_MAX = 32_000_000
# After one of these errors, nothing was sent.
UNREACHED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
_reply_decoder = msgspec.json.Decoder(Json)


class AgentCaller(Protocol):
    """The way to the agents. Besides HTTP, there are the workers of this very process, and simulated agents."""

    def call(
        self, agent: Agent, version: a2a.Version, method: str, params: Json, headers: CIMultiDict[str]
    ) -> AsyncGenerator[Json]:
        """The agent's replies in `version`, each with a `result` or an `error`. Raises one of NETWORK_ERRORS."""


class AgentReader(AgentCaller, Protocol):
    """What it takes to keep the registry up to date."""

    async def read_card(self, url: str, *, configured: bool, card_url: str = "") -> Profile: ...

    async def is_reachable(self, listing: Listing) -> bool: ...


class AgentClient:
    """Holds the connections to agents.

    Any key with the `register` scope can name a URL, so every connection to a registered agent has its address
    checked first. The agents in the config were chosen by the operator, and have a pool without that check.
    """

    def __init__(self, config: Callable[[], Config], own_port: int) -> None:
        self._config = config
        self._resolver = CheckedResolver(config, own_port)
        self._checked_pool = Connections(self._resolver, CONNECT_SECONDS)
        self._trusted_pool = Connections(None, CONNECT_SECONDS)

    async def close(self) -> None:
        await self._checked_pool.close()
        await self._trusted_pool.close()

    async def check_url(self, url: str) -> None:
        """Raise BadCall unless an agent may register at this URL."""
        await self._resolver.check(url)

    async def read_card(self, url: str, *, configured: bool, card_url: str = "") -> Profile:
        """Raises BadCall."""
        tried = [card_url] if card_url else card_urls(url)
        try:
            async with asyncio.timeout(CARD_SECONDS):
                for candidate in tried:
                    response = await self._send("GET", url, candidate, configured, CIMultiDict(), b"")
                    body = await response.read(CARD_BYTES_MAX)
                    if response.status == 200:
                        return read_card(body, candidate)
        except ReplyTooLarge:
            raise BadCall(f"The agent's card is larger than {CARD_BYTES_MAX:,} bytes.", 413) from None
        except NETWORK_ERRORS:
            raise BadCall(f"The agent's card could not be fetched: {url} does not answer.", 422) from None
        raise BadCall(f"No card was found at {' or '.join(tried)}. Redirects are not followed.", 422)

    async def is_reachable(self, listing: Listing) -> bool:
        """Whether the agent's endpoint gives any HTTP response at all."""
        url = listing.profile.endpoint
        with suppress(*NETWORK_ERRORS):
            async with asyncio.timeout(CARD_SECONDS):
                response = await self._send("GET", listing.url, url, listing.is_configured, CIMultiDict(), b"")
                response.close()
                return True
        return False

    async def call(
        self, agent: Agent, version: a2a.Version, method: str, params: Json, headers: CIMultiDict[str]
    ) -> AsyncGenerator[Json]:
        """The agent's JSON-RPC replies, translated to the caller's `version`. Raises one of NETWORK_ERRORS."""
        rejections = []
        for profile in _profiles_to_try(agent.listing.profile, method):
            listing = replace(agent.listing, profile=profile)
            sent_method = a2a.SEND if method == a2a.STREAM and not profile.streams else method
            async with aclosing(self._call(listing, version, sent_method, params, headers)) as replies:
                first = await anext(replies, None) or _no_reply(listing)
                if _did_not_run(first, sent_method):
                    rejections.append(first)
                    continue
                if not profile.card_url:  # The next call starts with the guess that worked.
                    learned = replace(agent.listing.profile, version=profile.version, streams=profile.streams)
                    agent.listing = replace(agent.listing, profile=learned)
                yield first
                async for reply in replies:
                    yield reply
                return
        yield rejections[0]

    async def _call(
        self, listing: Listing, version: a2a.Version, method: str, params: Json, forwarded: CIMultiDict[str]
    ) -> AsyncGenerator[Json]:
        profile = listing.profile
        translates = profile.version != version
        if translates:
            params = a2a.translate_params(profile.version, method, params)
        body = _body(profile, method, params)
        headers = _headers(profile, forwarded)
        response = await self._send("POST", listing.url, profile.endpoint, listing.is_configured, headers, body)
        try:
            async for reply in _replies(response):
                result = reply.get("result")
                error = reply.get("error")
                if isinstance(result, dict):
                    yield {"result": a2a.translate_result(version, method, result) if translates else result}
                elif isinstance(error, dict):
                    yield {"error": error}
                else:
                    raise NotA2a(response.status)
        finally:
            response.close()

    async def _send(
        self, method: str, agent_url: str, url: str, configured: bool, headers: CIMultiDict[str], body: bytes
    ) -> Response:
        target = URL(url)
        if configured:
            headers.update(next((each.headers for each in self._config().agents if each.url == agent_url), {}))
            return await self._trusted_pool.send(method, str(target), headers, body, SILENCE_SECONDS)
        try:
            await self._resolver.check_plain_address(target)
        except OSError as error:
            raise aiohttp.ConnectionTimeoutError(error.strerror) from error
        return await self._checked_pool.send(method, str(target), headers, body, SILENCE_SECONDS)


def _profiles_to_try(profile: Profile, method: str) -> list[Profile]:
    """An agent that registered without a card has not said which version it speaks, or whether it streams."""
    if profile.card_url or method == a2a.LIST:  # Only 1.0 has that method.
        return [profile]
    in_other_version = replace(profile, version="0.3" if profile.version == "1.0" else "1.0")
    profiles = [profile, in_other_version]
    if method == a2a.STREAM and profile.streams:
        profiles += [replace(profile, streams=False), replace(in_other_version, streams=False)]
    return profiles


def declines_to_stream(reply: Json) -> bool:
    """Whether an agent has begun no work. Its work may also fail as UNSUPPORTED, so there the words decide."""
    error = as_object(reply.get("error"))
    if error.get("code") == a2a.UNSUPPORTED:
        return "streaming" in str(error.get("message")).lower()
    return error.get("code") == jsonrpc.NO_SUCH_METHOD


def _did_not_run(reply: Json, method: str) -> bool:
    """Whether the agent rejected the request without starting work, so that it is safe to send it in another form."""
    is_other_version = as_object(reply.get("error")).get("code") in (jsonrpc.NO_SUCH_METHOD, a2a.WRONG_VERSION)
    return is_other_version or (method == a2a.STREAM and declines_to_stream(reply))


def _body(profile: Profile, method: str, params: Json) -> bytes:
    params = {name: value for name, value in params.items() if name != "tenant"}
    if profile.tenant:
        params["tenant"] = profile.tenant
    return encode(jsonrpc.request(method if profile.version == "1.0" else a2a.OLD_METHODS[method], params))


def _headers(profile: Profile, forwarded: CIMultiDict[str]) -> CIMultiDict[str]:
    headers = forwarded.copy()
    headers.update({"content-type": "application/json", "accept": "application/json, text/event-stream"})
    headers["a2a-version"] = profile.version
    # The versions of A2A spell the extensions header differently, so the agent is sent both spellings.
    extensions = next((forwarded[name] for name in a2a.EXTENSION_HEADERS if forwarded.get(name)), None)
    if extensions:
        headers.update(dict.fromkeys(a2a.EXTENSION_HEADERS, extensions))
    return headers


async def _replies(response: Response) -> AsyncGenerator[Json]:
    if not response.is_events:
        yield _decode_reply(await response.read(REPLY_BYTES_MAX))
        return
    framer = Framer()
    async for chunk in response.content.iter_any():
        block = framer.feed(chunk)
        if len(block) > EVENT_BYTES_MAX:
            raise ReplyTooLarge(EVENT_BYTES_MAX)
        for event in events(block):
            data = data_of(event) if b"data:" in event else b""
            if data:
                yield _decode_reply(data)


def _decode_reply(data: bytes) -> Json:
    try:
        return decode(_reply_decoder, data)
    except BadCall:
        return {}


def _no_reply(listing: Listing) -> Json:
    message = f"Swarmgate: {listing.name} answered with nothing, which is not A2A."
    return {"error": {"code": a2a.BAD_AGENT_REPLY, "message": message}}
