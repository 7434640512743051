"""How a call sleeps on its tickets, and the three things that end a wait early: its time, its deadline and pruning."""

import asyncio
import math
from collections.abc import Sequence

from swarmgate.core.advice import Advice
from swarmgate.core.cost import NOTHING
from swarmgate.core.gate.ticket import RUNNING, WAITING, Ticket
from swarmgate.core.limits.limit import CONCURRENCY, CONCURRENT_TOKENS
from swarmgate.core.record import CallRecord, Wait
from swarmgate.core.refusal import Reason, Refusal
from swarmgate.core.tasks import past_deadline
from swarmgate.runtime.calls.call import Call
from swarmgate.runtime.calls.choice import REVIEW_SECONDS
from swarmgate.runtime.live_gate import LiveGate
from swarmgate.runtime.waiting_room import Queue, QueuedTicket, Sleeper

_REVIEWS_PER_SECOND_MAX = 2_000  # Over all the tickets that wait at a node.
_FIRST_REPLY_SECONDS = 1.0
_SLEEP_SECONDS_MIN = 0.002
_SOON_SECONDS = 1.0


def spaced_out(call: Call, seconds: float) -> float:
    """The time until a review. It grows with the queue, so that reviews cannot use up a crowded node."""
    return max(seconds, call.waiting_room.tickets / _REVIEWS_PER_SECOND_MAX)


def check_not_pruned(call: Call) -> None:
    """Raises Refusal for a speculative call that meets too much pressure."""
    if not call.caller.speculative:
        return
    pressure = call.record_pressure()
    if call.record.advice is Advice.PRUNE:
        cause = f"Pressure is {pressure:.2f}, so speculative work is dropped."
        raise Refusal(Reason.PRUNED, f"{cause} Go on without it.")


async def sleep_on(call: Call, waiting: Sequence[QueuedTicket], seconds: float) -> None:
    """Return when one of the tickets is granted or refused, or after `seconds` at the latest. Raises Refusal."""
    _note_wait(call.record, waiting, 0.0)  # By the time that it wakes, what blocks it may be gone.
    seconds = min(seconds, _seconds_it_may_wait(call, waiting))
    if call.caller.speculative:
        seconds = min(seconds, spaced_out(call, REVIEW_SECONDS))
    loop = asyncio.get_running_loop()
    woken = loop.create_future()

    def wake() -> None:
        if not woken.done():
            woken.set_result(None)

    for _, ticket in waiting:
        ticket.wake = wake
    timer = loop.call_later(seconds, wake)
    tasks = list(call.task.and_ancestors()) if call.task else []
    for task in tasks:
        task.waiting_calls += 1
    began_at = call.now()
    call.waiting_at = waiting
    call.waiting_room.sleepers[call] = Sleeper(waiting, began_at - call.record.queued_seconds)
    try:
        await woken
    finally:
        call.waiting_at = ()
        del call.waiting_room.sleepers[call]
        for task in tasks:
            task.waiting_calls -= 1
        timer.cancel()
        _note_wait(call.record, waiting, call.now() - began_at)
    check_not_pruned(call)


async def back_off(call: Call, gate: LiveGate, seconds: float) -> None:
    """Wait before the next attempt at this gate, unless the node only observes by now. Raises Refusal."""
    call.scheduler.check_open()
    if not call.scheduler.enforces:
        return
    queue = gate.backing_off
    ends_at = call.now() + seconds
    ticket = Ticket(call.record.priority, NOTHING, size_bytes=call.size_bytes)
    call.scheduler.open_calls.admit(ticket, queue, queue.submit)
    try:
        call.scheduler.make_room(ticket, queue)
        while ticket.state is WAITING and (seconds := ends_at - call.now()) >= _SLEEP_SECONDS_MIN / 2:
            await sleep_on(call, [QueuedTicket(queue, ticket)], seconds)
            if not call.scheduler.enforces:
                break
    finally:
        if ticket.state is WAITING:
            queue.close(ticket, NOTHING)
    if ticket.refusal:
        raise ticket.refusal


def foreseen_refusal(call: Call) -> Refusal | None:
    """For a call that waits now, and whose time will run out before any of its queues can serve it."""
    seconds = min((queue.least_wait_seconds(ticket) for queue, ticket in call.waiting_at), default=0.0)
    if seconds <= max(0.0, call.wait_seconds_left):
        return None
    queue = call.waiting_at[0].queue
    cause = f"This call would wait {seconds:.0f} s more on {queue.describe(queue.blocked_on)}, longer than it may."
    return Refusal(Reason.WAITED_TOO_LONG, f"{cause} Retry, and it will have its place back.", _SOON_SECONDS)


def _note_wait(record: CallRecord, waiting: Sequence[QueuedTicket], seconds: float) -> None:
    """The record names the queue in which the call has waited longest, and among equals the one that granted it."""
    record.queued_seconds += seconds
    for queue, ticket in sorted(waiting, key=lambda queued: queued.ticket.state is RUNNING):
        wait = _wait_in(record, queue)
        wait.seconds += seconds
        wait.blocked_on = ticket.waited_on or queue.blocked_on or wait.blocked_on
        if wait.blocked_on and all(wait.seconds >= each.seconds for each in record.waits.values() if each.blocked_on):
            record.waited_at = _owner_of_limit(queue, wait.blocked_on)
            record.waited_on = wait.blocked_on


def _owner_of_limit(queue: Queue, limit: str) -> str:
    """Slots that all keys share belong to the shared gate, and status counts their queue there too."""
    is_for_room = limit in (CONCURRENCY, CONCURRENT_TOKENS)
    if is_for_room and isinstance(queue, LiveGate) and queue.core.policy.slots_are_shared:
        return queue.label
    return queue.name


def _wait_in(record: CallRecord, queue: Queue) -> Wait:
    """A gate and its queue for retries have one name."""
    return record.waits.setdefault((type(queue), queue.name), Wait())


def _seconds_it_may_wait(call: Call, waiting: Sequence[QueuedTicket]) -> float:
    """Raises Refusal if there are none left."""
    queue = waiting[0].queue
    seconds = call.wait_seconds_left
    if call.task:
        seconds_to_deadline = call.task.ends_at - call.wall()
        if seconds_to_deadline <= 0:
            raise past_deadline(call.task)
        seconds = min(seconds, seconds_to_deadline)
    if seconds <= 0 and not any(_awaits_first_reply(each, call.now()) for each in waiting):
        raise _waited_too_long(call, queue)
    return max(seconds, _SLEEP_SECONDS_MIN)


def _awaits_first_reply(queued: QueuedTicket, now: float) -> bool:
    """A shared store answers a moment later, and even a call that will not wait at all is owed that answer."""
    return not queued.queue.blocked_on and now - queued.ticket.submitted_at < _FIRST_REPLY_SECONDS


def _waited_too_long(call: Call, queue: Queue) -> Refusal:
    record = call.record
    seconds = queue.retry_after_seconds(record.priority)
    cause = f"This call waited {record.queued_seconds:.1f} s on {queue.describe(_wait_in(record, queue).blocked_on)}"
    return Refusal(Reason.WAITED_TOO_LONG, f"{cause}, as long as it may. Retry in {math.ceil(seconds)} s.", seconds)
