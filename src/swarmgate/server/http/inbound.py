"""A request as it comes in: its body, what it says about itself, and the headers that may go on."""

import asyncio
from dataclasses import dataclass
from typing import TypeVar

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict

from swarmgate.assembly import Node
from swarmgate.config import schema
from swarmgate.core.priority import BY_LABEL, Priority
from swarmgate.core.record import Caller
from swarmgate.core.refusal import BadCall, Reason, Refusal
from swarmgate.dialects import bodies
from swarmgate.server.http.caller_headers import PREFIX, read_our_header, read_sdk_headers
from swarmgate.server.http.trust import ANYONE, CREDENTIAL_HEADERS, AccessControl, bare_key, require_name

T = TypeVar("T")

API_BODY_BYTES_MAX = 262_144
UPLOAD_SECONDS_MAX = 120.0
HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
    | {"proxy-authenticate", "proxy-authorization", "proxy-connection"}
)
# Bodies reach us decompressed, and a compressed stream could not be relayed event by event.
_OF_THE_BODY = {"content-length", "content-encoding", "accept-encoding", "expect"}
_NOT_PASSED_ON = HOP_BY_HOP | _OF_THE_BODY | {"host", "origin", "cookie"}
_UNCOMPRESSED = {"accept-encoding": "identity"}


@dataclass(slots=True)
class Uploads:
    """The bytes of all the bodies that are still arriving."""

    size_bytes: int = 0


@dataclass(slots=True)
class Inbound:
    request: web.BaseRequest
    node: Node
    guard: AccessControl
    uploads: Uploads
    path: str = ""  # after the route's prefix, decoded, with no leading slash
    raw_path: str = ""
    url_priority: Priority | None = None
    key: schema.Key = ANYONE
    errors_like: str = "openai"

    def split_headers(self) -> tuple[Caller, CIMultiDict[str]]:
        """Ours, read; and the rest, to be passed on."""
        caller = Caller(self.key.name, priority=self.url_priority, priority_source="url")
        caller.max_priority = BY_LABEL[self.key.max_priority]
        passed: CIMultiDict[str] = CIMultiDict(_UNCOMPRESSED)
        for name, value in self.request.headers.items():
            if (lowered := name.lower()).startswith(PREFIX):
                read_our_header(caller, lowered, value)
            elif lowered not in _NOT_PASSED_ON:
                passed.add(name, value)
        read_sdk_headers(caller, self.request.headers)
        if self.guard.has_keys:
            require_name(self.key, caller.agent)
            for name in CREDENTIAL_HEADERS:
                if any(self.guard.find(bare_key(value)) for value in passed.getall(name, ())):
                    del passed[name]
        return caller, passed

    def query(self, *, without_key: bool = False) -> str:
        """The raw query with its `?`, less a key that must not go on."""
        query = self.request.raw_path.partition("?")[2]
        if "key=" in query and (without_key or self.guard.find(self.request.query.get("key", ""))):
            query = "&".join(pair for pair in query.split("&") if not pair.startswith("key="))
        return f"?{query}" if query else ""

    async def body(self, size_bytes_max: float | None = None) -> bytes:
        request, content = self.request, self.request.content
        size_bytes_max = size_bytes_max or self.node.config.max_body_megabytes * 1e6
        if (request.content_length or 0) > size_bytes_max:
            raise _too_large(size_bytes_max)
        try:
            if content.is_eof() and "content-encoding" not in request.headers:
                if len(body := content.read_nowait()) > size_bytes_max:
                    raise _too_large(size_bytes_max)
                return body
            if request.headers.get("expect", "").lower() == "100-continue":
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            async with asyncio.timeout(UPLOAD_SECONDS_MAX):
                return await self._upload(size_bytes_max)
        except TimeoutError:
            raise BadCall(f"The body did not arrive within {UPLOAD_SECONDS_MAX:.0f} s.", 408) from None
        except (web.RequestPayloadError, HttpProcessingError):
            cause = "The body does not match its Content-Length, Transfer-Encoding or Content-Encoding."
            raise BadCall(cause) from None

    async def json(self, shape: type[T]) -> T:
        """The body of a call to our own API."""
        return bodies.decode(msgspec.json.Decoder(shape), await self.body(API_BODY_BYTES_MAX) or b"{}")

    async def _upload(self, size_bytes_max: float) -> bytes:
        chunks, size_bytes, uploads = [], 0, self.uploads
        room_bytes = max(size_bytes_max, self.node.config.queue.max_megabytes * 1e6)
        try:
            while chunk := await self.request.content.readany():
                chunks.append(chunk)
                size_bytes += len(chunk)
                uploads.size_bytes += len(chunk)
                if size_bytes > size_bytes_max:
                    raise _too_large(size_bytes_max)
                if uploads.size_bytes > room_bytes:
                    raise Refusal(Reason.QUEUE_FULL, "Too many large bodies are arriving at once. Retry in 1 s.", 1)
        finally:
            uploads.size_bytes -= size_bytes
        return b"".join(chunks)


def _too_large(size_bytes_max: float) -> Refusal:
    return Refusal(Reason.TOO_LARGE, f"The body is larger than the limit of {size_bytes_max / 1e6:g} MB. Send less.")
