"""One task, from its wait for an agent until it gives the agent's slot back.

A task can outlive the HTTP request that began it, and keeps its agent's slot until it stops or is interrupted.
So it runs in a coroutine of its own, and its caller receives the replies only for as long as the caller stays.
"""

import asyncio
import logging
from contextlib import aclosing
from typing import NamedTuple

from multidict import CIMultiDict

from swarmgate.core.endings import Ending
from swarmgate.core.refusal import BadCall, Reason, Refusal
from swarmgate.dialects import a2a
from swarmgate.dialects.bodies import Json, as_object, objects_in, too_deep_error
from swarmgate.dialects.jsonrpc import RpcError
from swarmgate.mesh.agents.agent_client import UNREACHED
from swarmgate.mesh.agents.agent_endings import describe, ending_of_error, ending_of_state
from swarmgate.mesh.routing.agent_call import AgentAttempt, AgentCall
from swarmgate.mesh.tasks.cancellations import CANCELLED, AgentKnows, Cancellations
from swarmgate.mesh.tasks.follow_ups import FollowUps, Target
from swarmgate.mesh.tasks.forwarder import Forwarder
from swarmgate.mesh.tasks.held_task import HeldTask
from swarmgate.mesh.tasks.late_answers import LateAnswers
from swarmgate.mesh.tasks.reply_channel import ReplyChannel
from swarmgate.mesh.tasks.request import CONTEXT_HEADER, MeshRequest
from swarmgate.mesh.tasks.task_poller import TaskPoller
from swarmgate.mesh.tasks.task_records import TaskRecords
from swarmgate.mesh.tasks.task_sender import TaskSender
from swarmgate.transport.connections import NETWORK_ERRORS

HOLD_SECONDS_MAX = 6 * 3600.0
# This limit applies when an agent was asked to finish a task before it replied, and replied without finishing it.
UNFINISHED_HOLD_SECONDS_MAX = 600.0
# A cancelled task waits this long for its agent's last event, or for the id without which the agent cannot be told.
CANCEL_GRACE_SECONDS = 0.5
_NOT_SENT_AGAIN = "The task may have run, so it was not sent again."

log = logging.getLogger(__name__)


class Services(NamedTuple):
    """What all of a node's delegations share."""

    records: TaskRecords
    answers: LateAnswers
    follow_ups: FollowUps
    sender: TaskSender
    poller: TaskPoller
    cancellations: Cancellations


