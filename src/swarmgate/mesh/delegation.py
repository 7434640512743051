"""A task's way through the mesh to an agent, and later calls about that task.

A task can outlive the HTTP call that began it, and keeps its agent's slot until it ends or is
interrupted. So each runs in a coroutine of its own, and its caller only listens for as long as it stays.
"""

import asyncio
import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from functools import partial

from multidict import CIMultiDict

from swarmgate.core.record import Caller, CallRecord
from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.dialects import a2a
from swarmgate.dialects.bodies import Json, obj, too_deep
from swarmgate.dialects.jsonrpc import RpcError
from swarmgate.mesh.agent_call import AgentCall
from swarmgate.mesh.agent_client import UNREACHED, AgentClient
from swarmgate.mesh.ownership import Ownership
from swarmgate.mesh.registry import Agent
from swarmgate.mesh.router import Mesh, Query
from swarmgate.telemetry.tracing import Tracing
from swarmgate.transport.connections import NETWORK_ERRORS, describe

HOLD_SECONDS_MAX = 6 * 3600.0
UNFINISHED_HOLD_SECONDS_MAX = 600.0  # for a task whose agent ended its answer without ending the task
REFERENCES_MAX = 20
_POLL_SECONDS_MIN, _POLL_SECONDS_MAX = 0.05, 1.0
_POLL_FAILURES_MAX = 3
_ASK_SECONDS = 10.0
_PASSED_ON = (*a2a.EXTENSION_HEADERS, "traceparent", "tracestate", "baggage")
_END: Json = {}


@dataclass
class MeshRequest:
    """One A2A request, in its caller's version."""

    caller: Caller
    version: a2a.Version
    method: str
    params: Json
    query: Query
    headers: CIMultiDict[str]
    size_bytes: int = 0
    record: CallRecord | None = None
    replies: "asyncio.Queue[Json | Exception]" = field(default_factory=lambda: asyncio.Queue(8))
    listening: bool = True
    progress: a2a.Progress | None = None

    @property
    def sends(self) -> bool:
        return self.method in (a2a.SEND, a2a.STREAM)

    @property
    def is_active(self) -> bool:
        return self.progress is not None and self.progress.state in a2a.ACTIVE_STATES

    @property
    def returns_at_once(self) -> bool:
        settings = obj(self.params.get("configuration"))
        blocks = not settings.get("returnImmediately") and settings.get("blocking") is not False
        return self.method == a2a.SEND and not blocks


