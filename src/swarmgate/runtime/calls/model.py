"""The life of a model call: priority, step, wait, send, retry or fall back, relay, settle."""

import asyncio
import random
import weakref
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from msgspec.structs import replace

from swarmgate.core.conversations import Turn
from swarmgate.core.cost import NOTHING, ONE_CALL, Usage
from swarmgate.core.expiring import ExpiringMap
from swarmgate.core.gate.ticket import FIRST_TURN, Ticket
from swarmgate.core.health import Verdict
from swarmgate.core.knobs import THINKING_SHARE
from swarmgate.core.priority import Priority
from swarmgate.core.record import CallRecord
from swarmgate.core.refusal import Reason, Refusal
from swarmgate.core.steps import lowering
from swarmgate.dialects.ratelimits import status_of, verdict_of
from swarmgate.dialects.streams import usage_of
from swarmgate.dialects.wire import ModelRequest
from swarmgate.runtime.calls.call import LOOK_AGAIN_SECONDS, Call
from swarmgate.runtime.calls.planning import Plan, Planner
from swarmgate.runtime.calls.upstream import Reply, Upstream
from swarmgate.runtime.catalog import Catalog
from swarmgate.runtime.conversations import Conversations, scope_of
from swarmgate.runtime.scheduler import Scheduler

T = TypeVar("T")

ATTEMPTS_MAX = 3  # the SDK's own included: as many as it would make with no gateway
REQUEUES_MAX = 10  # after 429s, while other calls are getting through
CAP_FLOOR_TTL_SECONDS = 3600.0
CACHE_RESCUE_SECONDS = 120.0
_BACKOFF_SECONDS = 0.4
_TOKENS_OF_STANDARD_WORK = 50  # of output; reading is about 50 times faster than writing


class Models:
    """What model calls share."""

    def __init__(self, scheduler: Scheduler, rng: random.Random) -> None:
        self.scheduler = scheduler
        self.rng = rng
        self.catalog = Catalog(scheduler)
        self.conversations = Conversations(scheduler.store, scheduler.clock)
        self.cap_floors: ExpiringMap[str, int] = ExpiringMap(10_000, CAP_FLOOR_TTL_SECONDS)
        self.classify: Callable[[str], Awaitable[Priority | None]] | None = None


