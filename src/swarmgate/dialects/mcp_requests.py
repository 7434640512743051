"""The checks that an MCP server makes of a message before it acts on it.

A client that names the modern version in its header is held to all of that version's rules. Any other, such as a
person with curl, may leave out what the server can do without. No client may contradict itself, because a proxy
in front of us may have trusted a header.
"""

import base64
import re
from dataclasses import dataclass

from multidict import MultiMapping

from swarmgate.dialects import jsonrpc, mcp
from swarmgate.dialects.bodies import Json, as_object

HEADER_MISMATCH = -32020
UNSUPPORTED_VERSION = -32022
BATCH_SIZE_MAX = 50
_CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
# We do not offer the last, but some clients name the version that they asked for, whatever the handshake gave.
_HANDSHAKE_VERSIONS = (*mcp.LEGACY_VERSIONS, "2024-11-05")
_WRAPPED = re.compile(r"=\?base64\?(.*)\?=")


class Rejection(Exception):
    """A message that breaks the protocol, with the JSON-RPC error and the HTTP status that it gets."""

    def __init__(self, code: int, message: str, data: Json | None = None, status: int = 400) -> None:
        super().__init__(message)
        self.code = code
        self.data = data
        self.status = status

    def reply_to(self, message: object) -> Json:
        request_id = as_object(message).get("id")
        return jsonrpc.error(request_id if _is_id(request_id) else None, self.code, f"Swarmgate: {self}", self.data)


@dataclass(frozen=True)
class McpRequest:
    """A request that has passed the checks, or a notification, which has no id."""

    id: mcp.RequestId
    method: str
    params: Json
    version: str

    @property
    def is_modern(self) -> bool:
        return self.version == mcp.MODERN_VERSION

    @property
    def progress_token(self) -> str | int | None:
        token = as_object(self.params.get("_meta")).get("progressToken")
        return token if isinstance(token, str | int) else None

    @property
    def cancels(self) -> mcp.RequestId:
        """The id of the request that it cancels, or None if it is no cancellation."""
        request_id = self.params.get("requestId")
        return request_id if self.method == mcp.CANCELLED and _is_id(request_id) else None


def check_batch(messages: list[object], headers: MultiMapping[str]) -> None:
    """Raises Rejection."""
    if (_header(headers, mcp.VERSION_HEADER) or mcp.ASSUMED_VERSION) != mcp.ASSUMED_VERSION:
        cause = f"Only version {mcp.ASSUMED_VERSION} of MCP has batches. Send one message at a time."
        raise Rejection(jsonrpc.INVALID_REQUEST, cause)
    if not 0 < len(messages) <= BATCH_SIZE_MAX:
        raise Rejection(jsonrpc.INVALID_REQUEST, f"A batch has from 1 to {BATCH_SIZE_MAX} messages.")


def read(message: object, headers: MultiMapping[str]) -> McpRequest | None:
    """None for a client's reply, which needs nothing from us. Raises Rejection."""
    if not isinstance(message, dict):
        raise Rejection(jsonrpc.INVALID_REQUEST, "A message is a JSON object.")
    header = _header(headers, mcp.VERSION_HEADER) or None
    is_reply = "method" not in message and ("result" in message or "error" in message)
    if is_reply and header != mcp.MODERN_VERSION:
        return None
    method, params = _method_and_params(message)
    meta = as_object(params.get("_meta"))
    if method == "initialize" and mcp.VERSION_KEY not in meta:
        header = None  # The handshake is still to settle the version.
    request = McpRequest(message.get("id"), method, params, _version(header, meta))
    if request.id is None:
        return request
    is_strict = header == mcp.MODERN_VERSION
    if is_strict:
        _require_modern_members(message, meta)
    _check_mirror(headers, "Mcp-Method", method, is_required=is_strict)
    if method == "tools/call" and isinstance(params.get("name"), str):
        _check_mirror(headers, "Mcp-Name", params["name"], is_required=is_strict)
    return request


def _is_id(value: object) -> bool:
    return isinstance(value, str | int | float) and not isinstance(value, bool)


def _method_and_params(message: Json) -> tuple[str, Json]:
    method = message.get("method")
    params = message.get("params")
    if message.get("jsonrpc", "2.0") != "2.0":
        raise Rejection(jsonrpc.INVALID_REQUEST, '`jsonrpc` must be "2.0".')
    if not isinstance(method, str):
        raise Rejection(jsonrpc.INVALID_REQUEST, "A request needs a `method`, which is a string.")
    if ("id" in message or method in mcp.WORK_METHODS) and not _is_id(message.get("id")):
        raise Rejection(jsonrpc.INVALID_REQUEST, "A request needs an `id`, which is a string or a number.")
    # Some encoders write an empty object as an empty array.
    if not isinstance(params, dict) and params not in (None, []):
        raise Rejection(jsonrpc.INVALID_REQUEST, "`params` must be an object.")
    return method, as_object(params)


def _version(header: str | None, meta: Json) -> str:
    version = meta.get(mcp.VERSION_KEY, header or mcp.ASSUMED_VERSION)
    if not isinstance(version, str):
        raise Rejection(jsonrpc.INVALID_PARAMS, f"In `params._meta`, {mcp.VERSION_KEY} must be a string.")
    if header and header != version:
        raise Rejection(HEADER_MISMATCH, "The MCP-Protocol-Version header and `params._meta` name different versions.")
    if version not in (mcp.MODERN_VERSION, *_HANDSHAKE_VERSIONS):
        offer = f"Use {mcp.MODERN_VERSION}, or begin with `initialize` for {', '.join(mcp.LEGACY_VERSIONS)}."
        details = {"supported": [mcp.MODERN_VERSION], "requested": version[:100]}
        raise Rejection(UNSUPPORTED_VERSION, f"This version of MCP is not supported. {offer}", details)
    return version


def _require_modern_members(message: Json, meta: Json) -> None:
    if "jsonrpc" not in message:
        raise Rejection(jsonrpc.INVALID_REQUEST, '`jsonrpc` must be "2.0".')
    if mcp.VERSION_KEY not in meta or not isinstance(meta.get(_CAPABILITIES_KEY), dict):
        needed = f"{mcp.VERSION_KEY}, and {_CAPABILITIES_KEY} as an object"
        raise Rejection(jsonrpc.INVALID_PARAMS, f"In version {mcp.MODERN_VERSION}, `params._meta` needs {needed}.")


def _check_mirror(headers: MultiMapping[str], name: str, in_body: str, *, is_required: bool) -> None:
    """These headers repeat the body, so that proxies need not parse it."""
    value = _header(headers, name)
    if value is None:
        if is_required:
            raise Rejection(HEADER_MISMATCH, f"Version {mcp.MODERN_VERSION} requires the {name} header.")
        return
    if name == "Mcp-Name" and (wrapped := _WRAPPED.fullmatch(value)):
        matches = wrapped[1] == base64.b64encode(in_body.encode()).decode()
    else:
        matches = value == in_body
    if not matches:
        raise Rejection(HEADER_MISMATCH, f"The {name} header does not match the body, which says {in_body[:100]!r}.")


def _header(headers: MultiMapping[str], name: str) -> str | None:
    # Bytes that are not UTF-8 become question marks, since an error may quote the value.
    values = {value.encode(errors="replace").decode().strip() for value in headers.getall(name, ())}
    if len(values) > 1:
        raise Rejection(HEADER_MISMATCH, f"The {name} header is sent more than once, with different values.")
    return values.pop() if values else None
