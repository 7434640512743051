"""What is promised of each call: its key's rights hold, it stays with its signer, and observing leaves it alone."""

from dataclasses import dataclass, field

from swarmgate.config.sites import Site
from swarmgate.core.endings import Ending
from swarmgate.core.knobs import Knobs
from swarmgate.core.priority import Priority
from swarmgate.core.record import CallRecord
from swarmgate.core.refusal import Reason
from swarmgate.runtime.calls.upstream import Dispatch
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.scenarios.faults.invariants import require
from swarmgate.sim.scenarios.faults.member import Allowance, Member
from swarmgate.sim.scenarios.faults.settings import TRIED_BUDGET_TOKENS
from swarmgate.sim.scenarios.faults.world import World

_STORE_READS_MAX = 12  # For a call's task, its conversation and its signer.
_WAIT_FOR_SIGNER_SECONDS = 0.05
_REFUSALS_BY_THE_GATEWAY = {reason.value for reason in Reason} - {Reason.CANCELLED.value}
# These blame a step or a choice of cloud, which the gateway takes back even while it observes.
_MAY_BE_OUR_OWN_FAULT = (Ending.REJECTED, Ending.FLEX_REFUSED)


@dataclass
class Signer:
    """Who answered a conversation's last turn."""

    site: Site
    model: str


@dataclass
class CallWatcher:
    """Checks one call of any kind as it is sent, and as it ends."""

    world: World
    member: Member
    record: CallRecord
    allowance: Allowance
    signer: Signer | None = None
    began_at: float = field(default_factory=virtual_time.now)

    @property
    def _is_only_observed(self) -> bool:
        return self.member.has_observed_since(self.began_at)

    @property
    def _has_nowhere_to_go(self) -> bool:
        """No agent can be reached, or a reload has removed the only deployment that can read what it has signed."""
        record = self.record
        has_no_place = record.kind == "agent" or (record.signed and self.world.was_reloaded)
        return has_no_place and record.outcome == Reason.UNAVAILABLE

    def check_sending(self, dispatch: Dispatch, asked: Knobs) -> None:
        record = self.record
        model = dispatch.plan.model.name
        self.check_model(model)
        is_changed = model != record.asked or dispatch.plan.knobs != asked
        require(not (is_changed and record.caller.pin), "a pinned call was changed")
        if self.signer:
            self._check_signer(self.signer, dispatch)
        if is_changed:
            self._check_change(dispatch.plan.step.number)

    def check_model(self, model: str) -> None:
        require(model in self.allowance.models, f"a call went to {model}, which its key may not use")

    def check_first_attempt(self) -> None:
        if self._is_only_observed:
            seconds_max = _STORE_READS_MAX * self.world.exchange_seconds_max
            seconds_max += _WAIT_FOR_SIGNER_SECONDS if self.world.server else 0.0
            require(virtual_time.now() - self.began_at <= seconds_max, "observing made a call wait")

    def check_retry(self, ending: Ending | None, ended_at: float) -> None:
        if self.member.has_observed_since(ended_at):
            require(ending in _MAY_BE_OUR_OWN_FAULT, f"observing sent a call again after {ending}")

    def check_end(self) -> None:
        record = self.record
        if record.attempts:
            require(record.priority >= self.allowance.max_priority, "a call ran above its key's max_priority")
        if record.step and not record.signed:
            require(not record.step_name or record.step_name != record.barred_step, "a call stepped past max_loss")
            require(record.priority is not Priority.CRITICAL, "a critical call took a step")
        require(f" {TRIED_BUDGET_TOKENS} tokens per" not in record.cause, "a budget that is only tried refused a call")
        if self._is_only_observed:
            require(not record.queued_seconds, f"observing made a call wait on {record.waited_on}")
            is_refused = record.outcome in _REFUSALS_BY_THE_GATEWAY and not self._has_nowhere_to_go
            require(not is_refused, f"observing refused a call: {record.cause}")

    def _check_change(self, step: int) -> None:
        """While a node observes, a signed conversation keeps the step that it has taken, and takes no further one."""
        record = self.record
        furthest_steps = self.world.furthest_steps
        furthest = furthest_steps.get(record.conversation, -1)
        if self._is_only_observed:
            require(record.signed and step <= furthest, f"observing changed a call: {record.changed}")
        else:
            furthest_steps[record.conversation] = max(step, furthest)

    def _check_signer(self, signer: Signer, dispatch: Dispatch) -> None:
        """A store that has failed may have lost the note of who signed."""
        if not self.world.store_has_failed and signer.model in self.allowance.models:
            site = dispatch.deployment.site
            require(site.is_same_account(signer.site), f"{site.name} got a call that {signer.site.name} had signed")