class Delegation:
    """Sends one task to an agent, passes the replies to the caller, and holds the slot while the task is active."""

    def __init__(self, request: MeshRequest, call: AgentCall, target: Target, services: Services) -> None:
        self.replies = ReplyChannel()
        self.task = HeldTask(request, target, services.records, services.answers)
        self._request = request
        self._call = call
        self._target = target
        self._record = target.record
        self._services = services
        self._attempt: AgentAttempt | None = None  # The latest that was admitted.
        self._may_have_arrived = False
        self._cancelled: AgentKnows | None = None
        self._caller_has_left = False
        self._got_answer = False  # Whether any of the agent's results has said something.

    @property
    def is_waiting(self) -> bool:
        return bool(self._call.waiting_at)

    @property
    def is_cancelled(self) -> bool:
        return self._cancelled is not None

    @property
    def holds_slot(self) -> bool:
        return self._attempt is not None and not self._attempt.has_ended

    async def run(self) -> None:
        """Nobody awaits this coroutine's result, so its errors go to the caller through `replies`."""
        records = self._services.records
        records.hold(self._record)
        try:
            with self._services.cancellations.watching(self._record.id, self.cancel):
                await self._delegate()
        except RecursionError:
            await self._fail(too_deep_error())
        except Exception:
            # Other background work starts again after an error. This must not, or the task could run twice.
            log.exception("Delegating a task failed.")
            await self._fail(RpcError(a2a.BAD_AGENT_REPLY, f"The gateway failed. {_NOT_SENT_AGAIN}"))
        finally:
            records.release(self._record)
            self.replies.end_nowait()

    def cancel(self, agent_knows: AgentKnows) -> None:
        """End the task wherever it is. Its caller gets it back as canceled."""
        if self._cancelled:
            return
        self._cancelled = agent_knows
        if self._awaits_agents_word():
            asyncio.get_running_loop().call_later(CANCEL_GRACE_SECONDS, self._interrupt)
        else:
            self._interrupt()

    def note_caller_left(self) -> None:
        """A caller that was waiting for the task's end has gone, and the task goes on."""
        self._caller_has_left = True
        if self._attempt and self.holds_slot:
            self._attempt.note_caller_left()

    def _awaits_agents_word(self) -> bool:
        if not (self._attempt and self._may_have_arrived):
            return False
        if self._record.agents_id:
            return self._cancelled is AgentKnows.CONFIRMED
        return self._target.is_named_early

    def _interrupt(self) -> None:
        if not self._record.is_finished:
            self._call.interrupt(Refusal(Reason.CANCELLED, CANCELLED))

    def _check_not_cancelled(self) -> None:
        """Raises Refusal, unless the agent is about to end the task itself."""
        if self._cancelled and not self._record.is_finished and not self._awaits_agents_word():
            raise Refusal(Reason.CANCELLED, CANCELLED)

    async def _delegate(self) -> None:
        try:
            with self._call:
                self._check_not_cancelled()
                await self._call.prepare(self._target.agent)
                while not self._may_have_arrived:
                    self.task.note_waiting()
                    self._check_not_cancelled()
                    if self._attempt and not (self.replies.has_receiver or self.task.is_announced):
                        self.task.note_end("canceled", "Its caller left before an agent had been reached.")
                        return
                    async with self._call.admitted() as self._attempt:
                        await self._run_attempt(self._attempt)
        except (Refusal, BadCall, RpcError) as error:
            await self._end_early(error)

    async def _end_early(self, error: Exception) -> None:
        # A task that was interrupted, as when its parent is cancelled, must also be stopped at the agent.
        if self._may_have_arrived and self._record.is_active and self._cancelled in (None, AgentKnows.NOTHING):
            self._services.cancellations.tell_agent_later(self._record, self._request)
        if self._cancelled:
            last = self.task.cancelled(agent_confirmed=self._cancelled is AgentKnows.CONFIRMED)
            await self.replies.send(last)
        else:
            await self.replies.send(self.task.refused(error))

    async def _fail(self, error: Exception) -> None:
        self.task.note_end("failed", str(error))
        await self.replies.send(error)

    async def _run_attempt(self, attempt: AgentAttempt) -> None:
        agent = attempt.agent
        if self._target.is_follow_up:
            await self._check_still_open(attempt)
        self._may_have_arrived = True
        Forwarder.note_sending(agent, self._request, self._record)
        self.task.note_sent()
        if self._caller_has_left:
            attempt.note_caller_left()
        with self._call.scheduler.task_tracker.opened_to(agent.listing.owner, self._request.caller):
            try:
                ending = await self._pass_replies(attempt)
            except UNREACHED:
                self._note_unreached(attempt)
                return
            except NETWORK_ERRORS as error:
                ending, cause = describe(error, agent.name)
                await self._fail(RpcError(a2a.BAD_AGENT_REPLY, f"{cause} {_NOT_SENT_AGAIN}"))
            self.task.note_end("failed", f"{agent.name} did not say how the task ended.")
            await self.replies.send(None)
            if attempt.has_ended:
                return
            await self._wait_until_stopped(reply_broke=ending is Ending.BROKEN)
        attempt.end(self._ending_of_task() if ending is Ending.ANSWERED else ending)

    async def _check_still_open(self, attempt: AgentAttempt) -> None:
        try:
            await self._services.follow_ups.check_still_open(self._record)
        except RpcError:
            attempt.end(Ending.NOT_SENT)
            raise

    def _note_unreached(self, attempt: AgentAttempt) -> None:
        """The task certainly did not arrive, so it may be tried again."""
        self._may_have_arrived = False
        if not self._target.is_follow_up:
            self._record.listing = None
        attempt.end(Ending.UNREACHED)

    async def _pass_replies(self, attempt: AgentAttempt) -> Ending:
        """Pass replies on until the task stops, and return how the attempt has gone so far.

        An agent may keep its stream open after the task has stopped, and the slot must not wait for that.
        """
        ending = Ending.ANSWERED
        replies = self._services.sender.send(attempt.agent, self._request, self._target, self._headers())
        async with aclosing(replies):
            async for reply in replies:
                if "error" in reply:
                    ending = ending_of_error(reply["error"])
                else:
                    self._got_answer |= _is_answer(reply["result"])
                for_caller = self.task.replies_for(reply)
                for each in for_caller:
                    await self.replies.send(each)
                self._check_not_cancelled()
                if not _says_stopped(reply):
                    continue
                if self._record.state != "auth-required" or not self.replies.has_receiver:
                    break
                # The same stream goes on once the user has signed in. That can take long, so the slot is freed.
                if not attempt.has_ended:
                    attempt.end(ending)
        return ending

    async def _wait_until_stopped(self, *, reply_broke: bool) -> None:
        """If the task is still active after the agent's reply, poll until it stops."""
        if self._record.is_active:
            is_expected_to_go_on = self._request.returns_at_once or reply_broke
            seconds = HOLD_SECONDS_MAX if is_expected_to_go_on else UNFINISHED_HOLD_SECONDS_MAX
            await self._services.poller.wait_until_stopped(self._record, self._request.headers, seconds)

    def _ending_of_task(self) -> Ending:
        # A follow-up may itself ask for the end, or cross with a cancellation that its agent hears of first.
        may_be_asked_for = self.is_cancelled or self._target.is_follow_up
        if not self._got_answer or (self._target.first_state == "canceled" and not may_be_asked_for):
            return Ending.WORK_FAILED
        if not self.task.agent_gave_state:
            return ending_of_state(None)
        if self._record.is_active or self._record.cause:
            return Ending.LOST
        return ending_of_state(self._record.state)

    def _headers(self) -> CIMultiDict[str]:
        """The agent is told the priority and the task, so that its own calls inherit them and can borrow its slot."""
        caller = self._request.caller
        context_keys = self._request.query.context
        headers = self._request.headers.copy()
        headers["x-swarmgate-priority"] = str(self._call.record.priority)
        headers["x-swarmgate-task"] = caller.task
        if context_keys:
            headers[CONTEXT_HEADER] = ",".join(context_keys)
        if caller.speculative:
            headers["x-swarmgate-speculative"] = "true"
        return headers


def _is_answer(result: Json) -> bool:
    """Whether it has a task's state, or is a message or an artifact with parts."""
    kind, payload = a2a.kind_and_payload(result)
    if kind == "message":
        return bool(objects_in(payload.get("parts")))
    if kind == "artifactUpdate":
        return bool(objects_in(as_object(payload.get("artifact")).get("parts")))
    return a2a.progress_of(result).state is not None


def _says_stopped(reply: Json) -> bool:
    """Whether the reply is a status update that says that the task has stopped."""
    if "result" not in reply or a2a.kind_and_payload(reply["result"])[0] != "statusUpdate":
        return False
    return a2a.progress_of(reply["result"]).state not in (None, *a2a.ACTIVE_STATES)
