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
from swarmgate.dialects import wire
from swarmgate.dialects.ratelimits import number
from swarmgate.server.trust import ANYONE, CREDENTIAL_HEADERS, Guard, bare_key, require_name

T = TypeVar("T")

PREFIX = "x-swarmgate-"
NAME_LENGTH_MAX = 200
TASK_LENGTH_MAX = 1_000
API_BODY_BYTES_MAX = 262_144
UPLOAD_SECONDS_MAX = 120.0
HOP_BY_HOP = frozenset(
    {
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)
# Bodies reach us decompressed, and a compressed stream could not be relayed event by event.
_NOT_PASSED_ON = HOP_BY_HOP | {
    "host",
    "content-length",
    "content-encoding",
    "accept-encoding",
    "expect",
    "origin",
    "cookie",
}
_UNCOMPRESSED = {"accept-encoding": "identity"}
_TIMEOUT_HEADERS = ("x-stainless-read-timeout", "x-stainless-timeout", "x-server-timeout")
_SHARE_OF_TIMEOUT = 0.9
_FLAGS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


@dataclass(slots=True)
class Uploads:
    """The bytes of all the bodies that are still arriving."""

    size_bytes: int = 0


@dataclass(slots=True)
class Inbound:
    request: web.BaseRequest
    node: Node
    guard: Guard
    uploads: Uploads
    path: str = ""  # after the route's prefix, decoded, with no leading slash
    raw_path: str = ""
    url_priority: Priority | None = None
    key: schema.Key = ANYONE
    errors_like: str = "openai"

    def split_headers(self) -> tuple[Caller, CIMultiDict[str]]:
        """Ours, read; and the rest, to be passed on."""
        ours: dict[str, str] = {}
        passed: CIMultiDict[str] = CIMultiDict(_UNCOMPRESSED)
        for name, value in self.request.headers.items():
            lowered = name.lower()
            if lowered.startswith(PREFIX):
                ours[lowered[len(PREFIX) :]] = value.strip()
            elif lowered not in _NOT_PASSED_ON:
                passed.add(name, value)
        if self.guard.has_keys:
            for name in CREDENTIAL_HEADERS:
                if any(self.guard.find(bare_key(value)) for value in passed.getall(name, ())):
                    del passed[name]
        return self._caller(ours), passed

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
            raise BadCall(
                "The body does not match its Content-Length, Transfer-Encoding or Content-Encoding."
            ) from None

    async def json(self, shape: type[T]) -> T:
        """The body of a call to our own API."""
        return wire.decode(msgspec.json.Decoder(shape), await self.body(API_BODY_BYTES_MAX) or b"{}")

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

    def _caller(self, ours: dict[str, str]) -> Caller:
        headers = self.request.headers
        caller = Caller(
            self.key.name,
            priority=self.url_priority,
            priority_source="url",
            max_priority=BY_LABEL[self.key.max_priority],
        )
        for name, value in ours.items():
            try:
                _read_header(caller, name, value)
            except ValueError as cause:
                raise BadCall(f"{PREFIX}{name}: {cause}.") from None
        require_name(self.key, caller.agent)
        for name in _TIMEOUT_HEADERS:
            if name in headers and (seconds := number(headers[name])):
                seconds *= _SHARE_OF_TIMEOUT
                caller.max_wait_seconds = (
                    seconds if caller.max_wait_seconds is None else min(seconds, caller.max_wait_seconds)
                )
        if (retries := headers.get("x-stainless-retry-count", "0")) != "0":
            caller.earlier_attempts = int(number(retries) or 0)
        return caller


def _read_header(caller: Caller, name: str, value: str) -> None:
    match name:
        case "priority":
            caller.priority, caller.priority_source = Priority.parse(value), "header"
        case "agent":
            caller.agent = checked_name(value)
        case "conversation":
            caller.conversation = checked_name(value)
        case "task":
            caller.task = checked_task(value)
        case "max-wait":
            caller.max_wait_seconds = _seconds(value)
        case "deadline":
            caller.deadline_seconds = _seconds(value)
        case "speculative":
            caller.speculative = _flag(value)
        case "pin":
            caller.pin = _flag(value)


def checked_name(value: str, length_max: int = NAME_LENGTH_MAX) -> str:
    if len(value) > length_max or not value.isprintable():
        raise ValueError(f"a name is at most {length_max:,} printable characters")
    return value


def checked_task(value: str) -> str:
    if value and not all(value.split("/")):
        raise ValueError("write a task as name, or parent/child, with no empty part")
    return checked_name(value, TASK_LENGTH_MAX)


def _seconds(value: str) -> float:
    if (seconds := number(value)) is None:
        raise ValueError(f"expected a number of seconds, not {value[:40]!r}")
    return seconds


def _flag(value: str) -> bool:
    if (flag := _FLAGS.get(value.lower())) is None:
        raise ValueError(f"expected true or false, not {value[:40]!r}")
    return flag


def _too_large(size_bytes_max: float) -> Refusal:
    return Refusal(Reason.TOO_LARGE, f"The body is larger than the limit of {size_bytes_max / 1e6:g} MB. Send less.")
