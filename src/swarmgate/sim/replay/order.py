"""When each call of a replay begins.

A caller that gets its answer sooner also makes its next call sooner. So a call does not come at its recorded time if
it followed other calls. It comes after those have ended in the replay, and after the pause that was recorded.

- A call follows the last call of its conversation.
- A task's calls fall into rounds, between which the task had no call open. A call that begins a conversation follows
  the whole round before its own. So does one whose conversation sat that round out, as while a tool was called.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from swarmgate.core.tasks import TASK_TTL_SECONDS
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.replay.provider import recorded_end
from swarmgate.sim.replay.recorded import RecordedCall

MakeCall = Callable[[RecordedCall, int], Awaitable[None]]  # It takes a call, and its turn in its conversation.


@dataclass(slots=True, eq=False)
class _Round:
    """Calls of one task that overlapped in the recording."""

    recorded_end: float
    before: "_Round | None"
    calls_left: int = 0
    ended_at: float = 0.0  # In the replay, once no call is left.
    on_end: list[Callable[[], object]] = field(default_factory=list)

    def note_call_ended(self) -> None:
        self.calls_left -= 1
        if not self.calls_left:
            self.ended_at = virtual_time.now()
            while self.on_end:
                self.on_end.pop(0)()

    async def wait(self) -> None:
        if self.calls_left:
            ended = asyncio.Event()
            self.on_end.append(ended.set)
            await ended.wait()


class _Turn(NamedTuple):
    call: RecordedCall
    round: _Round | None
    follows: _Round | None


async def play(calls: list[RecordedCall], begin_conversation: Callable[[], MakeCall]) -> None:
    """Make every call, in virtual time. `calls` are in order of time, and the first comes at once."""

    async def converse(turns: list[_Turn]) -> None:
        make_call = begin_conversation()
        last_end = turns[0].call.at
        for number, (call, own_round, follows) in enumerate(turns):
            if follows:
                await follows.wait()
                await asyncio.sleep(follows.ended_at + call.at - follows.recorded_end - virtual_time.now())
            else:
                await asyncio.sleep(call.at - last_end)
            await make_call(call, number)
            last_end = recorded_end(call)
            if own_round:
                own_round.note_call_ended()

    async with asyncio.TaskGroup() as group:

        def starter(turns: list[_Turn]) -> Callable[[], object]:
            return lambda: group.create_task(converse(turns))

        # A conversation gets its asyncio task only when it is due, since there may be millions.
        independent = []
        for turns in _conversations(calls):
            if follows := turns[0].follows:
                follows.on_end.append(starter(turns))
            else:
                independent.append(turns)
        for turns in independent:
            await asyncio.sleep(turns[0].call.at - calls[0].at - virtual_time.now())
            group.create_task(converse(turns))


def _conversations(calls: list[RecordedCall]) -> list[list[_Turn]]:
    conversations: dict[Hashable, list[_Turn]] = defaultdict(list)
    latest_rounds: dict[Hashable, _Round] = {}
    for number, call in enumerate(calls):
        turns = conversations[(call.key, call.conversation) if call.conversation else number]
        own_round = _join_round(latest_rounds, call)
        follows = own_round.before if own_round else None
        if turns and turns[-1].round in (own_round, follows):
            follows = None
        turns.append(_Turn(call, own_round, follows))
    return list(conversations.values())


def _join_round(latest_rounds: dict[Hashable, _Round], call: RecordedCall) -> _Round | None:
    """A CSV does not say when its calls ended, so it shows no rounds."""
    if not call.task or call.ended_at is None:
        return None
    task = (call.key, call.root_task)
    latest = latest_rounds.get(task)
    if latest is None or call.at > latest.recorded_end:
        is_same_run = latest is not None and call.at - latest.recorded_end < TASK_TTL_SECONDS
        latest = latest_rounds[task] = _Round(call.ended_at, latest if is_same_run else None)
    latest.recorded_end = max(latest.recorded_end, call.ended_at)
    latest.calls_left += 1
    return latest
