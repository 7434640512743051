"""A2A's JSON-RPC binding in protocol 1.0 and 0.3, and the way from each to the other.

Between peers of one version nothing is rewritten. The two differ in names and envelopes, not in meaning.
"""

import uuid
from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from swarmgate.dialects.wire import Json, obj, objects

Version = Literal["1.0", "0.3"]
SEND, STREAM, GET, CANCEL, SUBSCRIBE = "SendMessage", "SendStreamingMessage", "GetTask", "CancelTask", "SubscribeToTask"
OLD_METHODS = {
    SEND: "message/send",
    STREAM: "message/stream",
    GET: "tasks/get",
    CANCEL: "tasks/cancel",
    SUBSCRIBE: "tasks/resubscribe",
}
METHODS: dict[str, tuple[str, Version]] = {name: (name, "1.0") for name in OLD_METHODS} | {
    old: (new, "0.3") for new, old in OLD_METHODS.items()
}
ACTIVE_STATES = ("submitted", "working")

PARSE_ERROR, INVALID_REQUEST, NO_SUCH_METHOD, INVALID_PARAMS = -32700, -32600, -32601, -32602
TASK_NOT_FOUND, NO_PUSH, UNSUPPORTED, BAD_AGENT_REPLY, WRONG_VERSION = -32001, -32003, -32004, -32006, -32009
_KINDS = {"task": "task", "message": "message", "statusUpdate": "status-update", "artifactUpdate": "artifact-update"}


class RpcError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class Progress(Struct):
    """What one result says about its task. A plain message has no state."""

    task_id: str
    context_id: str
    state: str | None


def error(request_id: object, code: int, message: str, data: object = None) -> Json:
    return {
        "jsonrpc": "2.0",
        "id": request_id,
        "error": {"code": code, "message": message, **({"data": data} if data else {})},
    }


def new_message(text: str, role: str = "ROLE_USER") -> Json:
    return {"messageId": uuid.uuid4().hex, "role": role, "parts": [{"text": text}]}


def text_of(holder: object) -> str:
    """Of a message or an artifact."""
    return "\n".join(text for part in objects(obj(holder).get("parts")) if isinstance(text := part.get("text"), str))


def answer_of(result: Json) -> str:
    """The text of a message, or of a task's artifacts, or else of its status."""
    kind, inner = unwrapped(result)
    artifacts = "\n".join(filter(None, map(text_of, objects(inner.get("artifacts")))))
    return text_of(inner) if kind == "message" else artifacts or text_of(obj(inner.get("status")).get("message"))


def unwrapped(result: Json) -> tuple[str, Json]:
    """The kind of a result in either version, by its 1.0 name, and the object itself."""
    for kind, old_kind in _KINDS.items():
        if result.get("kind") == old_kind:
            return kind, result
        if isinstance(result.get(kind), dict) and len(result) == 1:
            return kind, result[kind]
    return "message" if "parts" in result else "task", result


def progress_of(result: Json) -> Progress:
    kind, inner = unwrapped(result)
    state = obj(inner.get("status")).get("state")
    task_id = inner.get("id" if kind == "task" else "taskId")
    return Progress(str(task_id or ""), str(inner.get("contextId") or ""), _old_state(state) if state else None)


def params_for(version: Version, method: str, params: Json) -> Json:
    """From the other version's."""
    if method not in (SEND, STREAM):
        return {name: params[name] for name in ("id", "historyLength") if name in params}
    settings = obj(params.get("configuration"))
    kept: Json = {name: settings[name] for name in ("acceptedOutputModes", "historyLength") if name in settings}
    if version == "0.3":
        kept["blocking"] = not settings.get("returnImmediately")
    elif settings.get("blocking") is False:
        kept["returnImmediately"] = True
    metadata = {"metadata": params["metadata"]} if params.get("metadata") else {}
    return {"message": _Translator(version).message(obj(params.get("message"))), "configuration": kept, **metadata}


def result_for(version: Version, method: str, result: Json) -> Json:
    """From the other version's."""
    kind, inner = unwrapped(result)
    translated = _Translator(version).event(kind, inner)
    return {kind: translated} if version == "1.0" and method not in (GET, CANCEL) else translated


def _old_state(state: object) -> str:
    return str(state).removeprefix("TASK_STATE_").lower().replace("_", "-").replace("unspecified", "unknown")


class _Translator:
    def __init__(self, version: Version) -> None:
        self._old = version == "0.3"

    def event(self, kind: str, inner: Json) -> Json:
        if kind == "message":
            return self.message(inner)
        out = self._tagged(_KINDS[kind], inner)
        if self._old:
            out.setdefault("contextId", "")
        if "status" in inner:
            out["status"] = self._status(obj(inner["status"]))
        if "artifact" in inner:
            out["artifact"] = self._with_parts(obj(inner["artifact"]))
        self._each(out, "artifacts", self._with_parts)
        self._each(out, "history", self.message)
        if self._old and kind == "statusUpdate":
            out["final"] = obj(out.get("status")).get("state") not in ACTIVE_STATES
        return out

    def message(self, message: Json) -> Json:
        role = "user" if "user" in str(message.get("role")).lower() else "agent"
        return self._with_parts(self._tagged("message", message)) | {
            "role": role if self._old else f"ROLE_{role.upper()}"
        }

    def _tagged(self, kind: str, inner: Json) -> Json:
        out = {name: value for name, value in inner.items() if name not in ("kind", "final") and value is not None}
        return out | {"kind": kind} if self._old else out

    def _each(self, holder: Json, name: str, translate: Callable[[Json], Json]) -> None:
        if name in holder:
            holder[name] = [translate(item) for item in objects(holder[name])]

    def _status(self, status: Json) -> Json:
        state = _old_state(status.get("state", "unknown"))
        new_state = "TASK_STATE_" + state.replace("unknown", "unspecified").replace("-", "_").upper()
        out = status | {"state": state if self._old else new_state}
        return out | {"message": self.message(status["message"])} if isinstance(status.get("message"), dict) else out

    def _with_parts(self, holder: Json) -> Json:
        return holder | {
            "parts": [(_old_part if self._old else _new_part)(part) for part in objects(holder.get("parts"))]
        }


_FILE_MEMBERS = {"raw": "bytes", "url": "uri", "mediaType": "mimeType", "filename": "name"}


def _old_part(part: Json) -> Json:
    metadata = {"metadata": part["metadata"]} if part.get("metadata") else {}
    if "text" in part:
        return {"kind": "text", "text": part["text"], **metadata}
    if "data" in part:
        return {
            "kind": "data",
            "data": part["data"] if isinstance(part["data"], dict) else {"value": part["data"]},
            **metadata,
        }
    return {"kind": "file", "file": {old: part[new] for new, old in _FILE_MEMBERS.items() if new in part}, **metadata}


def _new_part(part: Json) -> Json:
    file = obj(part.get("file"))
    own = {name: part[name] for name in ("text", "data", "metadata") if part.get(name) is not None}
    return own | {new: file[old] for new, old in _FILE_MEMBERS.items() if file.get(old) is not None}
