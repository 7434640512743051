"""Which of a model's deployments a call would accept, and how those have failed it so far.

These decide, each before the next:

    ability      a signed call has only the site that can read it, a long one needs a context that holds it,
                 and a cloud must have all that the call uses
    health       one that is down or silent, or has failed this call, is passed by while there is another
    its cache    a conversation waits for the deployment of its last turn, unless that costs more than a cold start
    order        a later one gets the call only if the earlier ones have no room
    room         a new conversation goes where it is least crowded
"""

import math
from collections.abc import Collection, Sequence

from swarmgate.core import tuning
from swarmgate.core.endings import MAY_BE_A_PROMPTS_OWN, Ending
from swarmgate.core.estimate import Estimate
from swarmgate.core.health.breaker import ServiceDown
from swarmgate.core.priority import CRITICAL
from swarmgate.core.refusal import Reason, Refusal
from swarmgate.core.steps import moving
from swarmgate.core.steps.inputs import CallFacts, Plan
from swarmgate.runtime.calls.call import Call
from swarmgate.runtime.calls.choice import Destination
from swarmgate.runtime.calls.waiting import back_off
from swarmgate.runtime.calls.warm_first import WarmFirstChoice
from swarmgate.runtime.calls.whereabouts import Whereabouts
from swarmgate.runtime.pool import Deployment, Pool

ERRING_DEPLOYMENTS_MAX = 5  # A prompt that draws an error everywhere must not be sent to every one of a large pool.


