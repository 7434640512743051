"""The way to an agent: where its URL may point, its card, and JSON-RPC in its own version of A2A."""

import asyncio
import ipaddress
import socket
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from urllib.parse import urlsplit

import aiohttp
from aiohttp.abc import ResolveResult
from aiohttp.resolver import ThreadedResolver
from msgspec.structs import replace
from multidict import CIMultiDict
from yarl import URL

from swarmgate.config import Config
from swarmgate.core.refusal import BadCall
from swarmgate.dialects import a2a
from swarmgate.dialects.streams import Framer, data_of, events
from swarmgate.dialects.wire import Json, encode, loose, obj
from swarmgate.mesh.listings import CARD_BYTES_MAX, Listing, Profile, card_urls, read_card
from swarmgate.mesh.registry import Agent
from swarmgate.server.connections import NETWORK_ERRORS, Connections, ReplyTooLarge, Response

CONNECT_SECONDS = 3.0
CARD_SECONDS = 5.0
SILENCE_SECONDS = 3600.0
REPLY_BYTES_MAX = 32_000_000
UNREACHED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
_DID_NOT_RUN = (a2a.NO_SUCH_METHOD, a2a.WRONG_VERSION, a2a.UNSUPPORTED)


class _CheckedResolver(ThreadedResolver):
    """Checks addresses as each connection is made, so a name cannot pass once and then point elsewhere."""

    def __init__(self, config: Callable[[], Config], own_port: int) -> None:
        super().__init__()
        self._config, self._own_port = config, own_port

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        found, config = await super().resolve(host, port, family), self._config()
        store = urlsplit(config.store or "")
        at_store = (
            {each["host"] for each in await super().resolve(store.hostname, port, family)}
            if store.hostname and port == (store.port or 6379)
            else set()
        )
        for each in found:
            address = _address(each["host"])
            is_ours = port == self._own_port and _is_local(address)
            is_store = each["host"] in at_store or (
                address.is_loopback and any(_address(h).is_loopback for h in at_store)
            )
            if is_ours or is_store:
                raise PermissionError(0, f"{host}:{port} is the gateway itself, or its store")
            if not any(address in ipaddress.ip_network(network, strict=False) for network in config.mesh.allow):
                raise PermissionError(0, f"{address} is outside mesh.allow")
        return found


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    address = ipaddress.ip_address(text)
    return getattr(address, "ipv4_mapped", None) or address


def _is_local(address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> bool:
    with socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6) as probe, suppress(OSError):
        probe.bind((str(address), 0))
        return True
    return False


