"""The mesh's own ids of tasks and contexts, and the places in A2A's objects where ids stand.

Parts and metadata belong to the caller and the agent, so nothing in them is ever rewritten.
"""

import hashlib
import re
import secrets
import uuid
from collections.abc import Iterator, Mapping

from swarmgate.dialects import a2a
from swarmgate.dialects.bodies import Json, as_object, encode, objects_in

_TASK_ID = re.compile(r"sg-[0-9a-f]{24}")
_CONTEXT_ID = re.compile(r"sgc-([0-9a-f]{24})([0-9a-f]{8})")
_UNMISTAKABLE_LENGTH = 8  # A shorter id, such as `1`, may stand in a sentence for something else.
_ERROR_DEPTH_MAX = 6


def digest(*words: str) -> str:
    """Of any length of text, for the store's keys."""
    return hashlib.sha256(encode([word.encode(errors="replace") for word in words])).hexdigest()[:32]


def new_task_id() -> str:
    return f"sg-{secrets.token_hex(12)}"


def is_mesh_task_id(task_id: str) -> bool:
    return _TASK_ID.fullmatch(task_id) is not None


def new_context_id(key: str) -> str:
    """It ends with a mark of its key, so that another key's use of it is known for a mistake."""
    chance = secrets.token_hex(12)
    return f"sgc-{chance}{digest(key, chance)[:8]}"


def is_context_of_another_key(key: str, context_id: str) -> bool:
    found = _CONTEXT_ID.fullmatch(context_id)
    return found is not None and found[2] != digest(key, found[1])[:8]


def private_context_id(key: str, context_id: str) -> str:
    """What an agent is told for a context that it did not name itself. No two keys get the same.

    It is a UUID, since some agents accept nothing else. A gateway without keys has nobody to keep apart.
    """
    if not key and not _CONTEXT_ID.fullmatch(context_id):
        return context_id
    return str(uuid.UUID(digest(key, context_id), version=4))


def message_digests(history: object) -> list[str]:
    """Of the ids of the caller's messages in a task's history. They tell the task from another with its id."""
    sent = (message for message in objects_in(history) if "user" in str(message.get("role")).lower())
    return [digest(str(message["messageId"]))[:12] for message in sent if message.get("messageId")]


def task_ids_in(result: Json) -> Iterator[str]:
    """The tasks that the messages in a result belong or refer to."""
    kind, payload = a2a.kind_and_payload(result)
    history = objects_in(payload.get("history"))
    status_message = as_object(as_object(payload.get("status")).get("message"))
    for message in [payload] if kind == "message" else [*history, status_message]:
        references = message.get("referenceTaskIds")
        if message.get("taskId"):
            yield str(message["taskId"])
        if isinstance(references, list):
            yield from map(str, references)


def with_ids(result: Json, task_id: str, context_id: str, task_ids: Mapping[str, str]) -> Json:
    """A copy of an agent's result, in either version, as a result of this task and context.

    `task_ids` has the mesh's id for each of `task_ids_in(result)` that has one.
    """

    def rewritten(message: object) -> object:
        if not isinstance(message, dict):
            return message
        copy = dict(message)
        if message.get("contextId"):
            copy["contextId"] = context_id
        if message.get("taskId"):
            copy["taskId"] = task_ids.get(str(message["taskId"]), message["taskId"])
        if isinstance(message.get("referenceTaskIds"), list):
            copy["referenceTaskIds"] = [task_ids.get(str(each), each) for each in message["referenceTaskIds"]]
        return copy

    kind, payload = a2a.kind_and_payload(result)
    if kind == "message":
        copy = as_object(rewritten(payload))
    else:
        copy = payload | {"id" if kind == "task" else "taskId": task_id, "contextId": context_id}
        status = as_object(payload.get("status"))
        if "message" in status:
            copy["status"] = status | {"message": rewritten(status["message"])}
        if isinstance(payload.get("history"), list):
            copy["history"] = [rewritten(message) for message in payload["history"]]
    return copy if payload is result else {kind: copy}


def error_with_id(error: Json, noun: str, agents_id: str, mesh_id: str) -> Json:
    """A copy of an agent's error that names the mesh's id. `noun` is `task` or `context`."""
    if not agents_id or agents_id == mesh_id:
        return error
    lead = "" if len(agents_id) >= _UNMISTAKABLE_LENGTH else rf"(?i:{noun}[ _]?(?:id)?)\W{{1,3}}"
    in_text = re.compile(rf"({lead})(?<![\w-]){re.escape(agents_id)}(?![\w-])")

    def rewritten(value: object, name: str, depth: int) -> object:
        if isinstance(value, str):
            if value == agents_id and noun in name.lower():
                return mesh_id
            return in_text.sub(lambda found: found[1] + mesh_id, value)
        if depth and isinstance(value, dict):
            return {member: rewritten(each, member, depth - 1) for member, each in value.items()}
        if depth and isinstance(value, list):
            return [rewritten(each, name, depth - 1) for each in value]
        return value

    return as_object(rewritten(error, "", _ERROR_DEPTH_MAX))
