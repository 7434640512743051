"""A2A's errors, in the shape that the caller's version reads.

In 1.0 an error's `data` is a list of typed details, of which a `google.rpc.ErrorInfo` names the error. Clients of
0.3 expect an object there, or nothing.
"""

from swarmgate.dialects import a2a, jsonrpc
from swarmgate.dialects.bodies import Json, as_object, encode, objects_in

_ERROR_INFO = "type.googleapis.com/google.rpc.ErrorInfo"
_DOMAIN = "a2a-protocol.org"
_A2A_REASONS = {
    a2a.TASK_NOT_FOUND: "TASK_NOT_FOUND",
    a2a.NOT_CANCELABLE: "TASK_NOT_CANCELABLE",
    a2a.NO_PUSH: "PUSH_NOTIFICATION_NOT_SUPPORTED",
    a2a.UNSUPPORTED: "UNSUPPORTED_OPERATION",
    a2a.WRONG_CONTENT_TYPE: "CONTENT_TYPE_NOT_SUPPORTED",
    a2a.BAD_AGENT_REPLY: "INVALID_AGENT_RESPONSE",
    a2a.NO_EXTENDED_CARD: "EXTENDED_AGENT_CARD_NOT_CONFIGURED",
    a2a.EXTENSION_REQUIRED: "EXTENSION_SUPPORT_REQUIRED",
    a2a.WRONG_VERSION: "VERSION_NOT_SUPPORTED",
}
_REASONS = _A2A_REASONS | {
    jsonrpc.PARSE_ERROR: "JSON_PARSE",
    jsonrpc.INVALID_REQUEST: "INVALID_REQUEST",
    jsonrpc.NO_SUCH_METHOD: "METHOD_NOT_FOUND",
    jsonrpc.INVALID_PARAMS: "INVALID_PARAMS",
    jsonrpc.INTERNAL_ERROR: "INTERNAL_ERROR",
}


def error_reply(request_id: object, code: int, message: str, version: a2a.Version = "1.0") -> Json:
    """The whole JSON-RPC reply for an error of our own."""
    return jsonrpc.envelope(request_id, {"error": error_in(version, {"code": code, "message": message})})


def error_in(version: a2a.Version, error: Json) -> Json:
    """The `error` member of a reply in either version, as a caller of `version` reads it.

    An error with a code of the agent's own making means what the agent and its caller agreed, so it is not changed.
    """
    code = error.get("code")
    if not isinstance(code, int) or code not in _REASONS:
        return error
    data = error.get("data")
    info = next((detail for detail in objects_in(data) if detail.get("@type") == _ERROR_INFO), None)
    if version == "0.3":
        return error if info is None else error | {"data": _as_one_object(info, objects_in(data))}
    # Only A2A's own errors must have an ErrorInfo, so the others keep the data that the agent gave them.
    if info is not None or (data and code not in _A2A_REASONS):
        return error
    info = {"@type": _ERROR_INFO, "reason": _REASONS[code], "domain": _DOMAIN}
    if isinstance(data, list) and all("@type" in as_object(detail) for detail in data):
        return error | {"data": [info, *data]}
    if data is not None:
        info["metadata"] = _as_metadata(data)
    return error | {"data": [info]}


def _as_one_object(info: Json, details: list[Json]) -> Json:
    others = [detail for detail in details if detail is not info]
    return as_object(info.get("metadata")) | ({"details": others} if others else {})


def _as_metadata(data: object) -> dict[str, str]:
    """An ErrorInfo's metadata maps strings to strings."""
    members = data if isinstance(data, dict) else {"detail": data}
    return {name: value if isinstance(value, str) else encode(value).decode() for name, value in members.items()}
