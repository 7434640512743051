"""How an A2A server shows its tasks: the length of their history, and the filters and pages of `ListTasks`."""

import base64
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Self

import msgspec
from msgspec import Meta, Struct

from swarmgate.dialects import a2a, jsonrpc
from swarmgate.dialects.bodies import Json, as_object, encode

PAGE_SIZE = 50
PAGE_SIZE_MAX = 100
# Protobuf's JSON may give a state as its number.
_STATES_BY_NUMBER = dict(
    enumerate(
        (
            "unknown",
            "submitted",
            "working",
            "completed",
            "failed",
            "canceled",
            "input-required",
            "rejected",
            "auth-required",
        )
    )
)

# A task's place in the list: the time of its status in seconds, and its id. The greatest comes first.
_Position = tuple[float, str]


class ListQuery(Struct, rename="camel", frozen=True):
    """The parameters of `ListTasks`."""

    context_id: str = ""
    status: str | int = 0
    page_size: Annotated[int, Meta(ge=1, le=PAGE_SIZE_MAX)] = PAGE_SIZE
    page_token: str = ""
    history_length: Annotated[int, Meta(ge=0)] | None = None
    status_timestamp_after: datetime | None = None
    include_artifacts: bool = False

    @classmethod
    def of(cls, params: object) -> Self:
        """Raises RpcError."""
        if isinstance(params, dict):
            params = {name: value for name, value in params.items() if value not in (None, "")}
        try:
            return msgspec.convert(params, cls, strict=False)
        except msgspec.ValidationError as error:
            raise jsonrpc.invalid_params(error) from None

    def __post_init__(self) -> None:
        if self.state not in (None, *a2a.STATES):
            raise ValueError(f"status must be one of {', '.join(map(a2a.new_state, a2a.STATES))}")
        if self.page_token:
            _position_in(self.page_token)

    @property
    def state(self) -> str | None:
        """The state that is asked for, as 0.3 spells it. None stands for any."""
        status = self.status
        state = a2a.old_state(status if isinstance(status, str) else _STATES_BY_NUMBER.get(status))
        return None if state == "unknown" else state

    def matches(self, task: Json) -> bool:
        if self.context_id and task.get("contextId") != self.context_id:
            return False
        if self.state and a2a.old_state(as_object(task.get("status")).get("state")) != self.state:
            return False
        return self.status_timestamp_after is None or _position_of(task)[0] >= _seconds(self.status_timestamp_after)

    def shown(self, task: Json) -> Json:
        """The task with as much of its history and artifacts as is asked for."""
        task = with_history_length(task, self.history_length)
        if self.include_artifacts:
            return {"artifacts": []} | task
        return {name: value for name, value in task.items() if name != "artifacts"}


def list_result(tasks: Iterable[Json], query: ListQuery) -> Json:
    """The result of `ListTasks` among these tasks of 1.0. Only their `id`, `contextId` and `status` decide.

    A page's token holds the place of its last task, so it stays good when tasks come, change or go.
    """
    matching = sorted(filter(query.matches, tasks), key=_position_of, reverse=True)
    remaining = matching
    if query.page_token:
        last_shown = _position_in(query.page_token)
        remaining = [task for task in matching if _position_of(task) < last_shown]
    page = remaining[: query.page_size]
    return {
        "tasks": [query.shown(task) for task in page],
        "nextPageToken": _token_of(_position_of(page[-1])) if len(remaining) > len(page) else "",
        "pageSize": query.page_size,
        "totalSize": len(matching),
    }


def with_history_length(task: Json, length: int | None) -> Json:
    """The task with at most its last `length` messages. None stands for all of them."""
    history = task.get("history")
    if length is None or not isinstance(history, list):
        return task
    if length == 0:
        return {name: value for name, value in task.items() if name != "history"}
    return task | {"history": history[-length:]}


def with_asked_history(result: Json, params: Json) -> Json:
    """A result of 1.0 whose task has no more history than its request's `params` ask for."""
    asked = as_object(params.get("configuration")) if "message" in params else params
    length = asked.get("historyLength")
    if not isinstance(length, int):
        return result
    if isinstance(result.get("task"), dict):
        return result | {"task": with_history_length(result["task"], length)}
    return with_history_length(result, length)


def timestamp(wall_seconds: float) -> str:
    """A time as A2A writes it: in UTC, to the millisecond."""
    return datetime.fromtimestamp(wall_seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _position_of(task: Json) -> _Position:
    """A task whose status has no time comes last."""
    try:
        seconds = _seconds(datetime.fromisoformat(as_object(task.get("status"))["timestamp"]))
    except (KeyError, TypeError, ValueError):
        seconds = 0.0
    return seconds, str(task.get("id"))


def _seconds(time: datetime) -> float:
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def _token_of(position: _Position) -> str:
    return base64.urlsafe_b64encode(encode(position)).decode()


def _position_in(token: str) -> _Position:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(token), type=_Position)
    except (ValueError, msgspec.DecodeError):
        raise ValueError("pageToken must be the nextPageToken of an earlier page") from None
