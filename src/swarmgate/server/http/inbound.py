"""A request as it comes in: who is calling, its body, and the parts of it that may be forwarded."""

from collections.abc import Awaitable
from typing import TypeVar

import msgspec
from aiohttp import web
from msgspec import Struct
from multidict import CIMultiDict

from swarmgate.config import schema
from swarmgate.core.priority import Priority
from swarmgate.core.record import Caller
from swarmgate.dialects import bodies
from swarmgate.runtime.keys.rights import Rights
from swarmgate.server.http.body import BodyReader
from swarmgate.server.http.caller_headers import PREFIX, limit_wait, read_our_header, read_sdk_headers
from swarmgate.server.http.clients import UNKNOWN_CLIENT, Clients, KnownClient
from swarmgate.server.http.trust import (
    ANYONE,
    CREDENTIAL_HEADERS,
    AccessControl,
    bare_key,
    may_use_name,
    require_name,
    sdk_key,
)
from swarmgate.transport.response import UNPACKED_ENCODINGS

T = TypeVar("T")

API_BODY_BYTES_MAX = 262_144
HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
    | {"proxy-authenticate", "proxy-authorization", "proxy-connection"}
)
# Bodies reach us decompressed, and a compressed stream could not be relayed event by event.
_ENCODING_HEADERS = {"content-length", "content-encoding", "accept-encoding", "expect"}
_NOT_FORWARDED = HOP_BY_HOP | _ENCODING_HEADERS | {"host", "origin", "cookie"}
_UNCOMPRESSED = {"accept-encoding": "identity"}


class Inbound(Struct):
    """One request, with what routing and the key check have found out about it."""

    request: web.BaseRequest
    access: AccessControl
    body_reader: BodyReader
    clients: Clients
    path: str = ""  # What follows the first segment, such as a provider's name. It has no leading slash.
    raw_path: str = ""  # The same, before it was decoded.
    url_priority: Priority | None = None
    key: Rights = ANYONE
    errors_like: str = "openai"  # Our own errors take the shape of this API's, so that the caller's SDK reads them.
    client: schema.Client = UNKNOWN_CLIENT.needs

    def split_headers(self) -> tuple[Caller, CIMultiDict[str]]:
        """The caller as its headers describe it, and the headers that may be forwarded. Raises BadCall."""
        caller = Caller(self.key.name, priority=self.url_priority, priority_source="url")
        self.key.apply_to(caller)
        headers = self.request.headers
        forwarded: CIMultiDict[str] = CIMultiDict(_UNCOMPRESSED)
        for name, value in headers.items():
            lowered = name.lower()
            if lowered.startswith(PREFIX):
                read_our_header(caller, lowered, value)
            elif lowered not in _NOT_FORWARDED:
                forwarded.add(name, value)
        encoding = headers.get("content-encoding")
        if encoding and encoding.lower() not in UNPACKED_ENCODINGS:  # This body is still as its caller packed it.
            forwarded["content-encoding"] = encoding
        read_sdk_headers(caller, headers)
        if (client := self.clients.recognise(headers)) is not UNKNOWN_CLIENT:
            self._describe_as(client, caller)
        require_name(self.key, caller.agent)
        keyring = self.access.keyring
        if not keyring.is_empty:
            # A caller may put a gateway key where its SDK expects the provider's. That key must not leave us.
            for name in filter(forwarded.__contains__, CREDENTIAL_HEADERS):
                if any(map(keyring.is_gateway_key, map(bare_key, forwarded.getall(name)))):
                    del forwarded[name]
        return caller, forwarded

    def _describe_as(self, client: KnownClient, caller: Caller) -> None:
        """Our own headers win."""
        self.client = client.needs
        caller.has_nominal_cap = bool(client.needs.nominal_cap)
        if client.name and not caller.agent and may_use_name(self.key, client.name):
            caller.agent = client.name
            caller.agent_is_inferred = True
        self.clients.give_task(caller, client, self.request.headers)
        if not client.needs.can_be_held:
            limit_wait(caller, self.request.headers, client.needs.hangs_up_seconds)

    def provider_key(self) -> str:
        """The caller's own key for a provider, if its SDK sent one. A gateway key in that place is none."""
        key = sdk_key(self.request)
        return "" if self.access.keyring.is_gateway_key(key) else key

    def query(self, *, without_key: bool = False) -> str:
        """The raw query with its `?`. Its `key` is removed if that is a gateway key, or with `without_key`."""
        request = self.request
        query = request.raw_path.partition("?")[2]
        if "key=" in query and (without_key or self.access.keyring.is_gateway_key(request.query.get("key", ""))):
            query = "&".join(pair for pair in query.split("&") if not pair.startswith("key="))
        return f"?{query}" if query else ""

    def body(self) -> Awaitable[bytes]:
        return self.body_reader.read(self.request)

    async def json(self, shape: type[T]) -> T:
        """The body of a request to our own API. An empty body counts as `{}`."""
        body = await self.body_reader.read(self.request, API_BODY_BYTES_MAX)
        return bodies.decode(msgspec.json.Decoder(shape), body or b"{}")
