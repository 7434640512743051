"""A2A's JSON-RPC binding in protocol 1.0 and 0.3, and the way from each to the other.

Between peers of one version nothing is rewritten. The two differ in names and envelopes, not in meaning.
"""

import uuid
from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from swarmgate.dialects.bodies import Json, encode, obj, objects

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
FAILED_STATES = ("failed", "rejected", "canceled")
EXTENSION_HEADERS = ("a2a-extensions", "x-a2a-extensions")  # in 1.0, and in 0.3
TASK_NOT_FOUND, NO_PUSH, UNSUPPORTED, BAD_AGENT_REPLY, WRONG_VERSION = -32001, -32003, -32004, -32006, -32009
_KINDS = {"task": "task", "message": "message", "statusUpdate": "status-update", "artifactUpdate": "artifact-update"}


class Progress(Struct):
    """What one result says about its task. A plain message has no state."""

    task_id: str
    context_id: str
    state: str | None


def card(name: str, description: str, version: str, url: str, skills: list[Json], spoken: tuple[Version, ...]) -> Json:
    for_old_clients = {"url": url, "preferredTransport": "JSONRPC", "protocolVersion": "0.3.0"}
    return {
        "name": name,
        "description": description,
        "version": version,
        "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": each} for each in spoken],
        **(for_old_clients if "0.3" in spoken else {}),
        "capabilities": {"streaming": True, "pushNotifications": False},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": skills,
    }


def new_message(text: str, role: str = "ROLE_USER") -> Json:
    return {"messageId": uuid.uuid4().hex, "role": role, "parts": [{"text": text}]}


def text_of(message: object) -> str:
    return "\n".join(text for part in objects(obj(message).get("parts")) if isinstance(text := part.get("text"), str))


def answer_of(result: Json) -> str:
    """A message, or a task's artifacts, as text. A task that has not completed also says why."""
    kind, inner = unwrapped(result)
    if kind == "message":
        return _as_text(inner)
    answers, status = [_as_text(artifact) for artifact in objects(inner.get("artifacts"))], obj(inner.get("status"))
    if not any(answers) or _old_state(status.get("state")) != "completed":
        answers.append(_as_text(obj(status.get("message"))))
    return "\n".join(filter(None, answers))


def _as_text(holder: Json) -> str:
    """Text parts may be the chunks of one stream, so nothing is put between them."""

    def shown(part: Json) -> str:
        if isinstance(text := part.get("text"), str):
            return text
        link = part.get("url") or part.get("filename") or "[a file]"
        said = encode(part["data"]).decode() if "data" in part else link
        return f"\n{said}\n"

    text = "".join(map(shown, parts := objects(holder.get("parts"))))
    return text if all("text" in part for part in parts) else text.strip("\n")


def unwrapped(result: Json) -> tuple[str, Json]:
    """The kind of a result in either version, by its 1.0 name, and the object itself."""
    for kind, old_kind in _KINDS.items():
        if result.get("kind") == old_kind:
            return kind, result
        if isinstance(result.get(kind), dict) and len(result) == 1:
            return kind, result[kind]
    if "parts" in result:  # from here on, a 0.3 server that leaves out `kind`
        return "message", result
    if "taskId" in result:
        return "artifactUpdate" if "artifact" in result else "statusUpdate", result
    return "task", result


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
        out = self._with_parts(self._tagged("message", message))
        return out | {"role": role if self._old else f"ROLE_{role.upper()}"}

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
        translate = _old_part if self._old else _new_part
        return holder | {"parts": [translate(part) for part in objects(holder.get("parts"))]}


_FILE_MEMBERS = {"raw": "bytes", "url": "uri", "mediaType": "mimeType", "filename": "name"}
_WRAPPED = "data_part_compat"  # in 0.3 data is always an object, and the SDK marks one that only wraps a value


def _old_part(part: Json) -> Json:
    metadata = obj(part.get("metadata"))
    if "text" in part:
        old: Json = {"kind": "text", "text": part["text"]}
    elif isinstance(part.get("data"), dict):
        old = {"kind": "data", "data": part["data"]}
    elif "data" in part:
        old, metadata = {"kind": "data", "data": {"value": part["data"]}}, metadata | {_WRAPPED: True}
    else:
        old = {"kind": "file", "file": {was: part[now] for now, was in _FILE_MEMBERS.items() if now in part}}
    return old | ({"metadata": metadata} if metadata else {})


def _new_part(part: Json) -> Json:
    file, metadata = obj(part.get("file")), dict(obj(part.get("metadata")))
    new = {name: part[name] for name in ("text", "data") if part.get(name) is not None}
    if metadata.pop(_WRAPPED, False):
        new["data"] = obj(part.get("data")).get("value")
    new |= {now: file[was] for now, was in _FILE_MEMBERS.items() if file.get(was) is not None}
    return new | ({"metadata": metadata} if metadata else {})
