"""One task, from its wait for an agent until it gives the agent's slot back.

A task can outlive the HTTP request that began it, and keeps its agent's slot until it stops or is interrupted.
So it runs in a coroutine of its own, and its caller receives the replies only for as long as the caller stays.
"""

import logging
from contextlib import aclosing
from dataclasses import dataclass

from multidict import CIMultiDict

from swarmgate.core.endings import Ending
from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.dialects import a2a
from swarmgate.dialects.bodies import Json, as_object, too_deep_error
from swarmgate.dialects.jsonrpc import RpcError
from swarmgate.mesh.agent_call import AgentAttempt, AgentCall
from swarmgate.mesh.agent_client import UNREACHED
from swarmgate.mesh.agent_endings import describe, ending_of_error, ending_of_state
from swarmgate.mesh.forwarder import Forwarder
from swarmgate.mesh.registry import Agent
from swarmgate.mesh.reply_channel import ReplyChannel
from swarmgate.mesh.request import CONTEXT_HEADER, MeshRequest
from swarmgate.mesh.task_poller import LOST, TaskPoller
from swarmgate.runtime.task_tracker import TaskTracker
from swarmgate.transport.connections import NETWORK_ERRORS

HOLD_SECONDS_MAX = 6 * 3600.0
# This limit applies when an agent was asked to finish a task before it replied, and replied without finishing it.
UNFINISHED_HOLD_SECONDS_MAX = 600.0
_NOT_SENT_AGAIN = "The task may have run, so it was not sent again."

log = logging.getLogger(__name__)


@dataclass
class Delegation:
    """Sends one task to an agent, passes the replies to the caller, and holds the slot while the task is active."""

    request: MeshRequest
    call: AgentCall
    required_agent: Agent | None  # A follow-up may go only to this agent.
    replies: ReplyChannel
    forwarder: Forwarder
    poller: TaskPoller
    task_tracker: TaskTracker
    attempt: AgentAttempt | None = None  # The latest that was admitted.

    async def run(self) -> None:
        """Nobody awaits this coroutine's result, so its errors go to the caller through `replies`."""
        try:
            await self._delegate()
        except RecursionError:
            await self.replies.send(too_deep_error())
        except Exception:
            # Other background work starts again after an error. This must not, or the task could run twice.
            log.exception("Delegating a task failed.")
            await self.replies.send(RpcError(a2a.BAD_AGENT_REPLY, f"The gateway failed. {_NOT_SENT_AGAIN}"))
        finally:
            self.replies.end_nowait()

    @property
    def holds_slot(self) -> bool:
        return self.attempt is not None and not self.attempt.has_ended

    async def _delegate(self) -> None:
        request = self.request
        try:
            with self.call:
                await self.call.prepare(self.required_agent)
                while True:
                    async with self.call.admitted() as self.attempt:
                        was_reached = await self._run_attempt(self.attempt)
                    if was_reached or not self.replies.has_receiver:
                        return
        except (Refusal, BadCall) as error:
            await self.replies.send(error)
            # A task that was interrupted, as when its parent is cancelled, must also be stopped at the agent.
            if self.attempt and request.progress and request.task_is_active:
                await self.poller.cancel(self.attempt.agent, request.progress.task_id, request.headers)

    async def _run_attempt(self, attempt: AgentAttempt) -> bool:
        """Return False if the agent could not be reached, so that the task certainly did not arrive."""
        agent = attempt.agent
        with self.task_tracker.opened_to(agent.listing.owner, self.request.caller):
            try:
                ending = await self._pass_replies(attempt)
            except UNREACHED:
                attempt.end(Ending.UNREACHED)
                return False
            except NETWORK_ERRORS as error:
                ending, cause = describe(error, agent.name)
                await self.replies.send(RpcError(a2a.BAD_AGENT_REPLY, f"{cause} {_NOT_SENT_AGAIN}"))
            await self.replies.send(None)
            if attempt.has_ended:
                return True
            state = await self._wait_for_final_state(agent, reply_broke=ending is Ending.BROKEN)
        if ending is Ending.ANSWERED:
            ending = Ending.LOST if state == LOST else ending_of_state(state)
        attempt.end(ending)
        return True

    async def _pass_replies(self, attempt: AgentAttempt) -> Ending:
        """Pass replies on until the task stops, and return how the attempt has gone so far.

        An agent may keep its stream open after the task has stopped, and the slot must not wait for that.
        """
        ending = Ending.ANSWERED
        async with aclosing(self.forwarder.forward(attempt.agent, self.request, self._headers())) as replies:
            async for reply in replies:
                if "error" in reply:
                    ending = ending_of_error(reply["error"])
                await self.replies.send(reply)
                state = _stopped_state(reply)
                if state is None:
                    continue
                if state != "auth-required" or not self.replies.has_receiver:
                    break
                # The same stream goes on once the user has signed in. That can take long, so the slot is freed.
                if not attempt.has_ended:
                    attempt.end(ending)
        return ending

    async def _wait_for_final_state(self, agent: Agent, *, reply_broke: bool) -> str | None:
        """The task's last state. If the task is still active after the agent's reply, poll until it stops."""
        request = self.request
        if request.progress is None:
            return None
        if not request.task_is_active:
            return request.progress.state
        is_expected_to_go_on = request.returns_at_once or reply_broke
        seconds = HOLD_SECONDS_MAX if is_expected_to_go_on else UNFINISHED_HOLD_SECONDS_MAX
        return await self.poller.wait_until_stopped(agent, request.progress.task_id, request.headers, seconds)

    def _headers(self) -> CIMultiDict[str]:
        """The agent is told the priority and the task, so that its own calls inherit them and can borrow its slot."""
        caller = self.request.caller
        context_keys = self.request.query.context
        headers = self.request.headers.copy()
        headers["x-swarmgate-priority"] = str(self.call.record.priority)
        headers["x-swarmgate-task"] = caller.task
        if context_keys:
            headers[CONTEXT_HEADER] = ",".join(context_keys)
        if caller.speculative:
            headers["x-swarmgate-speculative"] = "true"
        return headers


def _stopped_state(reply: Json) -> str | None:
    """The state in which the task stopped, if this reply is a status update that says so."""
    result = as_object(reply.get("result"))
    if a2a.kind_and_payload(result)[0] != "statusUpdate":
        return None
    state = a2a.progress_of(result).state
    return None if state in a2a.ACTIVE_STATES else state