class AgentLinks:
    def __init__(self, config: Callable[[], Config], own_port: int) -> None:
        self._config = config
        self._resolver = _CheckedResolver(config, own_port)
        self._registered = Connections(self._resolver, CONNECT_SECONDS)
        self._configured = Connections(None, CONNECT_SECONDS)  # the operator's own word needs no check

    async def close(self) -> None:
        await self._registered.close()
        await self._configured.close()

    async def check(self, url: str) -> None:
        """Raises BadCall."""
        try:
            parsed, public = URL(url), URL(self._config().public_url or "")
            if parsed.scheme not in ("http", "https") or not parsed.raw_host or parsed.user or not url.isprintable():
                raise ValueError
            if (parsed.host, parsed.port) == (public.host, public.port) and parsed.path.startswith(public.path):
                raise PermissionError(0, "it is the gateway itself")
            await self._resolver.resolve(parsed.raw_host, parsed.port or 0)
        except ValueError:
            raise BadCall("An agent's url begins with http:// or https://, and holds no password.") from None
        except OSError as error:
            raise BadCall(
                f"That url is refused: {error.strerror}.", 403 if isinstance(error, PermissionError) else 400
            ) from None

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
        with suppress(*NETWORK_ERRORS):
            async with asyncio.timeout(CARD_SECONDS):
                (
                    await self._send(
                        "GET", listing.url, listing.profile.endpoint, listing.owner is None, CIMultiDict(), b""
                    )
                ).close()
                return True
        return False

    async def call(
        self, agent: Agent, version: a2a.Version, method: str, params: Json, headers: CIMultiDict[str]
    ) -> AsyncGenerator[Json]:
        """JSON-RPC replies in the caller's `version`. Raises one of NETWORK_ERRORS; those in UNREACHED sent nothing."""
        profile, guesses = agent.listing.profile, _other_guesses(agent.listing.profile, method)
        while True:
            listing = replace(agent.listing, profile=profile)
            sent_method = a2a.SEND if method == a2a.STREAM and not profile.streams else method
            async with aclosing(self._call(listing, version, sent_method, params, headers)) as replies:
                first = await anext(replies, None) or _bad_reply(agent, "nothing")
                ran = obj(first.get("error")).get("code") not in _DID_NOT_RUN
                if not ran and guesses:
                    profile = guesses.pop(0)
                    continue
                if ran and not profile.card_url:
                    learned = replace(agent.listing.profile, version=profile.version, streams=profile.streams)
                    agent.listing = replace(agent.listing, profile=learned)
                yield first
                async for reply in replies:
                    yield reply
                return

    async def _call(
        self, listing: Listing, version: a2a.Version, method: str, params: Json, passed: CIMultiDict[str]
    ) -> AsyncGenerator[Json]:
        profile, headers = listing.profile, passed.copy()
        translates = profile.version != version
        params = (
            a2a.params_for(profile.version, method, params)
            if translates
            else {k: v for k, v in params.items() if k != "tenant"}
        )
        name = method if profile.version == "1.0" else a2a.OLD_METHODS[method]
        body = encode(
            {
                "jsonrpc": "2.0",
                "id": 1,
                "method": name,
                "params": params | ({"tenant": profile.tenant} if profile.tenant else {}),
            }
        )
        headers.update(
            {
                "content-type": "application/json",
                "accept": "application/json, text/event-stream",
                "a2a-version": profile.version,
            }
        )
        response = await self._send("POST", listing.url, profile.endpoint, listing.owner is None, headers, body)
        try:
            async for data in _payloads(response):
                reply = obj(loose(data))
                if isinstance(result := reply.get("result"), dict):
                    yield {"result": a2a.result_for(version, method, result) if translates else result}
                else:
                    yield (
                        {"error": reply["error"]}
                        if isinstance(reply.get("error"), dict)
                        else _bad_reply(listing, f"HTTP {response.status}")
                    )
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
            ipaddress.ip_address(target.host or "")
        except ValueError:
            pass
        else:  # the pool asks no resolver about a plain address
            try:
                await self._resolver.resolve(target.host or "", target.port or 0)
            except OSError as error:
                raise aiohttp.ConnectionTimeoutError(error.strerror) from error
        return await self._registered.send(method, str(target), headers, body, SILENCE_SECONDS)


def _other_guesses(profile: Profile, method: str) -> list[Profile]:
    """An agent that registered without a card has not said which version it speaks, or whether it streams."""
    if profile.card_url:
        return []
    other = replace(profile, version="0.3" if profile.version == "1.0" else "1.0")
    return [other, *(replace(each, streams=False) for each in (profile, other) if method == a2a.STREAM)]


async def _payloads(response: Response) -> AsyncGenerator[bytes]:
    if not response.headers.get("content-type", "").startswith("text/event-stream"):
        yield await response.read(REPLY_BYTES_MAX)
        return
    framer = Framer()
    async for chunk in response.content.iter_any():
        for event in events(framer.feed(chunk)):
            if b"data:" in event:
                yield data_of(event)


def _bad_reply(agent: Agent | Listing, what: str) -> Json:
    return {
        "error": {
            "code": a2a.BAD_AGENT_REPLY,
            "message": f"Swarmgate: {agent.name} answered with {what}, which is not A2A.",
        }
    }
