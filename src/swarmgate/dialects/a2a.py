"""A2A's JSON-RPC binding in protocol versions 1.0 and 0.3, and the translation from each to the other.

The two differ in names and envelopes, not in meaning. Between peers of one version nothing is rewritten.
In the names here, "old" means 0.3 and "new" means 1.0.
"""

import uuid
from typing import Literal

from msgspec import Struct

from swarmgate.dialects.bodies import Json, as_object, encode, objects_in

Version = Literal["1.0", "0.3"]

SEND = "SendMessage"
STREAM = "SendStreamingMessage"
GET = "GetTask"
CANCEL = "CancelTask"
SUBSCRIBE = "SubscribeToTask"
LIST = "ListTasks"  # The JSON-RPC binding of 0.3 has no such method.
OLD_METHODS = {
    SEND: "message/send",
    STREAM: "message/stream",
    GET: "tasks/get",
    CANCEL: "tasks/cancel",
    SUBSCRIBE: "tasks/resubscribe",
}
# For a method's name in either version: its name in 1.0, and the version that the caller speaks.
METHODS: dict[str, tuple[str, Version]] = {name: (name, "1.0") for name in (*OLD_METHODS, LIST)} | {
    old: (new, "0.3") for new, old in OLD_METHODS.items()
}

# The gateway spells a task's state as 0.3 does, whichever version the agent speaks.
ACTIVE_STATES = ("submitted", "working")
FAILED_STATES = ("failed", "rejected", "canceled")
FINISHED_STATES = ("completed", *FAILED_STATES)
STATES = (*ACTIVE_STATES, "input-required", "auth-required", *FINISHED_STATES)
EXTENSION_HEADERS = ("a2a-extensions", "x-a2a-extensions")  # in 1.0, and in 0.3

# A2A's own JSON-RPC error codes.
TASK_NOT_FOUND = -32001
NOT_CANCELABLE = -32002
NO_PUSH = -32003
UNSUPPORTED = -32004
WRONG_CONTENT_TYPE = -32005
BAD_AGENT_REPLY = -32006
NO_EXTENDED_CARD = -32007
EXTENSION_REQUIRED = -32008
WRONG_VERSION = -32009

# Text, data and any file. The first two are named for clients that compare types without reading wildcards.
_MODES = ("text/plain", "application/json", "*/*")

# Names in 1.0, each with its name in 0.3: of the kinds of result, and of the members of a part that is a file.
_OLD_KINDS = {
    "task": "task",
    "message": "message",
    "statusUpdate": "status-update",
    "artifactUpdate": "artifact-update",
}
_OLD_FILE_MEMBERS = {"raw": "bytes", "url": "uri", "mediaType": "mimeType", "filename": "name"}
# In 0.3 a part's data must be an object. The SDK wraps any other value in one, and sets this flag in the metadata.
_WRAPPED_FLAG = "data_part_compat"


class TaskProgress(Struct):
    """What one result says about its task. A plain message has no state."""

    task_id: str
    context_id: str
    state: str | None


def card(name: str, description: str, version: str, url: str, skills: list[Json], spoken: tuple[Version, ...]) -> Json:
    """An agent card that offers the protocol versions in `spoken`."""
    for_old_clients = {"url": url, "preferredTransport": "JSONRPC", "protocolVersion": "0.3.0"}
    return {
        "name": name,
        "description": description,
        "version": version,
        "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": each} for each in spoken],
        **(for_old_clients if "0.3" in spoken else {}),
        "capabilities": {"streaming": True, "pushNotifications": False},
        "defaultInputModes": list(_MODES),
        "defaultOutputModes": list(_MODES),
        "skills": skills,
    }


def new_message(text: str, role: str = "ROLE_USER") -> Json:
    return {"messageId": uuid.uuid4().hex, "role": role, "parts": [{"text": text}]}


def text_of(message: object) -> str:
    """The text parts of a message, one to a line."""
    texts = (part.get("text") for part in objects_in(as_object(message).get("parts")))
    return "\n".join(text for text in texts if isinstance(text, str))


def answer_of(result: Json) -> str:
    """A message, or a task's artifacts, as text. A task that has not completed also says why."""
    kind, payload = kind_and_payload(result)
    if kind == "message":
        return _parts_as_text(payload)
    answers = [_parts_as_text(artifact) for artifact in objects_in(payload.get("artifacts"))]
    status = as_object(payload.get("status"))
    if not any(answers) or old_state(status.get("state")) != "completed":
        answers.append(_parts_as_text(as_object(status.get("message"))))
    return "\n".join(filter(None, answers))


def _parts_as_text(message_or_artifact: Json) -> str:
    """Text parts may be the chunks of one stream, so nothing is put between them."""
    parts = objects_in(message_or_artifact.get("parts"))
    text = "".join(map(_part_as_text, parts))
    return text if all("text" in part for part in parts) else text.strip("\n")


def _part_as_text(part: Json) -> str:
    """A part that is not text gets a line of its own."""
    text = part.get("text")
    if isinstance(text, str):
        return text
    if "data" in part:
        return f"\n{encode(part['data']).decode()}\n"
    link = part.get("url") or part.get("filename") or "[a file]"
    return f"\n{link}\n"


def kind_and_payload(result: Json) -> tuple[str, Json]:
    """The kind of a result, by its name in 1.0, and the task, message or update that it holds.

    Version 0.3 names the kind in the member `kind`. Version 1.0 wraps the object in a member of that name.
    """
    for kind, old_kind in _OLD_KINDS.items():
        if result.get("kind") == old_kind:
            return kind, result
        if isinstance(result.get(kind), dict) and len(result) == 1:
            return kind, result[kind]
    # Some 0.3 servers leave out `kind`, so it has to be told from the other members.
    if "parts" in result:
        return "message", result
    if "taskId" in result:
        kind = "artifactUpdate" if "artifact" in result else "statusUpdate"
        return kind, result
    return "task", result


