"""Checks the parameters of A2A's methods, in either version. Members that it does not know are left as they are."""

from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from swarmgate.dialects import a2a, jsonrpc
from swarmgate.dialects.a2a_tasks import ListQuery
from swarmgate.dialects.bodies import Json
from swarmgate.dialects.jsonrpc import RpcError

T = TypeVar("T")

# Protobuf's JSON also reads these names in snake_case, and Go's in any case. They are rewritten before anything reads
# them, or else a `task_id` would slip past the check of whose task it is, and be read by the agent.
_NAMES = (
    "acceptedOutputModes",
    "configuration",
    "contextId",
    "historyLength",
    "id",
    "includeArtifacts",
    "message",
    "messageId",
    "pageSize",
    "pageToken",
    "pushNotificationConfig",
    "referenceTaskIds",
    "returnImmediately",
    "statusTimestampAfter",
    "taskId",
    "taskPushNotificationConfig",
)
_NAMES_BY_LETTERS = {name.casefold(): name for name in _NAMES}
_Count = Annotated[int, Meta(ge=0, lt=2**31)]


class _Part(Struct, gc=False):
    text: str | None = None


class _Message(Struct, rename="camel"):
    parts: list[_Part]
    task_id: str | int | None = None
    context_id: str | int | None = None
    reference_task_ids: list[str] | None = None


class _Configuration(Struct, rename="camel"):
    accepted_output_modes: list[str] | None = None
    history_length: _Count | None = None
    return_immediately: bool | None = None
    blocking: bool | None = None


class _Send(Struct):
    message: _Message
    configuration: _Configuration | None = None


class _AboutTask(Struct, rename="camel"):
    id: Annotated[str, Meta(min_length=1)] | int
    history_length: _Count | None = None


def no_push_error() -> RpcError:
    return RpcError(a2a.NO_PUSH, "There are no push notifications: subscribe to the task, or poll it.")


def checked(method: str, params: object) -> Json:
    """The parameters in camelCase, with numbers and flags that came as strings made plain. Raises RpcError."""
    members = _in_camel_case({} if params is None else params)
    if method == a2a.LIST:
        ListQuery.of(members)
    elif method in (a2a.SEND, a2a.STREAM):
        _check_send(members)
    else:
        about = _convert(members, _AboutTask)
        _write_plainly(members, historyLength=about.history_length)
    return dict(members)


def _check_send(params: Any) -> None:
    for name in ("message", "configuration"):
        if isinstance(params, dict) and name in params:
            params[name] = _in_camel_case(params[name])
    asked = _convert(params, _Send).configuration
    for part in params["message"]["parts"]:  # There may be very many, and only this member has two spellings.
        if "media_type" in part:
            part.setdefault("mediaType", part.pop("media_type"))
    if asked is None:
        return
    configuration = params["configuration"]
    if configuration.get("pushNotificationConfig") or configuration.get("taskPushNotificationConfig"):
        raise no_push_error()
    _write_plainly(
        configuration,
        historyLength=asked.history_length,
        returnImmediately=asked.return_immediately,
        blocking=asked.blocking,
    )


def _convert(params: object, shape: type[T]) -> T:
    try:
        return msgspec.convert(params, shape, strict=False)
    except msgspec.ValidationError as error:
        raise jsonrpc.invalid_params(error) from None


def _write_plainly(members: Json, **values: object) -> None:
    members.update((name, value) for name, value in values.items() if value is not None)


def _in_camel_case(value: object) -> Any:
    """Anything but an object is returned as it is, for the check of its shape to refuse."""
    if not isinstance(value, dict):
        return value
    members: Json = {}
    for spelling, member in value.items():
        name: str = _NAMES_BY_LETTERS.get(spelling.replace("_", "").casefold()) or spelling
        if name in members and members[name] != member:
            raise RpcError(jsonrpc.INVALID_PARAMS, f"{name} is there in two spellings, which differ: give it once.")
        members[name] = member
    return members
