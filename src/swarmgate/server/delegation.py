"""A task's way through the mesh to an agent, and later calls about that task.

A task can outlive the HTTP call that began it, and keeps its agent's slot until it ends or is
interrupted. So each runs in a coroutine of its own, and its caller only listens for as long as it stays.
"""

import asyncio
import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace
from multidict import CIMultiDict

from swarmgate.core.record import Caller, Record
from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.dialects import a2a
from swarmgate.dialects.wire import Json, obj
from swarmgate.mesh.agent_call import AgentCall
from swarmgate.mesh.listings import Listing
from swarmgate.mesh.registry import Agent
from swarmgate.mesh.router import Mesh, Query
from swarmgate.server.agent_links import UNREACHED, AgentLinks
from swarmgate.server.connections import NETWORK_ERRORS
from swarmgate.server.trust import digest
from swarmgate.telemetry.tracing import Tracing

OWNER_TTL_SECONDS = 86_400.0
HOLD_SECONDS_MAX = 6 * 3600.0
REFERENCES_MAX = 20
_POLL_SECONDS = (0.05, 1.0)
_POLL_FAILURES_MAX = 3
_PASSED_ON = ("a2a-extensions", "x-a2a-extensions", "traceparent", "tracestate", "baggage")
_END: Json = {}


@dataclass
class Errand:
    """One A2A request, in its caller's version."""

    caller: Caller
    version: a2a.Version
    method: str
    params: Json
    query: Query
    headers: CIMultiDict[str]
    size_bytes: int = 0
    record: Record | None = None
    replies: "asyncio.Queue[Json | Exception]" = field(default_factory=lambda: asyncio.Queue(8))
    listening: bool = True
    progress: a2a.Progress | None = None


