"""Our own errors, in the shape that each API's SDK reads."""

import math

from swarmgate.dialects.bodies import Json, as_object

_ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}
_OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_GEMINI_STATUSES = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
_BEDROCK_TYPES = {
    401: "AccessDeniedException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}


def error_body(api: str, status: int, message: str, code: str | None, retry_after_seconds: float | None) -> Json:
    """The body of an error reply. `api` is a format's `errors_like`, and each shape takes what it has room for."""
    if api == "anthropic":
        return _anthropic_error(status, message, code)
    if api == "gemini":
        return _gemini_error(status, message, retry_after_seconds)
    if api == "bedrock":
        kind = "InternalServerException" if status >= 500 else "ValidationException"
        return {"__type": _BEDROCK_TYPES.get(status, kind), "message": message}
    if api == "ollama":
        return {"error": message}
    return _openai_error(status, message, code)


def message_in(error: Json) -> str:
    """Of an error in any of these shapes. Empty if it has none."""
    message = as_object(error.get("error")).get("message") or error.get("error") or error.get("message")
    return message if isinstance(message, str) else ""


def _anthropic_error(status: int, message: str, code: str | None) -> Json:
    kind = "api_error" if status >= 500 else _ANTHROPIC_TYPES.get(status, "invalid_request_error")
    error: Json = {"type": kind, "message": message}
    if code:
        error["details"] = {"error_code": code}
    return {"type": "error", "error": error}


def _gemini_error(status: int, message: str, retry_after_seconds: float | None) -> Json:
    name = "UNAVAILABLE" if status >= 500 else _GEMINI_STATUSES.get(status, "INVALID_ARGUMENT")
    error: Json = {"code": status, "message": message, "status": name}
    if retry_after_seconds is not None:
        delay = f"{math.ceil(retry_after_seconds)}s"
        error["details"] = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}]
    return {"error": error}


def _openai_error(status: int, message: str, code: str | None) -> Json:
    kind = "server_error" if status >= 500 else _OPENAI_TYPES.get(status, "invalid_request_error")
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}