class ModelCall(Call):
    planner: Planner
    plan: Plan

    def __init__(self, models: Models, record: CallRecord, request: ModelRequest, provider: str, account: str) -> None:
        super().__init__(models.scheduler, record)
        self._models = models
        self._request = request
        self._account = account
        self._asked = models.catalog.target(provider, request.knobs.model, account)
        self.asked_gate = self._asked.gate
        self._scope = scope_of(self.caller, provider, account)
        self._verdict: Priority | None = None
        self._number = 1
        self._turn: float | None = None
        self._fallbacks: Iterator[Plan] | None = None
        self._failures = self.caller.earlier_attempts
        self._successes_seen: int | None = None

    async def run(self, upstream: Upstream[T]) -> T:
        """Raises Refusal."""
        with self:
            await self._prepare()
            while True:
                ticket = await self._wait()
                reply = await self._send(upstream, ticket)
                if reply.verdict is Verdict.ANSWERED:
                    return await self._deliver(reply, ticket)
                self._settle_failure(reply, ticket)
                if not await self._try_again(reply, ticket):
                    self.record.outcome = "rejected" if reply.verdict is Verdict.REJECTED else "error"
                    self.read_pressure()
                    return await reply.deliver(self.record)

    async def _prepare(self) -> None:
        models, record, request, asked = self._models, self.record, self._request, self._asked
        await self.join_task()
        prompt, name = request.prompt, self.caller.conversation
        last, addition = await models.conversations.find(self._scope, prompt, named=bool(name))
        if last:
            self._number, self._verdict = last.number + 1, last.verdict
            asked.outlook.continued(last.number)
        record.conversation = name or (last.conversation if last else f"{models.rng.getrandbits(48):012x}")
        self.settle_priority(self.declared_priority() or await self._classified())
        forecast = asked.estimator.forecast(prompt, addition, last, record.started_at)
        cap_floor = (models.cap_floors.get(self._cut_owner, self.now()) or 0) if asked.may_reroute else 0
        call = weakref.proxy(self)  # a cycle would keep the whole prompt in memory until the next collection
        self.planner = Planner(call, models.catalog, request, asked, self._account, last, forecast, cap_floor)
        self.plan = self.planner.first()
        record.signed, record.asked_cap = forecast.signed, request.knobs.max_tokens
        record.asked_effort = lowering.effective_effort(request.knobs, asked.abilities) or ""

    async def _classified(self) -> tuple[Priority, str] | None:
        if self._models.classify is None or not self._request.generates:
            return None
        if self._verdict is None and (text := self._request.prompt.opening_text()):
            self._verdict = await self._models.classify(text)
        return None if self._verdict is None else (self._verdict, "classifier")

    async def _wait(self) -> Ticket:
        while True:
            try:
                if ticket := await self._wait_on_plan():
                    return ticket
            except Refusal as refusal:
                if refusal.reason is not Reason.UNAVAILABLE or not self._fall_back():
                    raise

    async def _wait_on_plan(self) -> Ticket | None:
        """None if the plan has changed meanwhile."""
        plan, planner = self.plan, self.planner
        if self._outwaited_by_pause() and self._fall_back():
            return None
        claims = self.claims(plan.target.name, plan.target.price, plan.expected.input, plan.cap)
        ahead = self._asked.outlook.calls_ahead(self._number) if self._request.generates else 0.0
        ticket = Ticket(self.record.priority, plan.cost, self.flow, len(self._request.body), ahead, turn=self._turn)
        self.enter(plan.target.gate, ticket)
        may_step = self._fallbacks is None and plan.step < len(planner.steps)
        while not await self.granted(LOOK_AGAIN_SECONDS if may_step else self._cache_check_seconds()):
            if self._replan(ticket, may_step=may_step):
                self.release(ticket, NOTHING)
                return None
        if claims:
            await self.reserve_budgets(claims)
        return ticket

    def _outwaited_by_pause(self) -> bool:
        return self.plan.target.gate.core.paused_until - self.now() > max(0.0, self.wait_seconds_left)

    def _replan(self, ticket: Ticket, *, may_step: bool) -> bool:
        plan, planner = self.plan, self.planner
        if may_step and (better := planner.better(plan, waiting=True)):
            self.plan, self._turn = better, ticket.turn if better.target.gate is plan.target.gate else None
        elif (seconds := planner.cache_seconds_left(plan)) <= 0:
            self.plan, self._turn = planner.gone_cold(plan), ticket.turn
        elif seconds <= CACHE_RESCUE_SECONDS and self._turn != FIRST_TURN:
            # Fair order would let its cache expire, and the whole prompt would be charged to everyone's quota again.
            self._turn = FIRST_TURN
        else:
            return False
        return True

    def _cache_check_seconds(self) -> float:
        seconds = self.planner.cache_seconds_left(self.plan)
        return max(LOOK_AGAIN_SECONDS, seconds if self._turn == FIRST_TURN else seconds - CACHE_RESCUE_SECONDS)

    async def _send(self, upstream: Upstream[T], ticket: Ticket) -> Reply[T]:
        plan, record = self.plan, self.record
        record.attempts += 1
        record.served_by, record.effort = plan.target.name, record.asked_effort
        if plan.knobs is not self._request.knobs or record.changed:
            record.changed = lowering.describe(self._request.knobs, plan.knobs)
            record.step, record.step_cause = (plan.step, plan.cause) if record.changed else (0, "")
            record.effort = lowering.effective_effort(plan.knobs, plan.target.abilities) or ""
        has_fallback = self.planner.may_fall_back and bool(plan.target.fallbacks or self._asked.fallbacks)
        try:
            reply = await upstream.send(plan, until_content=has_fallback, collect_signatures=self._asked.may_reroute)
        except asyncio.CancelledError:
            self._charge(ticket, plan.expected)  # the provider may well finish the work, and bill it
            raise
        record.status = reply.status
        plan.target.gate.learn(ticket, reply.verdict, reply.readings, reply.retry_after_seconds)
        return reply

    async def _deliver(self, reply: Reply[T], ticket: Ticket) -> T:
        if not reply.streams:
            self._settle_answer(reply, ticket, delivered=True)
            self.read_pressure()
            return await reply.deliver(self.record)
        delivered = False
        try:
            # The caller may send its next call on the last event, before we have seen the stream end.
            self._remember(self.plan.expected, [])
            reply.watch_signatures(lambda signature_hash: self._remember(self.plan.expected, [signature_hash]))
            if self.plan.target.gate.core.has_news:
                self.plan.target.gate.refresh()
            self.read_pressure()
            result, delivered = await reply.deliver(self.record), True
            return result
        finally:
            self._settle_answer(reply, ticket, delivered=delivered)

    def _settle_answer(self, reply: Reply[T], ticket: Ticket, *, delivered: bool) -> None:
        plan, record, gate = self.plan, self.record, self.plan.target.gate
        outcome, signature_hashes = reply.close()
        usage = usage_of(outcome, plan.expected)
        whole = not outcome.error and (outcome.finished or not reply.streams)
        record.outcome = "ok" if whole else "broken" if delivered else "left"
        if outcome.in_background:
            usage = replace(plan.expected, output=plan.cap or plan.expected.output)
        elif whole:
            gate.timed(ticket, 1 + (usage.output + (usage.input - usage.cached) / 50) / _TOKENS_OF_STANDARD_WORK)
            self._asked.outlook.ended(self._number)
        elif delivered:
            error = outcome.error or {}
            gate.learn(ticket, verdict_of(status_of(error), error), [], None)
        if not usage.estimated:
            plan.target.estimator.calibrate(self.planner.forecast, usage, self._number)
        if outcome.cut_by_cap and plan.knobs.max_tokens != self._request.knobs.max_tokens:
            self._back_off_cut()
        self._remember(usage, signature_hashes)
        self._charge(ticket, usage.plus(outcome.side_usage) if outcome.side_usage else usage)

    def _settle_failure(self, reply: Reply[T], ticket: Ticket) -> None:
        reply.close()
        if reply.verdict is Verdict.FAILED:
            self.plan.target.gate.overloaded(ticket)
        # Providers count a refused call as a request. One that failed may have been admitted in full.
        self.release(ticket, {Verdict.UNREACHED: NOTHING, Verdict.FAILED: ticket.cost}.get(reply.verdict, ONE_CALL))
        self.settle_budgets(None)

    def _charge(self, ticket: Ticket, usage: Usage) -> None:
        plan, record = self.plan, self.record
        self.release(ticket, plan.target.accounting.cost(usage, plan.cap))
        record.usage, record.dollars = usage, plan.target.price.dollars(usage) if plan.target.price else None
        if record.step and record.dollars is not None and self._asked.price:
            record.dollars_saved = self._asked.price.dollars(_unstepped(usage, record)) - record.dollars
        self.settle_budgets(usage, record.dollars or 0.0)

    async def _try_again(self, reply: Reply[T], ticket: Ticket) -> bool:
        if reply.verdict is Verdict.REJECTED:
            return False
        gate = self.plan.target.gate
        # A 429 is no mark against a call while others get through: it only lost a race.
        lost_race = reply.verdict is Verdict.THROTTLED and self._successes_seen not in (None, gate.successes)
        self._failures += not lost_race
        self._successes_seen, self._turn = gate.successes, ticket.turn
        may_retry = self._failures < ATTEMPTS_MAX and self.record.attempts < REQUEUES_MAX and not gate.breaker.down
        if reply.verdict is Verdict.THROTTLED:
            if may_retry and (reply.retry_after_seconds or 0) < self.wait_seconds_left:
                return True
        elif may_retry and (seconds := self._backoff_seconds(reply)) < self.wait_seconds_left and gate.retries.spend():
            await asyncio.sleep(seconds)
            return True
        reply.suppress_sdk_retry = self.record.attempts > 1 or reply.verdict is Verdict.EXHAUSTED
        return self._fall_back()

    def _backoff_seconds(self, reply: Reply[T]) -> float:
        jittered: float = _BACKOFF_SECONDS * 2 ** (self.record.attempts - 1) * self._models.rng.uniform(0.5, 1)
        return max(min(jittered, 8.0), reply.retry_after_seconds or 0)

    def _fall_back(self) -> bool:
        if not self.planner.may_fall_back or self.scheduler.draining:
            return False
        self._fallbacks = self._fallbacks or self.planner.fallbacks(self.plan)
        if plan := next(self._fallbacks, None):
            self.plan, self._turn, self._failures, self._successes_seen = plan, None, 0, None
        return plan is not None

    @property
    def _cut_owner(self) -> str:
        return f"{self.caller.key}/{self.caller.agent}/{self._asked.name}"

    def _back_off_cut(self) -> None:
        """Our lower cap spoiled an answer: this agent's next cap is at least halfway back to what it asks for."""
        cut, asked = self.plan.knobs.max_tokens or 0, self._request.knobs.max_tokens
        self.record.truncated_by_step = True
        self._models.cap_floors.put(self._cut_owner, max(2 * cut, (cut + (asked or 0)) // 2), self.now())

    def _remember(self, usage: Usage, signature_hashes: list[int]) -> None:
        if not self._request.generates:
            return
        plan, record, prompt, forecast = self.plan, self.record, self._request.prompt, self.planner.forecast
        turn = Turn(
            record.conversation, self._number, self.scheduler.clock.wall(), prompt.length, forecast.text_bytes,
            forecast.media_bytes, usage, forecast.signed, self._verdict, self._asked.name, plan.target.name,
            record.priority, plan.step, plan.cause, (self._request.knobs, plan.knobs) if record.changed else None,
        )  # fmt: skip
        marks = [prompt.prefix_hash(prompt.length), *signature_hashes]
        self._models.conversations.remember(self._scope, [*marks, 0] if self.caller.conversation else marks, turn)


def _unstepped(usage: Usage, record: CallRecord) -> Usage:
    """What the call would probably have used at the effort that it asked for."""
    asked, sent = THINKING_SHARE.get(record.asked_effort), THINKING_SHARE.get(record.effort)
    more_thinking = round(usage.reasoning * (asked / sent - 1)) if asked and sent else 0
    return replace(usage, output=min(usage.output + more_thinking, max(usage.output, record.asked_cap or 10**9)))