class Delegations:
    def __init__(self, mesh: Mesh, links: AgentLinks, tracing: Tracing | None) -> None:
        self._tracing = tracing
        self._mesh, self._links, self._store = mesh, links, mesh.scheduler.store
        self._lives: set[asyncio.Task[None]] = set()
        self._holding: dict[str, asyncio.Event] = {}  # by task id: set when a caller has seen the task stop

    async def close(self) -> None:
        for life in self._lives:
            life.cancel()
        await asyncio.gather(*self._lives, return_exceptions=True)

    async def run(self, errand: Errand) -> AsyncGenerator[Json]:
        """The agent's replies. Raises Refusal, BadCall or RpcError."""
        errand.headers = CIMultiDict({name: errand.headers[name] for name in _PASSED_ON if name in errand.headers})
        owner, task_id = await self._owner_for(errand)
        is_about = errand.method not in (a2a.SEND, a2a.STREAM)
        if owner and task_id and (is_about or await self._ask(owner, a2a.GET, task_id) in a2a.ACTIVE_STATES):
            source = self._about(owner, errand)
        else:
            source = self._listen(errand, owner)
        async with aclosing(source) as replies:
            async for reply in replies:
                yield reply

    async def _owner_for(self, errand: Errand) -> tuple[Agent | None, str]:
        message, key = obj(errand.params.get("message")), errand.caller.key
        sends = errand.method in (a2a.SEND, a2a.STREAM)
        task_id = str((message.get("taskId") if sends else errand.params.get("id")) or "")
        references = message.get("referenceTaskIds")
        if not isinstance(references := references or [], list) or len(references) > REFERENCES_MAX:
            raise BadCall(f"referenceTaskIds is a list of at most {REFERENCES_MAX} tasks.")
        for other in references:
            await self._owner(key, "task", str(other))
        if task_id or not sends:
            if (owner := await self._owner(key, "task", task_id)) is None:
                raise a2a.RpcError(a2a.TASK_NOT_FOUND, "There is no such task.")
            return owner, task_id
        owner = await self._owner(key, "context", str(message["contextId"])) if message.get("contextId") else None
        capability = (errand.query.capability or "").lower()
        stays = (
            owner
            and owner.state(self._mesh.scheduler.clock.now()) == "up"
            and (not capability or capability in owner.capabilities)
        )
        return owner if stays else None, ""

    async def _owner(self, key: str, kind: str, name: str) -> Agent | None:
        """The agent that has this task or context. Raises RpcError if it is another key's."""
        (note,) = await self._store.get([_note_name(kind, name)])
        if note is None:
            return None
        made_by, listing = msgspec.json.decode(note, type=tuple[str, Listing])
        if made_by != key:
            raise a2a.RpcError(a2a.TASK_NOT_FOUND, f"There is no such {kind}.")
        return self._mesh.registry.agent_of(listing)

    async def _note(self, agent: Agent, errand: Errand, reply: Json) -> None:
        if "result" not in reply:
            return
        before, progress = errand.progress, a2a.progress_of(reply["result"])
        if progress.state or not before:
            errand.progress = progress
        if progress.state and progress.state not in a2a.ACTIVE_STATES and progress.task_id in self._holding:
            self._holding[progress.task_id].set()
        if not before or before.task_id != progress.task_id:
            # The agent's address goes in too: its tasks can still be read after it has left the registry.
            listing = Listing(
                agent.name,
                agent.listing.owner,
                agent.listing.url,
                replace(agent.listing.profile, description="", skills=[]),
            )
            for kind, name in (("task", progress.task_id), ("context", progress.context_id)):
                # Agents choose their own ids. One that repeats another's must not take that task from its key.
                (known,) = await self._store.get([_note_name(kind, name)]) if name else (None,)
                if name and (known is None or msgspec.json.decode(known)[0] == errand.caller.key):
                    self._store.put(
                        _note_name(kind, name), msgspec.json.encode((errand.caller.key, listing)), OWNER_TTL_SECONDS
                    )

    async def _about(self, agent: Agent, errand: Errand) -> AsyncGenerator[Json]:
        """It passes the gate: the task that it is about may be the very one that holds the slot."""
        try:
            async with aclosing(
                self._links.call(agent, errand.version, errand.method, errand.params, errand.headers)
            ) as replies:
                async for reply in replies:
                    await self._note(agent, errand, reply)
                    yield reply
        except NETWORK_ERRORS:
            raise a2a.RpcError(a2a.BAD_AGENT_REPLY, f"{agent.name}, which has this task, does not answer.") from None

    async def _listen(self, errand: Errand, owner: Agent | None) -> AsyncGenerator[Json]:
        errand.caller.task = errand.caller.task or f"mesh-{secrets.token_hex(6)}"
        record = errand.record = Record(
            "agent", errand.caller, errand.query.capability or "mesh", self._mesh.scheduler.clock.wall()
        )
        if self._tracing:
            self._tracing.begin(record, errand.headers)
        life = asyncio.create_task(
            self._live(errand, AgentCall(self._mesh, record, errand.query, errand.size_bytes), owner)
        )
        self._lives.add(life)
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
            if not record.served_by:
                life.cancel()

    async def _live(self, errand: Errand, call: AgentCall, owner: Agent | None) -> None:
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
            if agent and errand.progress and errand.progress.state in a2a.ACTIVE_STATES:
                await self._ask(agent, a2a.CANCEL, errand.progress.task_id)
        finally:
            if errand.listening and not errand.replies.full():
                errand.replies.put_nowait(_END)

    async def _try(self, errand: Errand, call: AgentCall, agent: Agent) -> bool:
        """False if the agent could not be reached, so that the task certainly did not arrive."""
        outcome = "ok"
        with self._mesh.scheduler.trees.opened_to(agent.listing.owner, errand.caller):
            try:
                async with aclosing(
                    self._links.call(agent, errand.version, errand.method, errand.params, _headers(errand, call))
                ) as replies:
                    async for reply in replies:
                        await self._note(agent, errand, reply)
                        outcome = "error" if "error" in reply else outcome
                        await _tell(errand, reply)
                        if _stops(reply):  # an agent may keep its stream open, and the slot must not wait for that
                            break
            except UNREACHED:
                return False
            except NETWORK_ERRORS:
                outcome = "broken"
                await _tell(
                    errand,
                    a2a.RpcError(
                        a2a.BAD_AGENT_REPLY, f"{agent.name} broke off. The task may have run, so it was not sent again."
                    ),
                )
            await _tell(errand, _END)
            progress = errand.progress
            state = (
                await self._until_it_stops(agent, progress.task_id)
                if progress and progress.state in a2a.ACTIVE_STATES
                else progress and progress.state
            )
        call.ended("error" if outcome == "ok" and state in ("failed", "rejected", "lost") else outcome)
        return True

    async def _until_it_stops(self, agent: Agent, task_id: str) -> str:
        stopped = self._holding[task_id] = asyncio.Event()
        seconds, failures = _POLL_SECONDS[0], 0
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(HOLD_SECONDS_MAX):
                    while failures < _POLL_FAILURES_MAX:
                        with suppress(TimeoutError):
                            await asyncio.wait_for(stopped.wait(), seconds)
                        stopped.clear()
                        if (state := await self._ask(agent, a2a.GET, task_id)) and state not in a2a.ACTIVE_STATES:
                            return state
                        seconds, failures = min(_POLL_SECONDS[1], seconds * 1.5), 0 if state else failures + 1
            return "lost"
        finally:
            self._holding.pop(task_id, None)

    async def _ask(self, agent: Agent, method: str, task_id: str) -> str | None:
        with suppress(*NETWORK_ERRORS):
            async with (
                asyncio.timeout(10),
                aclosing(self._links.call(agent, "1.0", method, {"id": task_id}, CIMultiDict())) as replies,
            ):
                return a2a.progress_of(obj((await anext(replies)).get("result"))).state
        return None


def _stops(reply: Json) -> bool:
    result = obj(reply.get("result"))
    return a2a.unwrapped(result)[0] == "statusUpdate" and a2a.progress_of(result).state not in (
        None,
        *a2a.ACTIVE_STATES,
    )


async def _tell(errand: Errand, reply: Json | Exception) -> None:
    if errand.listening:
        await errand.replies.put(reply)


def _headers(errand: Errand, call: AgentCall) -> CIMultiDict[str]:
    """Priority and task travel on, so that the agent's own calls inherit them and can borrow its slot."""
    headers, caller = errand.headers.copy(), errand.caller
    headers.update({"x-swarmgate-priority": str(call.record.priority), "x-swarmgate-task": caller.task})
    if errand.query.context:
        headers["x-swarmgate-context"] = ",".join(errand.query.context)
    if caller.speculative:
        headers["x-swarmgate-speculative"] = "true"
    return headers


def _note_name(kind: str, name: str) -> str:
    return f"a2a-{kind}:{digest(name).hex()[:32]}"
