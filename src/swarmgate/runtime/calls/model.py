"""A call to a model: find its conversation, plan it, make attempts until one is delivered, and learn from that one."""

from collections.abc import Callable, Hashable
from functools import reduce
from typing import TypeVar

from swarmgate.core.cost import Usage
from swarmgate.core.endings import MAY_BE_A_PROMPTS_OWN, Ending
from swarmgate.core.estimate import Estimate
from swarmgate.core.health.breaker import ServiceDown
from swarmgate.core.prices import HOUR_CACHE_WRITES, SHORT_CACHE_WRITES
from swarmgate.core.record import CallRecord
from swarmgate.core.refusal import Reason, Refusal
from swarmgate.core.steps import lowering
from swarmgate.core.steps.inputs import CallFacts, Plan, ServedAt, any_place
from swarmgate.core.steps.savings import cap_floor_after_truncation, dollars_saved
from swarmgate.core.steps.step import Step
from swarmgate.dialects.ratelimits import ending_of, status_of
from swarmgate.dialects.streams import usage_of
from swarmgate.dialects.wire import ModelRequest, ReplySummary
from swarmgate.runtime.budgets.refusals import OverBudget
from swarmgate.runtime.calls.attempt import Attempt
from swarmgate.runtime.calls.call import Call, FoundPriority
from swarmgate.runtime.calls.choice import Destination
from swarmgate.runtime.calls.deployment_choice import DeploymentChoice
from swarmgate.runtime.calls.model_choice import ModelChoice, ReachableModels
from swarmgate.runtime.calls.model_retries import Retries
from swarmgate.runtime.calls.model_turn import CurrentTurn
from swarmgate.runtime.calls.models import Models
from swarmgate.runtime.calls.unchanged import goes_unchanged
from swarmgate.runtime.calls.upstream import Dispatch, Reply, Upstream
from swarmgate.runtime.calls.waiting import back_off, spaced_out
from swarmgate.runtime.conversations import scope_of

T = TypeVar("T")

OUTAGE_WAIT_SECONDS = 3.0  # Longer than the gap between two probes, with the time for one to be accepted.
_OUTAGE_REVIEW_SECONDS = 0.1
_ANSWERS = (Ending.ANSWERED, Ending.IN_BACKGROUND)
# From an attempt in the flex tier, none of these says anything about the other tiers.
_REFUSALS = (Ending.THROTTLED, Ending.OVERLOADED, Ending.FAILED, Ending.OUT_OF_MONEY, Ending.NOT_SERVED)