class DeploymentChoice(WarmFirstChoice[Deployment]):
    """Call `follow` before anything else, and again whenever the plan or the pool changes."""

    able: list[Deployment]  # Those that can read the call.
    _pool: Pool
    _plan: Plan
    _warm: Deployment | None

    def __init__(self, call: Call, facts: CallFacts, whereabouts: Whereabouts, future_calls: float) -> None:
        super().__init__(call)
        tier = facts.request.knobs.service_tier
        self.path = f"service tier {tier}" if tier else ""
        self._facts = facts
        self._whereabouts = whereabouts
        self._future_calls = future_calls
        self._probe_patience = tuning.CRITICAL_PROBE_PATIENCE if facts.priority is CRITICAL else 1
        self._has_fallback = False
        self._goes_first = False
        # These go by deployments' names, which outlast a reload.
        self._not_before: dict[str, float] = {}  # Infinite for one that is not to be tried again.
        self._failures: dict[str, int] = {}
        self._errors: dict[str, Ending] = {}  # The latest failure that was no rate limit.

    def follow(self, pool: Pool, plan: Plan, *, has_fallback: bool, goes_first: bool) -> None:
        """`goes_first` holds for the warm deployment. Raises Refusal if none can read the call."""
        self._pool = pool
        self._plan = plan
        self._has_fallback = has_fallback
        self._goes_first = goes_first
        self._destinations = {}
        self._warm_due_at = None
        self.able = self._able_in(pool)
        self._warm = self._served_last_turn()
        if self._not_before and not self._left():
            self.forget_failures()

    @property
    def has_untried(self) -> bool:
        return any(each.name not in self._failures and not each.gate.is_down for each in self._left())

    def is_among(self, waiting_at: Collection[Destination]) -> bool:
        """Whether the call waits somewhere under the plan that it now has."""
        return any(each in waiting_at for each in self._destinations.values())

    def is_warm(self, deployment: Deployment) -> bool:
        return deployment is self._warm

    def seconds_paused(self) -> float:
        """For how long all that might take the call have been paused."""
        return min(each.gate.seconds_paused for each in self._candidates())

    def note_failure(self, deployment: Deployment, ending: Ending, backoff_seconds: float | None) -> bool:
        """Without `backoff_seconds` it is not tried again. Returns whether the call still has somewhere to go."""
        name = deployment.name
        self._not_before[name] = math.inf if backoff_seconds is None else self._call.now() + backoff_seconds
        self._failures[name] = self._failures.get(name, 0) + 1
        if ending is not Ending.THROTTLED:
            self._errors[name] = ending
        if sum(each in MAY_BE_A_PROMPTS_OWN for each in self._errors.values()) >= ERRING_DEPLOYMENTS_MAX:
            return False
        return backoff_seconds is not None or self._has_one_up()

    def pass_by_api_of(self, rejecter: Deployment, addressed: str) -> bool:
        """Returns whether the call still has somewhere to go.

        What one deployment of an API lacks, they all do. Only the provider that the caller has `addressed` may
        have more, such as a guardrail of its own region.
        """
        alike = (each for each in self.able if each.place.api == rejecter.place.api)
        self._not_before |= {each.name: math.inf for each in alike if each.site.provider != addressed}
        return bool(self._left())

    def forget_failures(self) -> None:
        self._not_before = {}
        self._failures = {}
        self._errors = {}

    # As the attempt's choice

    async def destinations(self, waiting_at: Collection[Destination]) -> Sequence[Destination]:
        if len(self.able) == 1 and not self._not_before:
            return (self._destination(self.able[0]),)
        if not waiting_at and self._warm and self._is_plainly_best(self._warm):
            self._expects_grant = True
            return (self._destination(self._warm),)
        candidates = self._candidates()
        now = self._call.now()
        ready = [each for each in candidates if self._not_before.get(each.name, now) <= now]
        if awaited := self._worth_backing_off_for(candidates, ready):
            if not waiting_at:  # Otherwise it leaves its places first, or a grant would go unused meanwhile.
                await back_off(self._call, awaited.gate, self._not_before[awaited.name] - now)
                del self._not_before[awaited.name]
            return ()
        if len(ready) == 1 or all(each.gate.is_down for each in ready):
            return [self._destination(each) for each in ready]
        warm = self._warm if self._warm in ready and self._keeps_to_warm() else None
        cold = self._ranked([each for each in ready if each is not warm])
        if not waiting_at and (sooner := self._to_try_first(warm, cold)):
            self._expects_grant = True
            return (self._destination(sooner),)
        return self._shortlist([warm] if warm else [], cold, waiting_at)

    def passes_by(self, destination: Destination, refusal: Refusal) -> bool:
        if refusal.reason in (Reason.TOO_LARGE, Reason.BUDGET):  # Another may have higher limits, or a lower price.
            self._not_before[self.candidate_at(destination).name] = math.inf
            return bool(self._left())
        return isinstance(refusal, ServiceDown) and self._has_one_up()

    def _new_destination(self, candidate: Deployment) -> Destination:
        is_warm = candidate is self._warm
        return Destination(
            self._plan.model.name,
            candidate.gates,
            self._estimate_at(candidate),
            self._future_calls,
            goes_first=self._goes_first and is_warm,
            path=self.path,
            has_alternative=self._has_fallback,
        )

    def _cold_start_seconds(self, candidate: Deployment) -> float:
        tokens = self._tokens_at_stake()
        if not tokens:
            return 0.0
        seconds = moving.seconds_to_read(tokens, candidate.gate.limits, candidate.accounting)
        # Where others wait, all of them would wait longer for the quota or the slot that the cold start takes.
        if candidate.gate.blocked_on and self._facts.priority is not CRITICAL:
            seconds *= tuning.CROWDED_COLD_START_WEIGHT
        return tuning.MOVE_SECONDS_MIN + seconds

    def _able_in(self, pool: Pool) -> list[Deployment]:
        """The call's size is an estimate, so one that seems to fit nowhere is still sent."""
        tie = self._whereabouts.tie
        able = tie.able_in(pool) if tie else pool.deployments
        if len(places := self._plan.model.places) > 1 and not all(map(self._facts.suits, places)):
            able = [each for each in able if self._facts.suits(each.place)] or able
        tokens = self._plan.estimate.usage.input + (self._plan.knobs.max_tokens or 0)
        if tokens <= pool.least_context_window:
            return able
        return [each for each in able if tokens <= (each.context_window or math.inf)] or _largest(able)

    # Health

    def _left(self) -> list[Deployment]:
        if not self._not_before:
            return self.able
        return [each for each in self.able if self._not_before.get(each.name) != math.inf]

    def _has_one_up(self) -> bool:
        return any(not each.gate.is_down for each in self._left())

    def _candidates(self) -> list[Deployment]:
        """A failing deployment is always free, so a call that went back to it would use up its attempts there."""
        left = self._left()
        up = [each for each in left if not each.gate.is_down or self._may_probe(each)]
        up = [each for each in up if not each.gate.is_silent(self._probe_patience)] or up
        if not self._errors:
            return up or left
        sound = [each for each in up if each.name not in self._errors or (each is self._warm and self._keeps_to_warm())]
        return sound or up or left

    def _may_probe(self, deployment: Deployment) -> bool:
        return deployment.name not in self._failures and deployment.gate.wants_probe(self._probe_patience)

    def _worth_backing_off_for(self, candidates: list[Deployment], ready: list[Deployment]) -> Deployment | None:
        if not ready:
            return min(candidates, key=lambda each: self._not_before[each.name])
        warm = self._warm
        if warm is None or warm in ready or warm not in candidates or not self._keeps_to_warm():
            return None
        # Its part for steadiness is left out: the warm deployment may be at the start of a long trouble.
        seconds_to_read_again = moving.seconds_to_read(self._tokens_at_stake(), ready[0].gate.limits, warm.accounting)
        return warm if self._not_before[warm.name] - self._call.now() < seconds_to_read_again else None

    # The cache

    def _served_last_turn(self) -> Deployment | None:
        turn = self._whereabouts.cached_turn
        site = self._whereabouts.cached_at
        if not self._pool.has_several:
            return self.able[0]
        if turn is None or site is None or turn.served_by != self._pool.name:
            return None
        same = (each for each in self._pool.at(site) if each.model == turn.model_at_site and each in self.able)
        return next(same, None)

    def _is_plainly_best(self, warm: Deployment) -> bool:
        """This holds for most calls, which then cost the same however many deployments there are."""
        if self._failures or self._not_before or warm.order != self._pool.first_order:
            return False
        gate = warm.gate
        if not gate.is_enforced and self._wait_seconds(warm):  # No queue forms there to show that it is full.
            return False
        return gate.state() == "up" and not (gate.blocked_on or gate.has_queue_from_outside or gate.is_silent())

    def _keeps_to_warm(self) -> bool:
        """One failure may be a stray. A later order keeps a conversation only for a cache that is really in use."""
        warm = self._warm
        if warm is None or self._failures.get(warm.name, 0) > 1:
            return False
        return bool(self._plan.estimate.usage.cached) or warm.order == min(each.order for each in self.able)

    def _tokens_at_stake(self) -> int:
        """Many servers cache without reporting it, so a recent turn is taken to be cached whatever its usage said."""
        last = self._whereabouts.cached_turn
        if last is None or last.step != self._plan.step.number:
            return 0
        return last.usage.input if self._call.wall() < last.cache_expires_at else 0

    def _estimate_at(self, deployment: Deployment) -> Estimate:
        return self._plan.estimate.at(deployment.accounting, deployment.price, is_warm=deployment is self._warm)

    # Order and room

    def _ranked(self, deployments: list[Deployment]) -> list[Deployment]:
        pool = self._pool
        pool.refresh()
        ranked = sorted(deployments, key=lambda each: (each.order, pool.crowding(each)))
        if self._failures or self._call.caller.earlier_attempts:
            fingerprint = self._call.fingerprint()
            ranked.sort(key=lambda each: each.name in self._failures or each.gate.has_failed(fingerprint))
        return ranked

    def _to_try_first(self, warm: Deployment | None, cold: list[Deployment]) -> Deployment | None:
        """One that would not get the call otherwise: it needs a probe, or is better although `warm` would grant."""
        if warm is None and self._pool.is_all_in_service:
            return None
        if warm is None:
            order_in_use = min((each.order for each in cold if each.gate.state() == "up"), default=cold[-1].order)
            return next((each for each in cold if each.order <= order_in_use and self._may_probe(each)), None)
        if warm.gate.has_queue_from_outside and (sooner := self._worth_a_cold_start([warm], cold)):
            return min(sooner, key=self._wait_seconds)
        earlier = (each for each in cold if each.order < warm.order and self._is_cheaper_than(each, warm))
        return next((each for each in earlier if self._may_probe(each) or self._has_room(each)), None)

    def _has_room(self, deployment: Deployment) -> bool:
        return deployment.gate.state() == "up" and not self._wait_seconds(deployment)

    def _is_cheaper_than(self, cold: Deployment, warm: Deployment) -> bool:
        if cold.price is None or warm.price is None:
            return False
        return cold.price.dollars(self._estimate_at(cold).usage) < warm.price.dollars(self._estimate_at(warm).usage)


def _largest(deployments: list[Deployment]) -> list[Deployment]:
    most = max(each.context_window or 0 for each in deployments)
    return [each for each in deployments if each.context_window == most]