def progress_of(result: Json) -> TaskProgress:
    """What a result in either version says about its task."""
    kind, payload = kind_and_payload(result)
    state = as_object(payload.get("status")).get("state")
    task_id = payload.get("id" if kind == "task" else "taskId")
    return TaskProgress(
        task_id=str(task_id or ""),
        context_id=str(payload.get("contextId") or ""),
        state=old_state(state) if state else None,
    )


def translate_params(version: Version, method: str, params: Json) -> Json:
    """Translate a request's parameters into `version` from the other version."""
    if method not in (SEND, STREAM):
        shared = ("id", "metadata") if method == CANCEL else ("id", "historyLength")
        return {name: params[name] for name in shared if name in params}
    asked = as_object(params.get("configuration"))
    configuration: Json = {name: asked[name] for name in ("acceptedOutputModes", "historyLength") if name in asked}
    if version == "0.3":
        configuration["blocking"] = not asked.get("returnImmediately")
    elif asked.get("blocking") is False:
        configuration["returnImmediately"] = True
    translated = {
        "message": _Translator(version).message(as_object(params.get("message"))),
        "configuration": configuration,
    }
    if params.get("metadata"):
        translated["metadata"] = params["metadata"]
    return translated


def translate_result(version: Version, method: str, result: Json) -> Json:
    """Translate a result into `version` from the other version."""
    kind, payload = kind_and_payload(result)
    translated = _Translator(version).payload(kind, payload)
    # Get and cancel can return only a task, so 1.0 does not wrap their results.
    return {kind: translated} if version == "1.0" and method not in (GET, CANCEL) else translated


def old_state(state: object) -> str:
    """A task's state in either version, as 0.3 spells it."""
    return str(state).removeprefix("TASK_STATE_").lower().replace("_", "-").replace("unspecified", "unknown")


def new_state(state: str) -> str:
    """A state that is spelled as in 0.3, as 1.0 spells it."""
    return "TASK_STATE_" + state.replace("unknown", "unspecified").replace("-", "_").upper()


class _Translator:
    """Translates A2A's objects into one version. It returns copies, and passes on members that it does not know."""

    def __init__(self, version: Version) -> None:
        self._to_old = version == "0.3"

    def payload(self, kind: str, payload: Json) -> Json:
        if kind == "message":
            return self.message(payload)
        translated = self._copy_with_kind(_OLD_KINDS[kind], payload)
        if self._to_old:
            translated.setdefault("contextId", "")
        if "status" in payload:
            translated["status"] = self._status(as_object(payload["status"]))
        if "artifact" in payload:
            translated["artifact"] = self._with_translated_parts(as_object(payload["artifact"]))
        if "artifacts" in translated:
            translated["artifacts"] = [self._with_translated_parts(each) for each in objects_in(payload["artifacts"])]
        if "history" in translated:
            translated["history"] = [self.message(each) for each in objects_in(payload["history"])]
        if self._to_old and kind == "statusUpdate":
            translated["final"] = as_object(translated.get("status")).get("state") not in ACTIVE_STATES
        return translated

    def message(self, message: Json) -> Json:
        role = "user" if "user" in str(message.get("role")).lower() else "agent"
        translated = self._with_translated_parts(self._copy_with_kind("message", message))
        translated["role"] = role if self._to_old else f"ROLE_{role.upper()}"
        return translated

    def _copy_with_kind(self, old_kind: str, original: Json) -> Json:
        """A copy without null members. Only 0.3 has `kind` and `final`, so the original's own are dropped."""
        copy = {name: value for name, value in original.items() if name not in ("kind", "final") and value is not None}
        if self._to_old:
            copy["kind"] = old_kind
        return copy

    def _status(self, status: Json) -> Json:
        state = old_state(status.get("state", "unknown"))
        translated = status | {"state": state if self._to_old else new_state(state)}
        if isinstance(status.get("message"), dict):
            translated["message"] = self.message(status["message"])
        return translated

    def _with_translated_parts(self, message_or_artifact: Json) -> Json:
        translate = _old_part if self._to_old else _new_part
        return message_or_artifact | {
            "parts": [translate(part) for part in objects_in(message_or_artifact.get("parts"))]
        }


def _old_part(part: Json) -> Json:
    metadata = as_object(part.get("metadata"))
    if "text" in part:
        translated: Json = {"kind": "text", "text": part["text"]}
    elif isinstance(part.get("data"), dict):
        translated = {"kind": "data", "data": part["data"]}
    elif "data" in part:
        translated = {"kind": "data", "data": {"value": part["data"]}}
        metadata = metadata | {_WRAPPED_FLAG: True}
    else:
        file = {old: part[new] for new, old in _OLD_FILE_MEMBERS.items() if new in part}
        translated = {"kind": "file", "file": file}
    if metadata:
        translated["metadata"] = metadata
    return translated


def _new_part(part: Json) -> Json:
    translated = {name: part[name] for name in ("text", "data") if part.get(name) is not None}
    metadata = dict(as_object(part.get("metadata")))
    if metadata.pop(_WRAPPED_FLAG, False):
        translated["data"] = as_object(part.get("data")).get("value")
    file = as_object(part.get("file"))
    translated |= {new: file[old] for new, old in _OLD_FILE_MEMBERS.items() if file.get(old) is not None}
    if metadata:
        translated["metadata"] = metadata
    return translated