class ModelCall(Call):
    """`run` takes it from arrival to its record."""

    _turn: CurrentTurn

    def __init__(
        self,
        models: Models,
        record: CallRecord,
        request: ModelRequest,
        provider: str,
        account: str,
        suits: Callable[[ServedAt], bool] = any_place,
    ) -> None:
        """Raises BadCall for an unknown provider or a malformed model name."""
        super().__init__(models.scheduler, record, len(request.body))
        self._models = models
        self._request = request
        self._suits = suits
        self._reachable = ReachableModels(models.catalog, provider, account)
        self._asked_entry = models.catalog.entry(provider, request.knobs.model, account)
        self._asked = self._asked_entry.profile
        self.asked = self._asked_entry.pool
        self._asked_is_spent = False  # A budget of the model that was asked for has refused the call.

    async def run(self, upstream: Upstream[T]) -> T:
        """Returns what the delivery of the last reply returns, which may be an error's. Raises Refusal."""
        try:
            return await self._run(upstream)
        finally:
            self._models.kept_places.keep_for(self)

    async def _run(self, upstream: Upstream[T]) -> T:
        with self:
            # The choice points at this call. Were it an attribute, that cycle would keep the prompt in memory.
            choice = await self._prepare()
            retries = Retries(self, choice, self._models.rng)
            while True:
                with Attempt(self) as attempt:
                    dispatch = self._dispatch(choice, await self._admit(attempt, choice))
                    reply = await self._send(upstream, dispatch, attempt, choice)
                    if reply.ending is None:
                        return await self._deliver_as_it_comes(reply, attempt, dispatch)
                    ending = self._end(attempt, reply, dispatch, has_read_it_all=True)
                if self._goes_again_otherwise(choice, dispatch, reply):
                    continue
                if ending in _ANSWERS or ending is Ending.REJECTED:
                    break
                if not retries.prepare_another(dispatch.deployment, ending, attempt.fate, reply.retry_after_seconds):
                    reply.suppress_sdk_retry = ending is Ending.OUT_OF_MONEY and self.scheduler.enforces
                    break
            self.record_pressure()
            return await reply.deliver(self.record)

    def _goes_again_otherwise(self, choice: ModelChoice, dispatch: Dispatch, reply: Reply[T]) -> bool:
        """A failure that our own step, fallback or choice of provider may have caused is no failure of the call."""
        if reply.ending is Ending.FLEX_REFUSED:
            choice.leave_flex()
            return True
        if reply.ending is not Ending.REJECTED:
            return False
        addressed = self._reachable.provider
        if reply.may_suit_another_provider and choice.deployments.pass_by_api_of(dispatch.deployment, addressed):
            return True
        return choice.leave_rejecting_fallback() if choice.fallbacks_taken else choice.undo_step()

    def describe_unnamed(self) -> str:
        """A caller that is stuck sends the same prompt again and again."""
        return super().describe_unnamed() or f"the caller of prompt {self.fingerprint() >> 32:08x}"

    def fingerprint(self) -> int:
        prompt = self._request.prompt
        return prompt.prefix_hash(prompt.length)

    async def _prepare(self) -> ModelChoice:
        """Find its task, its conversation and its priority, and make its first plan."""
        record = self.record
        request = self._request
        record.account = self._reachable.account
        record.request_hash = self.fingerprint() >> 32
        await self.join_task()
        conversations = self._models.conversations
        scope = scope_of(self.caller, self._reachable.provider, self._reachable.account)
        last, addition = await conversations.find(scope, request.prompt, named=bool(self.caller.conversation))
        if last:
            self._asked.turns.note_continued(last.number)
        record.conversation = self.caller.conversation or (last.conversation if last else self._new_conversation_id())
        if self.caller.task_is_inferred and not self.task:
            self.caller.task = record.conversation.replace("/", "-")
            await self.join_task()
        forecast = self._asked.tokens.forecast(request.prompt, addition, last, record.started_at)
        locator = self._models.locator
        if self._asked.may_reroute or not self._asked_entry.pool.is_plain:
            whereabouts = await locator.of_pooled(request, scope, last, addition, self._reachable.provider)
        else:
            whereabouts = locator.of_unpooled(last, self._reachable.provider, is_signed=forecast.signed)
        holders = self._models.holders
        self._turn = CurrentTurn(
            conversations, holders, scope, record, request, last, forecast, whereabouts.names_files
        )
        self.set_priority(self.declared_priority() or await self._classified_priority())
        self._models.kept_places.give_back(self)

        record.difficulty = self.declared_difficulty()
        record.signed = forecast.signed
        record.forecast_tokens = forecast.input_tokens
        record.asked_cap = request.knobs.max_tokens
        record.asked_effort = lowering.effective_effort(request.knobs, self._asked.abilities) or ""
        is_pinned = goes_unchanged(self, request, last, is_signed=forecast.signed)
        facts = CallFacts(request, record.priority, forecast, record.started_at, last, is_pinned, self._suits)
        facts.needs_price = any(pot.measure == "usd" for pot in self.pots)
        if facts.needs_price or self.scheduler.spending.book.goes_by_model:
            facts.caches_for_an_hour = request.may_cache_for_an_hour
        if self._asked.may_reroute:
            facts.difficulty = record.difficulty
            facts.avoids_flex = self._is_flex_resting()
            facts.cap_floor = self._models.cap_floors.get(self._cap_floor_key, self.now()) or 0
            facts.refused_steps = self._refused_steps()
        future_calls = self._asked.turns.calls_after(self._turn.number) if request.generates else 0.0
        deployments = DeploymentChoice(self, facts, whereabouts, future_calls)
        chooser = self._models.step_chooser
        return ModelChoice(self, facts, self._asked_entry, self._reachable, deployments, self._is_flex_resting, chooser)

    def _is_flex_resting(self) -> bool:
        return bool(self._models.flex_rests.get(self._asked.name, self.now()))

    def _new_conversation_id(self) -> str:
        return f"{self._models.rng.getrandbits(48):012x}"

    async def _classified_priority(self) -> FoundPriority | None:
        """A conversation is classified once, by its opening."""
        turn = self._turn
        if self._models.classify is None or not self._request.generates:
            return None
        if turn.classified_priority is None and (text := self._request.prompt.opening_text()):
            turn.classified_priority = await self._models.classify(text)
        return None if turn.classified_priority is None else FoundPriority(turn.classified_priority, "classifier")

    async def _admit(self, attempt: Attempt, choice: ModelChoice) -> Destination:
        """A model that is down, goes down while the call waits for it, or has spent its budget gives way to a fallback.

        A call that has none waits for a down model's next probes. With no gateway, it might have found the model back.
        If the failures may be other prompts' own, it is then sent all the same.
        """
        seconds_left = OUTAGE_WAIT_SECONDS
        while True:
            try:
                destination = await attempt.admit(choice)
                self.insists = False
                return destination
            except OverBudget as refusal:
                self._leave_spent_model(choice, refusal)
                continue
            except ServiceDown as refusal:
                if choice.fall_back():
                    continue
                seconds = spaced_out(self, _OUTAGE_REVIEW_SECONDS)
                has_waited_enough = seconds > min(seconds_left, self.wait_seconds_left)
                has_failed_itself = any(gate.has_failed(self.fingerprint()) for gate in choice.entry.pool.gates)
                may_be_sound = refusal.cause in MAY_BE_A_PROMPTS_OWN and not has_failed_itself
                if may_be_sound and (has_waited_enough or refusal.is_repeat) and not self.insists:
                    self.insists = True
                    continue
                if has_waited_enough:
                    raise
            seconds_left -= seconds
            await back_off(self, choice.deployments.able[0].gate, seconds)

    def _leave_spent_model(self, choice: ModelChoice, refusal: OverBudget) -> None:
        """Raises Refusal if no other model can have the call."""
        if not refusal.goes_by_model:
            raise refusal
        is_fallback = choice.fallbacks_taken > 0
        self._asked_is_spent |= choice.plan.model.name == self._asked.name
        if choice.fall_back():
            return
        if is_fallback and not self._asked_is_spent:  # A budget's refusal would tell the caller not to try again.
            cause = f"{self._asked.name} cannot take this call now, and a budget keeps it from its fallback."
            raise Refusal(Reason.UNAVAILABLE, f"{cause} {refusal}", 1.0) from None
        raise refusal

    def _dispatch(self, choice: ModelChoice, destination: Destination) -> Dispatch:
        is_pooled = not choice.entry.pool.is_plain
        deployment = choice.deployments.candidate_at(destination)
        tries_flex = choice.tries_flex
        return Dispatch(
            choice.plan,
            deployment,
            destination.estimate,
            self.record.priority,
            is_pooled=is_pooled,
            is_warm=choice.deployments.is_warm(deployment),
            wait_for_content=tries_flex or choice.lists_fallbacks or len(choice.deployments.able) > 1,
            collect_signatures=is_pooled or self._asked.may_reroute,
            tries_flex=tries_flex,
        )

    async def _send(self, upstream: Upstream[T], dispatch: Dispatch, attempt: Attempt, choice: ModelChoice) -> Reply[T]:
        self._record_changes(choice)
        self.record.deployment = dispatch.deployment.name
        self.record.not_stepped = choice.why_not_stepped
        reply = await upstream.send(dispatch)
        self.record.status = reply.status
        if dispatch.tries_flex and reply.ending in _REFUSALS:
            reply.ending = Ending.FLEX_REFUSED
            if dispatch.deployment.gate.blocked_on:
                self._models.flex_rests.put(self._asked.name, True, self.now())
            return reply
        if choice.refused_step and (reply.is_accepted or reply.ending is Ending.ANSWERED):
            self._remember_refused(choice.refused_step)
        if not reply.is_about_flex:
            attempt.note_readings(reply.readings, was_refused=reply.ending is Ending.THROTTLED)
        return reply

    def _record_changes(self, choice: ModelChoice) -> None:
        record = self.record
        plan = choice.plan
        record.is_control = choice.follows_control
        record.effort = record.asked_effort
        if plan.knobs is self._request.knobs and not record.changed:
            return
        record.changed = lowering.describe(self._request.knobs, plan.knobs)
        record.step = plan.step.number if record.changed else 0
        record.step_name = choice.step_name if record.changed else ""
        record.wait_saved_seconds = choice.seconds_saved if record.step else 0.0
        record.step_cause = plan.step.cause if record.changed else ""
        record.effort = lowering.effective_effort(plan.knobs, plan.model.abilities) or ""

    async def _deliver_as_it_comes(self, reply: Reply[T], attempt: Attempt, dispatch: Dispatch) -> T:
        """For a stream or a lease. Once the caller has any of it there is no other attempt."""
        has_read_it_all = False
        try:
            # The caller may send its next call on the last event, before we have seen the stream end.
            usage = dispatch.estimate.usage
            self._turn.remember(dispatch, usage, [], self.wall())
            reply.watch_signatures(lambda each: self._turn.remember(dispatch, usage, [each], self.wall()))
            if reply.is_accepted:
                attempt.note_answer_began()
            self.record_pressure()
            result = await reply.deliver(self.record)
            has_read_it_all = True
            return result
        finally:
            self._end(attempt, reply, dispatch, has_read_it_all=has_read_it_all)

    def _end(self, attempt: Attempt, reply: Reply[T], dispatch: Dispatch, *, has_read_it_all: bool) -> Ending:
        plan = dispatch.plan
        estimate = dispatch.estimate
        summary, signature_hashes = reply.close()
        ending = reply.ending or _ending_of_stream(summary, has_read_it_all)
        if ending is Ending.ANSWERED and summary.in_background:
            ending = Ending.IN_BACKGROUND
        if not (ending in _ANSWERS or reply.is_accepted):
            seconds = reply.retry_after_seconds
            attempt.end(ending, summary.usage, retry_after_seconds=seconds, is_own_fault=reply.is_about_flex)
            return ending

        usage = self._usage_of_answer(summary, estimate)
        bill = dispatch.deployment.tariff.bill(summary, usage, estimate)
        self._turn.remember(dispatch, usage, signature_hashes, self.wall(), summary.units)
        self._learn_from_answer(dispatch, ending, usage)
        billed = reduce(Usage.plus, [side.usage for side in summary.side_usages], usage)
        attempt.end(ending, billed, bill)
        self.record.answer_is_cut = summary.cut_by_cap
        self.record.answer_is_empty = ending is Ending.ANSWERED and summary.has_answer is False
        if self.record.step:
            self.record.dollars_saved = self._dollars_saved(dispatch, summary, usage)
        if summary.cut_by_cap and plan.knobs.max_tokens != self._request.knobs.max_tokens:
            self._raise_cap_floor(plan)
        return ending

    def _usage_of_answer(self, summary: ReplySummary, estimate: Estimate) -> Usage:
        if summary.in_background:  # It goes on even if its stream is left or breaks, so what was seen says nothing.
            return estimate.usage_at_cap()
        usage = usage_of(summary, estimate.usage, self._request.unreported_output)
        tells_life = HOUR_CACHE_WRITES in summary.units or SHORT_CACHE_WRITES in summary.units
        if usage.cache_written and not tells_life and self._request.may_cache_for_an_hour:
            summary.units[HOUR_CACHE_WRITES] = usage.cache_written
        return usage

    def _dollars_saved(self, dispatch: Dispatch, summary: ReplySummary, usage: Usage) -> float:
        """Both sides are priced by our own lists, so that a provider's own figure or an advisor tips neither."""
        paid_price = dispatch.estimate.price
        if paid_price is None:
            return 0.0
        tier = dispatch.estimate.tier if summary.tier is None else summary.tier
        asked_tier = (self._request.knobs.service_tier or "") if dispatch.tries_flex else tier
        paid = paid_price.dollars(usage, tier, summary.units)
        return dollars_saved(self.record, self._asked.price, asked_tier, usage, summary.units, paid)

    def _learn_from_answer(self, dispatch: Dispatch, ending: Ending, usage: Usage) -> None:
        if ending is Ending.ANSWERED:
            self._asked.turns.note_answered(self._turn.number)
        if not usage.estimated:
            dispatch.plan.model.tokens.calibrate(
                self._turn.forecast, usage, self._turn.number, has_moved=not dispatch.is_warm
            )

    @property
    def _cap_floor_key(self) -> str:
        return f"{self.caller.key}/{self.caller.agent}/{self._asked.name}"

    @property
    def _likeness(self) -> Hashable:
        """What this call shares with those that a step would make invalid too."""
        knobs = self._request.knobs
        return self._cap_floor_key, self._request.needs, knobs.effort, knobs.thinking

    def _refused_steps(self) -> frozenset[Step]:
        return self._models.refused_steps.get(self._likeness, self.now()) or frozenset()

    def _remember_refused(self, step: Step) -> None:
        self._models.refused_steps.put(self._likeness, self._refused_steps() | {step}, self.now())

    def _raise_cap_floor(self, plan: Plan) -> None:
        self.record.truncated_by_step = True
        cap_floor = cap_floor_after_truncation(self._request.knobs, plan.knobs)
        self._models.cap_floors.put(self._cap_floor_key, cap_floor, self.now())


def _ending_of_stream(summary: ReplySummary, has_read_it_all: bool) -> Ending:
    if summary.finished and not summary.error:
        return Ending.ANSWERED
    if not has_read_it_all:
        return Ending.ABANDONED
    if summary.error:
        return ending_of(status_of(summary.error), summary.error)
    return Ending.BROKEN
