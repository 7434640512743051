"""`delegate` and `delegate_stream`: hand a task to whichever agent on the mesh fits it."""

import asyncio
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from swarmgate.client.answers import Answer, Update, UpdateReader, answer_in
from swarmgate.client.crossing import Crossing
from swarmgate.client.errors import AgentFailed, Pruned, SwarmgateError
from swarmgate.client.gated_call import GatedCall
from swarmgate.client.headers import ContextKeys
from swarmgate.client.link import Link, current_link
from swarmgate.client.mesh_calls import Files, MeshCall, MeshResult, mesh_call, reading_of
from swarmgate.client.open_streams import OpenStream
from swarmgate.client.task_state import caller_of, record_pruning
from swarmgate.dialects import a2a

_NO_ANSWER = "No answer came."
_disconnected = partial(SwarmgateError, "The library was disconnected while the task ran.")


async def delegate(
    intent: str,
    *,
    files: Files = (),
    data: Any = None,
    capability: str | None = None,
    context: ContextKeys = (),
    task_id: str | None = None,
    cancel_on_leave: bool = False,
) -> Answer:
    """Say what is needed, and wait for the answer.

    `files` are Files or paths, and `data` is JSON. `context` holds keys of the documents that the task needs.
    If the caller stops waiting, an agent that has begun goes on, unless `cancel_on_leave` is set.
    Raises NoAgent if nothing fits, AgentFailed if the agent could not do it, or another Refused.
    """
    link = current_link()
    call = await _mesh_call(a2a.SEND, intent, files, data, capability, context, task_id, cancel_on_leave)
    async with GatedCall(link) as gated:
        with Crossing(_results(link, gated, call, None), link.loop, _disconnected) as results:
            return _answer_in(await results.take())


def delegate_sync(
    intent: str,
    *,
    files: Files = (),
    data: Any = None,
    capability: str | None = None,
    context: ContextKeys = (),
    task_id: str | None = None,
    cancel_on_leave: bool = False,
) -> Answer:
    """`delegate`, for plain threads."""
    link = current_link()
    call = mesh_call(a2a.SEND, intent, files, data, capability, context, task_id, cancel_on_leave)
    gated = GatedCall(link)
    with gated, Crossing(_results(link, gated, call, _loop_of_this_thread()), link.loop, _disconnected) as results:
        return _answer_in(results.take_sync())


async def delegate_stream(
    intent: str,
    *,
    files: Files = (),
    data: Any = None,
    capability: str | None = None,
    context: ContextKeys = (),
    task_id: str | None = None,
) -> AsyncGenerator[Update]:
    """`delegate`, with updates as the agent works. The last has the whole answer.

    The task is sent at the first step. Closing the iterator before the task has ended stops it.
    """
    link = current_link()
    call = await _mesh_call(a2a.STREAM, intent, files, data, capability, context, task_id)
    gated = GatedCall(link)
    updates = Crossing(_updates(link, gated, call, None), link.loop, _disconnected)
    with updates, OpenStream(updates) as stream:
        async with gated:
            update = await updates.take()
        while update is not None:
            with stream.resting(update):
                yield update
            update = await updates.take()


def delegate_stream_sync(
    intent: str,
    *,
    files: Files = (),
    data: Any = None,
    capability: str | None = None,
    context: ContextKeys = (),
    task_id: str | None = None,
) -> Generator[Update]:
    """`delegate_stream`, for plain threads."""
    link = current_link()
    call = mesh_call(a2a.STREAM, intent, files, data, capability, context, task_id)
    gated = GatedCall(link)
    updates = Crossing(_updates(link, gated, call, _loop_of_this_thread()), link.loop, _disconnected)
    with updates, OpenStream(updates) as stream:
        with gated:
            update = updates.take_sync()
        while update is not None:
            with stream.resting(update):
                yield update
            update = updates.take_sync()


async def _mesh_call(method: str, intent: str, files: Files, *others: Any) -> MeshCall:
    """Reading and encoding files would hold up the caller's loop."""
    if files:
        return await asyncio.to_thread(mesh_call, method, intent, files, *others)
    return mesh_call(method, intent, files, *others)


async def _results(
    link: Link, gated: GatedCall, call: MeshCall, blocked_loop: asyncio.AbstractEventLoop | None
) -> AsyncGenerator[MeshResult]:
    async with aclosing(link.gates.delegate(caller_of(gated.task), call, blocked_loop)) as results:
        async for result in results:
            gated.note_pressure("mesh", result.pressure)
            yield result


def _answer_in(only: MeshResult | None) -> Answer:
    if only is None:
        raise AgentFailed(_NO_ANSWER)
    return answer_in(only.result, only.agent)


async def _updates(
    link: Link, gated: GatedCall, call: MeshCall, blocked_loop: asyncio.AbstractEventLoop | None
) -> AsyncGenerator[Update]:
    reader = None
    try:
        async with aclosing(_results(link, gated, call, blocked_loop)) as results:
            async for result, agent, _ in results:
                reader = reader or UpdateReader(agent)
                for update in reader.read(result):
                    yield update
                if reader.state == "auth-required":  # The stream would stay open until the user has signed in.
                    break
    except Pruned:
        record_pruning(gated.task)  # The gated block ends with the first update, and this may come later.
        raise
    if reader is None:
        raise AgentFailed(_NO_ANSWER)
    if call.task_id and not reader.whole.saw_whole_task:
        with suppress(SwarmgateError):  # The work is done, and its answer must not be lost.
            async for stored in link.gates.delegate(caller_of(gated.task), reading_of(call.task_id), blocked_loop):
                reader.whole.add_earlier_turns(stored.result)
    yield reader.last_update()


def _loop_of_this_thread() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
