"""`Answer` and `Update`, and how they are read from an agent's A2A 1.0 results."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from swarmgate.client.errors import AgentFailed, SwarmgateError
from swarmgate.client.parts import File, Reply, from_parts
from swarmgate.dialects import a2a
from swarmgate.dialects.bodies import Json, as_object, objects_in

log = logging.getLogger("swarmgate")


@dataclass(frozen=True)
class Answer:
    """What an agent gave back for a delegated task.

    `state` is `completed`, `input-required` or `auth-required`. After the last two, pass `task_id` to `delegate`
    to go on. If the agent gave no text, `text` shows its data as JSON, and its files by their URLs or names.
    """

    text: str
    agent: str
    state: str
    task_id: str
    result: Mapping[str, Any]  # the whole A2A 1.0 result
    files: tuple[File, ...] = ()
    data: Any = None  # a list of them, if the agent gave several values


@dataclass(frozen=True)
class Update:
    """What is new about a delegated task. The last update has the whole `answer`, and nothing else that is new."""

    task_id: str
    agent: str
    state: str
    progress: str = ""  # what the agent says that it is doing, which is no part of the answer
    text: str = ""  # the next piece of the answer's text
    files: tuple[File, ...] = ()
    data: Any = None
    answer: Answer | None = None


def answer_in(result: Json, agent: str) -> Answer:
    """The answer in a whole task, or in a message. Raises AgentFailed."""
    progress = a2a.progress_of(result)
    if progress.state in a2a.FAILED_STATES:
        raise AgentFailed(f"The task ended as {progress.state} at {agent}: {a2a.answer_of(result)}")
    kind, payload = a2a.kind_and_payload(result)
    holders = [payload] if kind == "message" else objects_in(payload.get("artifacts"))
    if progress.state != "completed" or not _any_content(holders):
        holders.append(_status_message(payload))
    text = "\n".join(filter(None, map(_text_in, holders))) or a2a.answer_of(result)
    contents = _contents([part for holder in holders for part in _parts(holder)])
    state = progress.state or "completed"
    return Answer(text, agent, state, progress.task_id, result, tuple(contents.files), contents.data)


class StreamReader:
    """Turns a stream's results into updates, and puts them together into the result that a blocking call gives."""

    def __init__(self, agent: str) -> None:
        self._agent = agent
        self._task: Json = {}
        self._artifacts: dict[str, Json] = {}
        self._message: Json | None = None  # An agent may answer with a message, and make no task.
        self._holder_of_last_text: str | None = None
        self._has_begun = False

    @property
    def state(self) -> str:
        return a2a.progress_of({"task": self._task}).state or ("completed" if self._message else "working")

    def read(self, result: Json) -> list[Update]:
        """The updates that one result brings. There are none if it holds nothing new."""
        kind, payload = a2a.kind_and_payload(result)
        if kind == "message" and not self._task:
            self._message = payload
            updates = [self._piece(payload, "message")]
        elif kind == "message":
            updates = [self._progress(payload)]
        else:
            updates = self._read_task(kind, payload)
        news = [update for update in updates if update != self._update()]
        if not news and not self._has_begun:
            news.append(self._update())  # The first update names the task and the agent.
        self._has_begun = True
        return news

    def last_update(self) -> Update:
        """Raises AgentFailed."""
        task = self._task | {"artifacts": list(self._artifacts.values())} if self._artifacts else self._task
        answer = answer_in({"task": task} if task else {"message": self._message or {}}, self._agent)
        return Update(answer.task_id, answer.agent, answer.state, answer=answer)

    def _read_task(self, kind: str, payload: Json) -> list[Update]:
        status_before = self._task.get("status")
        if kind == "task":
            self._task |= payload
        else:
            ids = {"id": payload.get("taskId"), "contextId": payload.get("contextId")}
            self._task = ids | self._task
        if kind == "artifactUpdate":
            return [self._add(as_object(payload.get("artifact")), appends=bool(payload.get("append")))]
        self._task["status"] = payload.get("status")
        updates = [self._add(artifact, appends=False) for artifact in objects_in(payload.get("artifacts"))]
        if self._task["status"] != status_before:
            updates.append(self._read_status())
        return updates

    def _add(self, artifact: Json, *, appends: bool) -> Update:
        artifact_id = str(artifact.get("artifactId") or len(self._artifacts))
        known = self._artifacts.get(artifact_id)
        parts = _parts(artifact)
        if known and appends:
            known["parts"] += parts
            return self._piece(artifact, artifact_id)
        self._artifacts[artifact_id] = artifact | {"parts": parts}
        # An agent may send an artifact again whole. What the caller has seen of it is not news.
        return self._piece({"parts": _beyond(_parts(known or {}), parts)}, artifact_id)

    def _read_status(self) -> Update:
        message = _status_message(self._task)
        state = self.state
        if state in a2a.FAILED_STATES:
            return self._update()  # The error says why.
        if state in a2a.ACTIVE_STATES or (state == "completed" and _any_content(list(self._artifacts.values()))):
            return self._progress(message)
        return self._piece(message, "status")

    def _piece(self, holder: Json, holder_id: str) -> Update:
        contents = _contents(_parts(holder))
        text = contents.text
        if text:
            if self._holder_of_last_text not in (None, holder_id):
                text = f"\n{text}"  # In the answer, each artifact begins on a new line.
            self._holder_of_last_text = holder_id
        return self._update(text=text, files=tuple(contents.files), data=contents.data)

    def _progress(self, message: Json) -> Update:
        contents = _contents(_parts(message))
        return self._update(progress=contents.text, files=tuple(contents.files), data=contents.data)

    def _update(self, **news: Any) -> Update:
        return Update(str(self._task.get("id") or ""), self._agent, self.state, **news)


def _beyond(seen: list[Json], parts: list[Json]) -> list[Json]:
    """Of an artifact's parts, what was not in it before. Its text may have been cut into other pieces."""
    text = _text_in({"parts": parts}).removeprefix(_text_in({"parts": seen}))
    return [{"text": text}, *(part for part in parts if not isinstance(part.get("text"), str) and part not in seen)]


def _status_message(task: Json) -> Json:
    return as_object(as_object(task.get("status")).get("message"))


def _parts(message_or_artifact: Json) -> list[Json]:
    return objects_in(message_or_artifact.get("parts"))


def _text_in(message_or_artifact: Json) -> str:
    return "".join(part["text"] for part in _parts(message_or_artifact) if isinstance(part.get("text"), str))


def _any_content(artifacts: list[Json]) -> bool:
    return any(part.get("text") != "" for artifact in artifacts for part in _parts(artifact))


def _contents(parts: list[Json]) -> Reply:
    try:
        return from_parts(parts)
    except SwarmgateError:  # The agent has done its work, so one malformed file must not cost the rest of it.
        return from_parts(filter(_is_readable, parts))


def _is_readable(part: Json) -> bool:
    try:
        from_parts([part])
    except SwarmgateError as error:
        log.warning("A file of an agent's is only in the answer's `result`. %s", error)
        return False
    return True
