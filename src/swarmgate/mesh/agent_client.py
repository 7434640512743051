"""The way to an agent: its card, and JSON-RPC in its own version of A2A."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress

import aiohttp
import msgspec
from msgspec.structs import replace
from multidict import CIMultiDict
from yarl import URL

from swarmgate.config import Config
from swarmgate.core.refusal import BadCall
from swarmgate.dialects import a2a, jsonrpc
from swarmgate.dialects.bodies import Json, decode, encode, obj
from swarmgate.dialects.streams import EVENT_BYTES_MAX, Framer, data_of, events
from swarmgate.mesh.listings import CARD_BYTES_MAX, Listing, Profile, card_urls, read_card
from swarmgate.mesh.registry import Agent
from swarmgate.transport.addresses import CheckedResolver
from swarmgate.transport.connections import NETWORK_ERRORS, Connections, ReplyTooLarge, Response

CONNECT_SECONDS = 3.0
CARD_SECONDS = 5.0
SILENCE_SECONDS = 3600.0
REPLY_BYTES_MAX = 32_000_000
UNREACHED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
_reply = msgspec.json.Decoder(Json)


class AgentClient:
    def __init__(self, config: Callable[[], Config], own_port: int) -> None:
        self._config = config
        self.resolver = CheckedResolver(config, own_port)
        self._registered = Connections(self.resolver, CONNECT_SECONDS)
        self._configured = Connections(None, CONNECT_SECONDS)  # the operator's own word needs no check

    async def close(self) -> None:
        await self._registered.close()
        await self._configured.close()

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

    async def answers(self, listing: Listing) -> bool:
        url, configured = listing.profile.endpoint, listing.owner is None
        with suppress(*NETWORK_ERRORS):
            async with asyncio.timeout(CARD_SECONDS):
                (await self._send("GET", listing.url, url, configured, CIMultiDict(), b"")).close()
                return True
        return False

    async def call(
        self, agent: Agent, version: a2a.Version, method: str, params: Json, headers: CIMultiDict[str]
    ) -> AsyncGenerator[Json]:
        """JSON-RPC replies in the caller's `version`. Raises one of NETWORK_ERRORS; those in UNREACHED sent nothing."""
        refusals = []
        for profile in _guesses(agent.listing.profile, method):
            listing = replace(agent.listing, profile=profile)
            sent_method = a2a.SEND if method == a2a.STREAM and not profile.streams else method
            async with aclosing(self._call(listing, version, sent_method, params, headers)) as replies:
                first = await anext(replies, None) or _bad_reply(listing, "nothing")
                if _did_not_run(first, sent_method):
                    refusals.append(first)
                    continue
                if not profile.card_url:
                    learned = replace(agent.listing.profile, version=profile.version, streams=profile.streams)
                    agent.listing = replace(agent.listing, profile=learned)
                yield first
                async for reply in replies:
                    yield reply
                return
        yield refusals[0]

    async def _call(
        self, listing: Listing, version: a2a.Version, method: str, params: Json, passed: CIMultiDict[str]
    ) -> AsyncGenerator[Json]:
        profile, translates = listing.profile, listing.profile.version != version
        params = a2a.params_for(profile.version, method, params) if translates else params
        body, headers = _body(profile, method, params), _headers(profile, passed)
        response = await self._send("POST", listing.url, profile.endpoint, listing.owner is None, headers, body)
        try:
            async for reply in _replies(response):
                if isinstance(result := reply.get("result"), dict):
                    yield {"result": a2a.result_for(version, method, result) if translates else result}
                elif isinstance(error := reply.get("error"), dict):
                    yield {"error": error}
                else:
                    yield _bad_reply(listing, f"HTTP {response.status}")
        finally:
            response.close()

    async def _send(
        self, method: str, agent_url: str, url: str, configured: bool, headers: CIMultiDict[str], body: bytes
    ) -> Response:
        target = URL(url)
        if configured:
            headers.update(next((each.headers for each in self._config().agents if each.url == agent_url), {}))
            return await self._configured.send(method, str(target), headers, body, SILENCE_SECONDS)
        try:
            await self.resolver.check_plain_address(target)
        except OSError as error:
            raise aiohttp.ConnectionTimeoutError(error.strerror) from error
        return await self._registered.send(method, str(target), headers, body, SILENCE_SECONDS)


def _guesses(profile: Profile, method: str) -> list[Profile]:
    """An agent that registered without a card has not said which version it speaks, or whether it streams."""
    if profile.card_url:
        return [profile]
    versions = [profile, replace(profile, version="0.3" if profile.version == "1.0" else "1.0")]
    return versions + [replace(each, streams=False) for each in versions if method == a2a.STREAM and each.streams]


def _did_not_run(reply: Json, method: str) -> bool:
    """An agent's own work may also end in UNSUPPORTED, so that counts only where it declines to stream."""
    error = obj(reply.get("error"))
    if error.get("code") == a2a.UNSUPPORTED:
        return method == a2a.STREAM and "streaming" in str(error.get("message")).lower()
    return error.get("code") in (jsonrpc.NO_SUCH_METHOD, a2a.WRONG_VERSION)


def _body(profile: Profile, method: str, params: Json) -> bytes:
    params = {name: value for name, value in params.items() if name != "tenant"}
    if profile.tenant:
        params["tenant"] = profile.tenant
    return encode(jsonrpc.request(method if profile.version == "1.0" else a2a.OLD_METHODS[method], params))


def _headers(profile: Profile, passed: CIMultiDict[str]) -> CIMultiDict[str]:
    headers = passed.copy()
    headers.update({"content-type": "application/json", "accept": "application/json, text/event-stream"})
    headers["a2a-version"] = profile.version
    if extensions := next(filter(None, map(passed.get, a2a.EXTENSION_HEADERS)), None):
        headers.update(dict.fromkeys(a2a.EXTENSION_HEADERS, extensions))
    return headers


async def _replies(response: Response) -> AsyncGenerator[Json]:
    if not response.is_events:
        yield _read(await response.read(REPLY_BYTES_MAX))
        return
    framer = Framer()
    async for chunk in response.content.iter_any():
        if len(block := framer.feed(chunk)) > EVENT_BYTES_MAX:
            raise ReplyTooLarge(EVENT_BYTES_MAX)
        for event in events(block):
            if b"data:" in event and (data := data_of(event)):
                yield _read(data)


def _read(data: bytes) -> Json:
    try:
        return decode(_reply, data)
    except BadCall:
        return {}


def _bad_reply(listing: Listing, what: str) -> Json:
    message = f"Swarmgate: {listing.name} answered with {what}, which is not A2A."
    return {"error": {"code": a2a.BAD_AGENT_REPLY, "message": message}}
