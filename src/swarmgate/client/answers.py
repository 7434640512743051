"""`Answer` and `Update`, and how they are read from an agent's A2A 1.0 results."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from swarmgate.client.errors import AgentFailed, SwarmgateError
from swarmgate.client.parts import REPLY_METADATA, File, Reply, from_parts
from swarmgate.dialects import a2a
from swarmgate.dialects.bodies import Json, as_object, objects_in
from swarmgate.dialects.task_updates import StreamedTask, answer_parts, status_message

log = logging.getLogger("swarmgate")


@dataclass(frozen=True)
class Answer:
    """What an agent gave back for a delegated task.

    `state` is `completed`, `input-required` or `auth-required`. After the last two, pass `task_id` to `delegate`
    to go on. `text` is the text of a worker's `Reply`, or else the whole answer: with its data as JSON, and its
    files by their URLs or names.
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
        raise AgentFailed(_with_the_cause(f"The task ended as {progress.state} at {agent}", result))
    contents = _contents(answer_parts(result))
    text = contents.text if contents.text and _is_workers_reply(result) else a2a.answer_of(result)
    state = progress.state or "completed"
    return Answer(text, agent, state, progress.task_id, result, tuple(contents.files), contents.data)


def reply_of(answer: Answer) -> Reply:
    """The answer, for a worker to pass on as its own. Raises SwarmgateError."""
    if answer.state != "completed":
        raise SwarmgateError(
            f"The Answer is {answer.state}, and no result. Go on with its task_id, or return its text."
        )
    result = dict(answer.result)
    # Where the agent gave no text, `text` only describes the files and the data.
    is_description = not _text_in(answer_parts(result)) and answer.text == a2a.answer_of(result)
    return Reply("" if is_description else answer.text, answer.files, answer.data)


def _with_the_cause(ending: str, result: Json) -> str:
    """The cause comes before whatever the agent had answered until then, which may be long."""
    cause = a2a.answer_of({"message": status_message(result)})
    partial = a2a.answer_of(result).removesuffix(cause).removesuffix("\n")
    details = f"{cause}\nIts answer until then: {partial}" if cause and partial else cause or partial
    return f"{ending}: {details}" if details else f"{ending}."


class UpdateReader:
    """Turns the results in one stream into updates."""

    def __init__(self, agent: str) -> None:
        self.state = "working"
        self.whole = StreamedTask()
        self._agent = agent
        self._task_id = ""
        self._status: object = None
        self._parts_by_artifact: dict[str, list[Json]] = {}
        self._has_contents = False
        self._source_of_last_text: str | None = None
        self._has_begun = False

    def read(self, result: Json) -> list[Update]:
        """The updates that one result brings. There are none if it holds nothing new."""
        kind, payload = a2a.kind_and_payload(result)
        progress = a2a.progress_of(result)
        self.whole.add(result)
        self._task_id = progress.task_id or self._task_id
        self.state = progress.state or self.state
        if kind == "message":
            updates = [self._piece(_parts(payload), "message")]
        elif kind == "artifactUpdate":
            updates = [self._read_artifact(as_object(payload.get("artifact")), 0, appends=bool(payload.get("append")))]
        else:
            artifacts = enumerate(objects_in(payload.get("artifacts")))
            updates = [self._read_artifact(artifact, number, appends=False) for number, artifact in artifacts]
            if payload.get("status") != self._status:
                self._status = payload.get("status")
                updates.append(self._read_status(_parts(status_message(result))))
        news = [update for update in updates if update != self._update()]
        if not news and not self._has_begun:
            news.append(self._update())  # The caller learns the task's id and its agent at once.
        self._has_begun = True
        return news

    def last_update(self) -> Update:
        """Raises AgentFailed."""
        answer = answer_in(self.whole.result, self._agent)
        return Update(answer.task_id, answer.agent, answer.state, answer=answer)

    def _read_artifact(self, artifact: Json, number: int, *, appends: bool) -> Update:
        artifact_id = str(artifact.get("artifactId", number))
        seen = self._parts_by_artifact.setdefault(artifact_id, [])
        # An agent may send an artifact again whole. What the caller has seen of it is not news.
        parts = _parts(artifact) if appends else _beyond(seen, _parts(artifact))
        seen += parts
        return self._piece(parts, artifact_id)

    def _read_status(self, parts: list[Json]) -> Update:
        if self.state in a2a.FAILED_STATES:
            return self._update()  # The error says why.
        if self.state in a2a.ACTIVE_STATES or (self.state == "completed" and self._has_contents):
            contents = _contents(parts)
            return self._update(progress=contents.text, files=contents.files, data=contents.data)
        return self._piece(parts, "status")

    def _piece(self, parts: list[Json], source: str) -> Update:
        contents = _contents(parts)
        self._has_contents |= contents != Reply()
        text = contents.text
        if text:
            if self._source_of_last_text not in (None, source):
                text = f"\n{text}"  # In the answer too, each artifact begins on a new line.
            self._source_of_last_text = source
        return self._update(text=text, files=contents.files, data=contents.data)

    def _update(self, **news: Any) -> Update:
        return Update(self._task_id, self._agent, self.state, **news)


def _beyond(seen: list[Json], parts: list[Json]) -> list[Json]:
    """Of an artifact's parts, what was not in it before. Its text may have been cut into other pieces."""
    text = _text_in(parts).removeprefix(_text_in(seen))
    return [{"text": text}, *(part for part in parts if not _is_text(part) and part not in seen)]


def _is_workers_reply(result: Json) -> bool:
    """Programs rely on `text` to show all that any other agent has answered."""
    artifacts = objects_in(a2a.kind_and_payload(result)[1].get("artifacts"))
    return [artifact.get("metadata") for artifact in artifacts] == [REPLY_METADATA]


def _parts(message_or_artifact: Json) -> list[Json]:
    return objects_in(message_or_artifact.get("parts"))


def _is_text(part: Json) -> bool:
    return isinstance(part.get("text"), str)


def _text_in(parts: list[Json]) -> str:
    return "".join(part["text"] for part in parts if _is_text(part))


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
