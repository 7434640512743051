"""Reads and checks a request to an A2A server: the mesh, or a worker.

People write requests by hand, so what can be left out without doubt may be: the members `jsonrpc` and `id`, the
version, the Content-Type, and a message's id and role. What is there and wrong is refused.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from swarmgate.core.refusal import BadCall
from swarmgate.dialects import a2a, a2a_params, jsonrpc
from swarmgate.dialects.a2a_files import bare_type
from swarmgate.dialects.bodies import Json, decode
from swarmgate.dialects.jsonrpc import RpcError

_VERSION_PARAMETER = "a2a-version"
_VERSION = re.compile(r"(\d+)(?:\.(\d+)(?:\.\d+)?)?")  # A patch number has no bearing on the protocol.
# HTTP clients send these when their user has named no type.
_UNSTATED_TYPES = ("", "application/octet-stream", "application/x-www-form-urlencoded")
_EXTENDED_CARD_ERRORS = {
    "GetExtendedAgentCard": a2a.UNSUPPORTED,
    "agent/getAuthenticatedExtendedCard": a2a.NO_EXTENDED_CARD,
}
_decoder = msgspec.json.Decoder()


@dataclass(frozen=True)
class A2aRequest:
    """A request that has passed the checks."""

    id: object
    version: a2a.Version
    method: str  # its name in 1.0
    params: Json  # in the caller's version, and in camelCase


class InvalidRequest(RpcError):
    """A request that has failed a check, with what its reply needs."""

    def __init__(self, cause: RpcError, request_id: object, version: a2a.Version) -> None:
        super().__init__(cause.code, str(cause))
        self.request_id = request_id
        self.version = version


def read_request(
    body: bytes, headers: Mapping[str, str], query: Mapping[str, str], spoken: tuple[a2a.Version, ...]
) -> A2aRequest:
    """Raises InvalidRequest. `headers` must ignore the case of names. `spoken` are the server's versions."""
    message: Json = {}
    try:
        message = _parse(body, headers.get("content-type", ""))
        _check_envelope(message)
        _check_version(_asked_version(headers, query), spoken)
        method, version = _method_of(message["method"], spoken)
        return A2aRequest(message.get("id"), version, method, a2a_params.checked(method, message.get("params")))
    except RpcError as error:
        request_id = message.get("id") if _is_id(message.get("id")) else None
        is_old = "0.3" in spoken and "/" in str(message.get("method"))
        raise InvalidRequest(error, request_id, "0.3" if is_old else "1.0") from None


def _parse(body: bytes, content_type: str) -> Json:
    """JSON is taken under any Content-Type, since some HTTP clients call every string `text/plain`."""
    try:
        message = decode(_decoder, body)
    except BadCall as error:
        media_type = bare_type(content_type)
        if error.status == 413 or media_type in _UNSTATED_TYPES or media_type.endswith(("/json", "+json")):
            raise RpcError(jsonrpc.PARSE_ERROR, str(error)) from None
        raise RpcError(a2a.WRONG_CONTENT_TYPE, f"Send application/json, not {media_type[:100]!r}. {error}") from None
    if not isinstance(message, dict):
        raise RpcError(jsonrpc.INVALID_REQUEST, "The body must be one JSON-RPC request. A2A has no batches.")
    return message


def _check_envelope(message: Json) -> None:
    if message.get("jsonrpc", "2.0") != "2.0":
        raise RpcError(jsonrpc.INVALID_REQUEST, 'The member jsonrpc must be "2.0".')
    if not _is_id(message.get("id")):
        raise RpcError(jsonrpc.INVALID_REQUEST, "A request's id must be a string, a number or null.")
    if not message.get("method") or not isinstance(message["method"], str):
        raise RpcError(jsonrpc.INVALID_REQUEST, "A request needs a method, as a string.")


def _is_id(value: object) -> bool:
    return value is None or type(value) in (str, int, float)


def _asked_version(headers: Mapping[str, str], query: Mapping[str, str]) -> str:
    in_query = next((value for name, value in query.items() if name.lower() == _VERSION_PARAMETER), "")
    return headers.get(_VERSION_PARAMETER, "").strip() or in_query.strip()


def _check_version(asked: str, spoken: tuple[a2a.Version, ...]) -> None:
    """Among the versions that are spoken, the method's name decides: no two of them have a name in common."""
    match = _VERSION.fullmatch(asked)
    if asked and not (match and f"{match[1]}.{match[2] or 0}" in spoken):
        raise RpcError(a2a.WRONG_VERSION, f"A2A-Version {asked[:50]!r} is not supported. Use {' or '.join(spoken)}.")


def _method_of(name: str, spoken: tuple[a2a.Version, ...]) -> tuple[str, a2a.Version]:
    if name in a2a.METHODS and a2a.METHODS[name][1] in spoken:
        return a2a.METHODS[name]
    if "pushnotification" in name.lower():
        raise a2a_params.no_push_error()
    if name in _EXTENDED_CARD_ERRORS:
        raise RpcError(_EXTENDED_CARD_ERRORS[name], "There is no extended card: the ordinary one says everything.")
    names = ", ".join(known for known, (_, version) in a2a.METHODS.items() if version == "1.0")
    raise RpcError(jsonrpc.NO_SUCH_METHOD, f"There is no method {name[:100]!r}. There are {names}.")