class Delegations:
    def __init__(self, mesh: Mesh, links: AgentClient, tracing: Tracing | None) -> None:
        self._tracing = tracing
        self._mesh, self._links = mesh, links
        self._ownership = Ownership(mesh.scheduler.store, mesh.registry)
        self._lives: set[asyncio.Task[None]] = set()
        self._holding: dict[str, asyncio.Event] = {}  # by task id: set when a caller has seen the task stop

    async def close(self) -> None:
        for life in self._lives:
            life.cancel()
        await asyncio.gather(*self._lives, return_exceptions=True)

    async def run(self, errand: MeshRequest) -> AsyncGenerator[Json]:
        """The agent's replies. Raises Refusal, BadCall or RpcError."""
        errand.headers = CIMultiDict({name: errand.headers[name] for name in _PASSED_ON if name in errand.headers})
        owner, task_id = await self._owner_for(errand)
        is_about = owner and task_id and (not errand.sends or await self._is_active(owner, errand, task_id))
        source = self._about(owner, errand) if owner and is_about else self._listen(errand, owner)
        async with aclosing(source) as replies:
            async for reply in replies:
                yield reply

    async def _owner_for(self, errand: MeshRequest) -> tuple[Agent | None, str]:
        """The agent that it must reach, if any, and the task that it is about."""
        message, agent_with = obj(errand.params.get("message")), partial(self._ownership.agent_with, errand.caller.key)
        references = message.get("referenceTaskIds") or []
        if not isinstance(references, list) or len(references) > REFERENCES_MAX:
            raise BadCall(f"referenceTaskIds is a list of at most {REFERENCES_MAX} tasks.")
        for other in references:
            await agent_with("task", str(other))
        task_id = str((message.get("taskId") if errand.sends else errand.params.get("id")) or "")
        if task_id or not errand.sends:
            if (owner := await agent_with("task", task_id)) is None:
                raise RpcError(a2a.TASK_NOT_FOUND, "There is no such task.")
            return owner, task_id
        owner = await agent_with("context", str(message["contextId"])) if message.get("contextId") else None
        if owner is None or owner.state(self._mesh.scheduler.clock.now()) != "up":
            return None, ""
        capability = errand.query.capability
        return owner if not capability or capability.lower() in owner.capabilities else None, ""

    async def _replies(self, agent: Agent, errand: MeshRequest, headers: CIMultiDict[str]) -> AsyncGenerator[Json]:
        """Each is noted before its caller sees it, and can ask about its task."""
        async with aclosing(self._links.call(agent, errand.version, errand.method, errand.params, headers)) as replies:
            async for reply in replies:
                if "result" in reply:
                    await self._note(agent, errand, a2a.progress_of(reply["result"]))
                yield reply

    async def _note(self, agent: Agent, errand: MeshRequest, progress: a2a.Progress) -> None:
        before = errand.progress
        if progress.state or not before:
            errand.progress = progress
        if progress.state and not errand.is_active and progress.task_id in self._holding:
            self._holding[progress.task_id].set()
        if not before or before.task_id != progress.task_id:
            await self._ownership.note(errand.caller.key, agent, progress)

    async def _about(self, agent: Agent, errand: MeshRequest) -> AsyncGenerator[Json]:
        """It passes the gate: the task that it is about may be the very one that holds the slot."""
        try:
            async with aclosing(self._replies(agent, errand, errand.headers)) as replies:
                async for reply in replies:
                    yield reply
        except NETWORK_ERRORS:
            raise RpcError(a2a.BAD_AGENT_REPLY, f"{agent.name}, which has this task, does not answer.") from None

    async def _listen(self, errand: MeshRequest, owner: Agent | None) -> AsyncGenerator[Json]:
        errand.caller.task = errand.caller.task or f"mesh-{secrets.token_hex(6)}"
        asked, now = errand.query.capability or "mesh", self._mesh.scheduler.clock.wall()
        record = errand.record = CallRecord("agent", errand.caller, asked, now)
        if self._tracing:
            self._tracing.begin(record, errand.headers)
        call = AgentCall(self._mesh, record, errand.query, errand.size_bytes)
        self._lives.add(life := asyncio.create_task(self._live(errand, call, owner)))
        life.add_done_callback(self._lives.discard)
        try:
            while (reply := await errand.replies.get()) is not _END:
                if isinstance(reply, Exception):
                    raise reply
                yield reply
        finally:
            errand.listening = False
            while not errand.replies.empty():
                errand.replies.get_nowait()
            if not record.served_by or call.has_ended:  # otherwise it lives on, to hold the task's slot
                life.cancel()

    async def _live(self, errand: MeshRequest, call: AgentCall, owner: Agent | None) -> None:
        agent = None
        try:
            with call:
                await call.prepare(owner)
                while not await self._try(errand, call, agent := await call.choose()):
                    call.unreached()
                    if not errand.listening:
                        return
        except (Refusal, BadCall) as error:
            await _tell(errand, error)
            if agent and errand.progress and errand.is_active:
                await self._ask(agent, errand, a2a.CANCEL, errand.progress.task_id)
        except RecursionError:
            await _tell(errand, too_deep())
        finally:
            if errand.listening and not errand.replies.full():
                errand.replies.put_nowait(_END)

    async def _try(self, errand: MeshRequest, call: AgentCall, agent: Agent) -> bool:
        """False if the agent could not be reached, so that the task certainly did not arrive."""
        with self._mesh.scheduler.task_tracker.opened_to(agent.listing.owner, errand.caller):
            try:
                outcome = await self._relay(errand, call, agent)
            except UNREACHED:
                return False
            except NETWORK_ERRORS as error:
                outcome, cause = "broken", describe(error, agent.name)[2]
                message = f"{cause} The task may have run, so it was not sent again."
                await _tell(errand, RpcError(a2a.BAD_AGENT_REPLY, message))
            await _tell(errand, _END)
            if call.has_ended:
                return True
            state = errand.progress and errand.progress.state
            if errand.is_active:
                goes_on = errand.returns_at_once or outcome == "broken"
                seconds_max = HOLD_SECONDS_MAX if goes_on else UNFINISHED_HOLD_SECONDS_MAX
                state = await self._until_it_stops(agent, errand, seconds_max)
        call.ended("error" if outcome == "ok" and state in ("failed", "rejected", "lost") else outcome)
        return True

    async def _relay(self, errand: MeshRequest, call: AgentCall, agent: Agent) -> str:
        """An agent may keep its stream open after its task has stopped, and the slot must not wait for that."""
        outcome = "ok"
        async with aclosing(self._replies(agent, errand, _headers(errand, call))) as replies:
            async for reply in replies:
                outcome = "error" if "error" in reply else outcome
                await _tell(errand, reply)
                if (state := _stopped_as(reply)) is None:
                    continue
                if state != "auth-required" or not errand.listening:
                    break
                if not call.has_ended:  # once someone has signed in elsewhere, the same stream goes on
                    call.ended(outcome)
        return outcome

    async def _until_it_stops(self, agent: Agent, errand: MeshRequest, seconds_max: float) -> str:
        assert errand.progress is not None
        task_id = errand.progress.task_id
        stopped = self._holding[task_id] = asyncio.Event()
        try:
            async with asyncio.timeout(seconds_max):
                return await self._poll(agent, errand, task_id, stopped)
        except TimeoutError:
            return "lost"
        finally:
            self._holding.pop(task_id, None)

    async def _poll(self, agent: Agent, errand: MeshRequest, task_id: str, stopped: asyncio.Event) -> str:
        seconds, failures = _POLL_SECONDS_MIN, 0
        while failures < _POLL_FAILURES_MAX:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await stopped.wait()
            stopped.clear()
            state = await self._ask(agent, errand, a2a.GET, task_id)
            if state and state not in a2a.ACTIVE_STATES:
                return state
            seconds, failures = min(_POLL_SECONDS_MAX, seconds * 1.5), 0 if state else failures + 1
        return "lost"

    async def _is_active(self, agent: Agent, errand: MeshRequest, task_id: str) -> bool:
        return await self._ask(agent, errand, a2a.GET, task_id) in a2a.ACTIVE_STATES

    async def _ask(self, agent: Agent, errand: MeshRequest, method: str, task_id: str) -> str | None:
        """The task's state after a request of our own, or None if the agent does not say."""
        with suppress(*NETWORK_ERRORS):
            replies = self._links.call(agent, "1.0", method, {"id": task_id}, errand.headers)
            async with asyncio.timeout(_ASK_SECONDS), aclosing(replies):
                return a2a.progress_of(obj((await anext(replies)).get("result"))).state
        return None


def _stopped_as(reply: Json) -> str | None:
    result = obj(reply.get("result"))
    state = a2a.progress_of(result).state if a2a.unwrapped(result)[0] == "statusUpdate" else None
    return None if state in a2a.ACTIVE_STATES else state


async def _tell(errand: MeshRequest, reply: Json | Exception) -> None:
    if errand.listening:
        await errand.replies.put(reply)


def _headers(errand: MeshRequest, call: AgentCall) -> CIMultiDict[str]:
    """Priority and task travel on, so that the agent's own calls inherit them and can borrow its slot."""
    headers, caller = errand.headers.copy(), errand.caller
    headers.update({"x-swarmgate-priority": str(call.record.priority), "x-swarmgate-task": caller.task})
    if errand.query.context:
        headers["x-swarmgate-context"] = ",".join(errand.query.context)
    if caller.speculative:
        headers["x-swarmgate-speculative"] = "true"
    return headers
