"""JSON-RPC 2.0, which carries both A2A and MCP."""

from swarmgate.dialects.bodies import Json

PARSE_ERROR, NO_SUCH_METHOD, INVALID_PARAMS = -32700, -32601, -32602


class RpcError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


def envelope(request_id: object, members: Json) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, **members}


def request(method: str, params: Json) -> Json:
    """Each of ours has an HTTP exchange to itself, so one id serves for all."""
    return envelope(1, {"method": method, "params": params})


def error(request_id: object, code: int, message: str, data: Json | None = None) -> Json:
    return envelope(request_id, {"error": {"code": code, "message": message, **({"data": data} if data else {})}})
