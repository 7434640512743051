"""What a replayed call can be expected to lose by its step, going by the outcomes in the recording."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from swarmgate.core.quality.learning import LearnedLosses
from swarmgate.core.quality.measuring import MeasuredLosses
from swarmgate.core.quality.outcomes import UNSTEPPED, Group, Outcome
from swarmgate.core.record import CallRecord


class ExpectedLosses:
    """The loss of each agent, model and step, measured as `report --quality` does, over all priorities."""

    def __init__(self, outcomes: Sequence[tuple[Group, Outcome]]) -> None:
        measured = MeasuredLosses(outcomes)
        weights: dict[tuple[str, str, str], Counter[Group]] = defaultdict(Counter)
        for group, outcome in outcomes:
            weights[group.agent, group.model, outcome.step][group] += 1
        self._scored = {(agent, model) for agent, model, _ in weights}
        self._losses = {
            (agent, model, step): found.loss.mean
            for (agent, model, step), groups in weights.items()
            if step != UNSTEPPED and (found := measured.loss(groups, step))
        }

    def is_scored(self, record: CallRecord) -> bool:
        """Whether its agent scores its work with that model at all."""
        return (record.caller.agent, record.asked) in self._scored

    def loss_of(self, record: CallRecord) -> float | None:
        """None if its step has too few outcomes."""
        if record.step_name == UNSTEPPED:
            return 0.0
        return self._losses.get((record.caller.agent, record.asked, record.step_name))


def teach(losses: LearnedLosses, outcomes: Sequence[tuple[Group, Outcome]], until: float) -> None:
    """A gateway that took up the config now would know them all, so none may grow too old before `until`."""
    for group, outcome in outcomes:
        losses.add(group, [replace(outcome, at=until)], until)
