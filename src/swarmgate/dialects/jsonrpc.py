"""JSON-RPC 2.0, which carries both A2A and MCP."""

from swarmgate.dialects.bodies import Json

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
NO_SUCH_METHOD = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603


class RpcError(Exception):
    """A failure that the peer should get as a JSON-RPC error with this code."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


def envelope(request_id: object, members: Json) -> Json:
    """A message with these members, and the two that every request and reply has."""
    return {"jsonrpc": "2.0", "id": request_id, **members}


def request(method: str, params: Json) -> Json:
    """A request from us. Each travels in an HTTP exchange of its own, so they can all have the same id."""
    return envelope(1, {"method": method, "params": params})


def error(request_id: object, code: int, message: str, data: Json | None = None) -> Json:
    """An error reply to the request with this id."""
    details: Json = {"code": code, "message": message}
    if data:
        details["data"] = data
    return envelope(request_id, {"error": details})


def invalid_params(cause: Exception) -> RpcError:
    """The error for parameters of the wrong shape. `cause` is msgspec's, which calls their root `$`."""
    return RpcError(INVALID_PARAMS, f"The params are wrong: {str(cause).replace('`$', '`params')[:300]}.")
