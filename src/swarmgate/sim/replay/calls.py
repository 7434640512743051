"""Makes recorded calls at a node, as its HTTP server would have made them."""

import asyncio
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from swarmgate.assembly import Node
from swarmgate.config import schema
from swarmgate.core.endings import Ending
from swarmgate.core.knobs import Knobs
from swarmgate.core.priority import BY_LABEL, LABELS, Priority
from swarmgate.core.record import Caller, CallRecord, Kind
from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.dialects.wire import ModelRequest
from swarmgate.runtime.calls.model import ModelCall
from swarmgate.runtime.calls.tool import ToolCall
from swarmgate.runtime.keys.rights import rights_of
from swarmgate.runtime.model_gates import has_an_account_for_each_key
from swarmgate.server.http.trust import has_scope, may_use_name
from swarmgate.sim.kit.routes import BYTES_PER_TOKEN, SizedPrompt
from swarmgate.sim.replay.provider import RecordedAnswer
from swarmgate.sim.replay.recorded import RecordedCall

FORBIDDEN = "forbidden"  # The live gateway answers such a call with 403.


@dataclass
class _RecordedPrompt(SizedPrompt):
    """The text is gone, so the classifier's verdict stands in for it."""

    verdict: Priority | None = None

    def opening_text(self) -> str:
        return "" if self.verdict is None else LABELS[self.verdict]


class CallMaker:
    """Each call says only what its caller said. Priorities, caps and budgets are then the node's own work."""

    def __init__(self, node: Node, classifier_max_priority: Priority | None) -> None:
        """`classifier_max_priority` is None if the config has no classifier."""
        self.calls_of_unlisted_keys = 0
        self.unlisted_targets: Counter[str] = Counter()  # Tools, and the providers of calls that were never answered.
        self.gates_asked: set[tuple[Kind, str]] = set()  # Those that a call asked for, or was sent through.
        self._node = node
        self._keys = {key.name: rights_of(key, node.config.teams) for key in node.config.keys}
        if classifier_max_priority is not None:

            async def recorded_verdict(label: str) -> Priority:
                return max(BY_LABEL[label], classifier_max_priority)

            node.models.classify = recorded_verdict

    async def make(self, answer: RecordedAnswer, conversation: str, turn: int) -> CallRecord | None:
        """Returns when the call has ended. It has no record if the config has no gate for it."""
        call = answer.call
        record = CallRecord(call.kind, _caller_of(call), call.model, self._node.clock.wall())
        config = self._node.config
        target = call.model if call.kind == "tool" else call.model.partition("/")[0]
        if target not in (config.tools if call.kind == "tool" else config.providers):
            self.unlisted_targets[call.model] += 1
            await asyncio.sleep(call.served_seconds or 0.0)
            return None
        if not self._apply_key(record.caller):
            record.outcome = FORBIDDEN
            record.priority = Priority.STANDARD if call.priority is None else call.priority
            return record
        with suppress(Refusal):  # The record says why.
            if call.kind == "tool":
                await self._call_tool(call, record)
            else:
                await self._call_model(answer, record, conversation, turn)
        return record

    def _apply_key(self, caller: Caller) -> bool:
        """Returns whether its key may make this call."""
        key = self._keys.get(caller.key)
        if key is None:
            if self._keys:
                self.calls_of_unlisted_keys += 1
            # It may have been made at run time. Its own settings are then unknown, but those of its team apply.
            key = rights_of(schema.Key(caller.key, team=caller.team), self._node.config.teams)
        key.apply_to(caller)
        if caller.agent_is_inferred and not may_use_name(key, caller.agent):
            caller.agent = ""
            caller.agent_is_inferred = False
        return has_scope(key, "call") and may_use_name(key, caller.agent)

    async def _call_tool(self, call: RecordedCall, record: CallRecord) -> None:
        self.gates_asked.add(("tool", call.model))
        async with ToolCall(self._node.scheduler, record).admitted() as attempt:
            await asyncio.sleep(call.served_seconds or 0.0)
            attempt.end(Ending.ANSWERED)

    async def _call_model(self, answer: RecordedAnswer, record: CallRecord, conversation: str, turn: int) -> None:
        call = answer.call
        provider, _, name = call.model.partition("/")
        size_bytes = round(call.input_tokens * BYTES_PER_TOKEN)
        prompt = _RecordedPrompt(conversation, turn, size_bytes, bool(call.signed), call.classified_priority)
        request = ModelRequest(b"", Knobs(name, call.asked_effort or None, max_tokens=call.cap), prompt)
        # An embedding takes no step. A ledger shows one only by its answer, which is whole and has no tokens.
        request.generates = not (call.served_by and call.outcome == "ok" and not call.output_tokens)
        account = call.account if has_an_account_for_each_key(self._node.config.providers[provider]) else ""
        try:
            model_call = ModelCall(self._node.models, record, request, provider, account)
        except BadCall as cause:
            raise ValueError(str(cause)) from None
        except Refusal as refusal:  # There are too many gates.
            record.outcome = refusal.reason.value
            return
        model_call.size_bytes = size_bytes
        self._note_gates(call.model, account)
        try:
            await model_call.run(answer)
        except BadCall as cause:
            if cause.status != 403:
                raise
            record.outcome = FORBIDDEN  # Its key or its team may not use the model.
            return
        if record.served_by != call.model:
            self._note_gates(record.served_by, account if record.served_by.startswith(f"{provider}/") else "")

    def _note_gates(self, model: str, account: str) -> None:
        provider, _, name = model.partition("/")
        for gate in self._node.models.catalog.entry(provider, name, account).pool.gates:
            self.gates_asked.add(("model", gate.name))


def _caller_of(call: RecordedCall) -> Caller:
    return Caller(
        key=call.key,
        team=call.team,
        agent=call.agent,
        task=call.task,
        priority=call.priority,
        priority_source="header",
        difficulty=call.difficulty,
        max_wait_seconds=call.max_wait_seconds,
        deadline_seconds=call.deadline_seconds,
        speculative=bool(call.speculative),
        pin=bool(call.pinned),
        agent_is_inferred=bool(call.agent_is_inferred),
        task_is_inferred=bool(call.task_is_inferred),
        has_nominal_cap=bool(call.has_nominal_cap),
    )
