"""What the library sends to the mesh for one delegation, and how it is made of a caller's arguments."""

import io
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from swarmgate.client.errors import AgentFailed, SwarmgateError, TooLarge
from swarmgate.client.headers import ContextKeys, context_keys
from swarmgate.client.parts import File, to_parts
from swarmgate.core.advice import TaskPressure
from swarmgate.dialects import a2a, jsonrpc
from swarmgate.dialects.bodies import Json, encode

# A gateway's own limit is usually far lower, but is known only once the files have been read and sent.
FILES_BYTES_MAX = 256_000_000
_SEND_A_LINK = "Put a large file where the agent can fetch it, and send File(url=...)."

FileOrPath = File | str | os.PathLike[str]
Files = Iterable[FileOrPath] | FileOrPath


class MeshResult(NamedTuple):
    """One A2A 1.0 result, with what the mesh says about the call."""

    result: Json
    agent: str
    pressure: TaskPressure | None


@dataclass(frozen=True)
class MeshCall:
    """One request to the mesh."""

    method: str
    params: Json
    body: bytes  # the whole JSON-RPC request
    capability: str
    context: list[str]  # escaped, as for a header
    has_files: bool
    cancels_on_leave: bool

    @property
    def task_id(self) -> str:
        """Of the task that a follow-up goes on with. It is empty for a new task."""
        return str(self.params["message"].get("taskId", ""))

    def too_large(self, cause: str) -> TooLarge:
        """The error for a body that is past the mesh's limit."""
        size = f"This task takes {len(self.body) / 1e6:,.2f} MB"
        if not self.has_files:
            return TooLarge(f"{cause} {size}, and the limit is max_body_megabytes in the config.")
        return TooLarge(
            f"{cause} {size}, since files grow by a third on their way. {_SEND_A_LINK} "
            "Or raise max_body_megabytes in the config."
        )


def mesh_call(
    method: str,
    intent: str,
    files: Files,
    data: Any,
    capability: str | None,
    context: ContextKeys,
    task_id: str | None,
    cancels_on_leave: bool = True,
) -> MeshCall:
    """It reads the files that are given by their paths. Raises SwarmgateError."""
    if not isinstance(intent, str):
        raise SwarmgateError(f"The intent is a string, not {type(intent).__name__}. Give `files=` or `data=` by name.")
    wanted = capability or ""
    if not (isinstance(wanted, str) and wanted.strip().isprintable()):
        raise SwarmgateError(f"The capability is a skill's id or tag, not {capability!r}.")
    read_files = _read(files)
    message = a2a.new_message("") | {"parts": to_parts(intent, read_files, data)}
    if task_id:
        message["taskId"] = task_id
    params = {"message": message}
    keys = context_keys(context)
    body = encode(jsonrpc.request(method, params))
    return MeshCall(method, params, body, wanted.strip(), keys, bool(read_files), cancels_on_leave)


def reading_of(task_id: str) -> MeshCall:
    """The `GetTask` request for a task, without its history."""
    params = {"id": task_id, "historyLength": 0}
    body = encode(jsonrpc.request(a2a.GET, params))
    return MeshCall(a2a.GET, params, body, capability="", context=[], has_files=False, cancels_on_leave=False)


def failure(message: object, agent: str) -> SwarmgateError:
    """The error for a JSON-RPC error that is no refusal. `agent` is empty if the task reached none."""
    error_class = AgentFailed if agent else SwarmgateError
    return error_class(str(message).removeprefix("Swarmgate: "))


def _read(files: Files | None) -> list[File]:
    if files is None:
        return []
    if isinstance(files, Mapping):
        raise SwarmgateError("`files` is a list, not a dict. To name a file's content, give File(content, name).")
    given = files if isinstance(files, Iterable) and not isinstance(files, str | bytes | io.IOBase) else [files]
    read = []
    size_bytes = 0
    for each in given:
        file = each if isinstance(each, File) else _read_path(each, FILES_BYTES_MAX - size_bytes)
        size_bytes += len(file.content or b"")
        if size_bytes > FILES_BYTES_MAX:
            raise TooLarge(f"A task's files may take {FILES_BYTES_MAX / 1e6:g} MB in all. {_SEND_A_LINK}")
        read.append(file)
    return read


def _read_path(given: object, bytes_max: int) -> File:
    if not isinstance(given, str | os.PathLike):
        raise SwarmgateError(f"Each of `files` is a path or a swarmgate.File, not {type(given).__name__}.")
    if isinstance(given, str) and given.startswith(("http://", "https://")):
        raise SwarmgateError("Each of `files` is a path or a swarmgate.File. For a link, give File(url=...).")
    try:
        path = Path(given).expanduser()
        if path.stat().st_size > bytes_max:
            raise TooLarge(f"With {path.name}, the files take more than {FILES_BYTES_MAX / 1e6:g} MB. {_SEND_A_LINK}")
        with path.open("rb") as stream:  # A pipe or a device has no size, and may have no end.
            return File(stream.read(-1 if path.is_file() else bytes_max + 1), path.name)
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SwarmgateError(f"The file {str(given)[:200]!r} cannot be read: {cause}.") from error
