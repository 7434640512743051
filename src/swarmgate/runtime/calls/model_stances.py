"""How each of a model's steps applies to one call: by its difficulty, its agent's learned loss, and the control."""

from collections.abc import Sequence

from swarmgate.config import schema
from swarmgate.core.difficulty import DIFFICULTIES
from swarmgate.core.expiring import ExpiringMap
from swarmgate.core.priority import Priority
from swarmgate.core.quality.control import assigned_step
from swarmgate.core.quality.learning import LearnedLoss, LearnedLosses
from swarmgate.core.quality.outcomes import Group, cluster_of, group_of
from swarmgate.core.record import CallRecord
from swarmgate.core.steps.inputs import ModelProfile
from swarmgate.core.steps.order import StepOrder, Timing, threshold
from swarmgate.core.steps.step import AS_CONFIGURED, Load, Stance, Step

ORDERS_MAX = 2_000
ORDER_TTL_SECONDS = 3600.0
# For an agent that sends outcomes about a model with no `quality` in its config.
_DEFAULT_CONTROL_SHARE = schema.Quality().control_share
_STAKE_OF_A_DIFFICULTY = 10  # It is more than any two losses can differ by, so difficulty comes first.
_FOR_OTHERS = Stance(reason="it is for other agents", is_barred=True)
_IN_CONTROL = Stance(reason="the random control chose it, to measure what the step loses", is_forced=True)
_KEPT_OUT_BY_CONTROL = Stance(reason="the random control kept it from that step", is_barred=True)


class StepChooser:
    """Decides, once, as a call arrives, from what load each step applies to it. Each decision is a `Stance`."""

    def __init__(self, losses: LearnedLosses) -> None:
        self.one_task = ""  # Set where all calls will be scored as one task, so that the control treats them alike.
        self._losses = losses
        # By the gate of the model, the priority and the step.
        self._orders: ExpiringMap[tuple[str, Priority, Step], StepOrder] = ExpiringMap(ORDERS_MAX, ORDER_TTL_SECONDS)

    def stances(
        self, record: CallRecord, model: ModelProfile, gate: str, steps: Sequence[Step], load: Load
    ) -> tuple[list[Stance], int | None]:
        """One for each step, and the number of the step that the control has assigned, if it has: 0 for none."""
        group = group_of(record)
        assigned = self._assigned_step(record, group, model, steps)
        stances = []
        for number, step in enumerate(steps, 1):
            if not step.is_for(group.agent):
                stance = _FOR_OTHERS
            elif not step.name:
                stance = _KEPT_OUT_BY_CONTROL if assigned else AS_CONFIGURED
            elif assigned is not None:
                stance = _IN_CONTROL if number == assigned else _KEPT_OUT_BY_CONTROL
            elif loss := self._loss_past_bound(record, group, model, step):
                record.barred_step = step.name
                reason = f"its agent loses {loss.expected:.2f} to it, and max_loss is {model.max_loss:g}"
                stance = Stance(reason=reason, is_barred=True)
            else:
                stance = self._stance_by_order(record, group, gate, step, load)
            stances.append(stance)
        return stances, assigned

    def _loss_past_bound(self, record: CallRecord, group: Group, model: ModelProfile, step: Step) -> LearnedLoss | None:
        if model.max_loss is None:
            return None
        return self._losses.loss_past(model.max_loss, group, step.name, record.started_at)

    def _assigned_step(
        self, record: CallRecord, group: Group, model: ModelProfile, steps: Sequence[Step]
    ) -> int | None:
        share = model.control_share
        if share is None:
            share = _DEFAULT_CONTROL_SHARE if self._losses.has_outcomes(group, record.started_at) else 0.0
        if not share or record.priority is Priority.CRITICAL:
            return None
        cluster = cluster_of(group.key, self.one_task or record.caller.task, record.conversation, record.started_at)
        numbers = [number for number, step in enumerate(steps, 1) if step.name and step.is_for(group.agent)]
        assigned = assigned_step(cluster, model.name, share, numbers)
        # There is nothing left to learn from spoiling this agent's work. As its outcomes age, there will be again.
        loss = self._loss_past_bound(record, group, model, steps[assigned - 1]) if assigned else None
        return None if loss and loss.surely_exceeds(model.max_loss or 0.0) else assigned

    def _stance_by_order(self, record: CallRecord, group: Group, gate: str, step: Step, load: Load) -> Stance:
        if step.when is None:
            return AS_CONFIGURED
        key = (gate, record.priority, step)
        order = self._orders.get(key, record.started_at) or StepOrder()
        self._orders.put(key, order, record.started_at)
        loss = self._losses.loss(group, step.name, record.started_at)
        stake = _STAKE_OF_A_DIFFICULTY * DIFFICULTIES.index(group.difficulty) + round(loss.expected, 3)
        timing = order.place(group, stake, step.when, load)
        if timing is Timing.AS_CONFIGURED:
            return AS_CONFIGURED
        return Stance(threshold(step.when, timing), _reason(timing, group, loss))


def _reason(timing: Timing, group: Group, loss: LearnedLoss) -> str:
    facts = [f"its difficulty is {group.difficulty}"] if group.difficulty != "normal" or not loss.expected else []
    if loss.expected:
        facts.append(f"its learned loss is {loss.expected:.2f}")
    rule = "it steps early, in place of one that loses more" if timing is Timing.EARLY else "others step before it"
    return f"{' and '.join(facts)}, so {rule}"
