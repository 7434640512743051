"""What each agent loses to each step, learned from its latest outcomes.

The outcomes themselves are kept, and not only their sums. So a second score can replace the first, old ones can be
let go, and two nodes that have heard of the same outcomes in any order, or twice, know the same.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from swarmgate.core import tuning
from swarmgate.core.difficulty import DIFFICULTIES
from swarmgate.core.priority import LABELS
from swarmgate.core.quality.losses import OUTCOMES_MIN, Loss, ScoreComparison, Scores, weighted_loss
from swarmgate.core.quality.outcomes import UNSTEPPED, Group, Outcome

GROUPS_MAX = 2_000
OUTCOMES_MAX = 100_000
OUTCOMES_OF_A_GROUP_MAX = 1_000
KEPT_SECONDS = 14 * 86_400.0
OUTCOMES_TO_BAR_MIN = 10  # On each side. It is fewer than a report needs, since to wait is the safe mistake.
_NO_SCORES = Scores()


class LearnedLoss(NamedTuple):
    """What a group loses to a step."""

    expected: float  # Its own figure, pulled toward that of all the model's groups. With no outcomes it is 0.
    own: Loss | None = None  # None with too few outcomes.
    can_be_reported: bool = False  # It has as many outcomes as a report needs.

    def exceeds(self, max_loss: float) -> bool:
        """No agent is judged by the outcomes of others alone."""
        return self.own is not None and min(self.own.mean, self.expected) > max_loss

    def surely_exceeds(self, max_loss: float) -> bool:
        """Whether its whole interval is past the bound, and it has enough outcomes for a report to show that."""
        return self.can_be_reported and self.exceeds(max_loss) and self.own is not None and self.own.low > max_loss


class _History:
    """One group's latest outcomes, the oldest first, and their sums for each step."""

    def __init__(self) -> None:
        self.outcomes: dict[int, Outcome] = {}  # By id.
        self._all: dict[str, Scores] = defaultdict(Scores)
        self._control: dict[str, Scores] = defaultdict(Scores)

    @property
    def oldest(self) -> Outcome:
        return next(iter(self.outcomes.values()))

    def add(self, outcomes: Iterable[Outcome]) -> list[Outcome]:
        """Returns those that it did not have yet."""
        news = []
        is_in_order = True
        for outcome in outcomes:
            known = self.outcomes.get(outcome.id)
            if known and (known == outcome or known.at > outcome.at):
                continue
            if known:
                self.remove(known)
            if self.outcomes and outcome.at < next(reversed(self.outcomes.values())).at:
                is_in_order = False
            self.outcomes[outcome.id] = outcome
            for scores in self._sums_of(outcome):
                scores.add(outcome.score)
            news.append(outcome)
        if not is_in_order:
            self.outcomes = dict(sorted(self.outcomes.items(), key=lambda item: item[1].at))
        return news

    def remove(self, outcome: Outcome) -> None:
        del self.outcomes[outcome.id]
        for scores in self._sums_of(outcome):
            scores.remove(outcome.score)

    def comparison(self, step: str) -> ScoreComparison:
        return ScoreComparison(self._all.get(UNSTEPPED, _NO_SCORES), self._all.get(step, _NO_SCORES))

    def loss(self, step: str) -> Loss | None:
        """From all its outcomes, which are many, unless the control's few but unbiased ones rule that figure out."""
        comparison = self.comparison(step)
        if not comparison.smaller_count:
            return None
        loss = comparison.loss
        control = ScoreComparison(self._control.get(UNSTEPPED, _NO_SCORES), self._control.get(step, _NO_SCORES))
        if control.smaller_count >= OUTCOMES_MIN and not control.loss.low <= loss.mean <= control.loss.high:
            return control.loss
        return loss

    def _sums_of(self, outcome: Outcome) -> list[Scores]:
        sums = [self._all[outcome.step]]
        if outcome.is_control:
            sums.append(self._control[outcome.step])
        return sums


class LearnedLosses:
    """The latest outcomes of each group, bounded in number and in age."""

    def __init__(self) -> None:
        self.count = 0
        self._histories: dict[Group, _History] = {}  # The one that was scored last comes last.
        self._overall: dict[tuple[str, str], float] = {}  # By model and step.
        self._changes_since_overall = 0

    def add(self, group: Group, outcomes: Iterable[Outcome], now: float) -> list[Outcome]:
        """Returns those that it did not have yet, and now keeps."""
        history = self._histories.pop(group, None) or _History()
        self._histories[group] = history
        self.count -= len(history.outcomes)
        news = history.add(outcomes)
        self.count += len(history.outcomes)
        self._note_changes(len(news))
        self._trim(group, OUTCOMES_OF_A_GROUP_MAX, now)
        self._make_room(now)
        return [outcome for outcome in news if outcome.id in history.outcomes]

    def outcomes_of(self, group: Group) -> list[Outcome]:
        history = self._histories.get(group)
        return list(history.outcomes.values()) if history else []

    def has_outcomes(self, group: Group, now: float) -> bool:
        if group in self._histories:
            self._trim(group, OUTCOMES_OF_A_GROUP_MAX, now)
        return group in self._histories

    def loss(self, group: Group, step: str, now: float) -> LearnedLoss:
        history = self._histories[group] if self.has_outcomes(group, now) else None
        overall = self._overall_loss(group.model, step, now)
        own = history.loss(step) if history else None
        if history is None or own is None:
            return LearnedLoss(overall)
        trust = tuning.LOSS_VARIANCE_BETWEEN_AGENTS / (tuning.LOSS_VARIANCE_BETWEEN_AGENTS + own.variance)
        expected = overall + trust * (own.mean - overall)
        count = history.comparison(step).smaller_count
        return LearnedLoss(expected, own if count >= OUTCOMES_TO_BAR_MIN else None, count >= OUTCOMES_MIN)

    def loss_past(self, max_loss: float, group: Group, step: str, now: float) -> LearnedLoss | None:
        """The loss that bars a group from a step, if any does.

        A group with too few outcomes goes by its agent's other calls that are no harder. Otherwise, to mark an
        agent's calls as hard, or to change their priority, would lift its bar.
        """
        loss = self.loss(group, step, now)
        if loss.own is not None:
            return loss if loss.exceeds(max_loss) else None
        no_harder = DIFFICULTIES[: DIFFICULTIES.index(group.difficulty) + 1]
        others = (group._replace(priority=label, difficulty=each) for label in LABELS for each in no_harder)
        losses = (self.loss(other, step, now) for other in others if other in self._histories)
        return next((loss for loss in losses if loss.exceeds(max_loss)), None)

    def _overall_loss(self, model: str, step: str, now: float) -> float:
        """A mean of the groups' losses. Their scores are not pooled, since those who step may score unlike the rest."""
        if not self._histories:
            return 0.0
        if (model, step) not in self._overall:
            groups = [group for group in self._histories if group.model == model]
            losses = [self._histories[group].loss(step) for group in groups if self.has_outcomes(group, now)]
            weighted = [(1 / (tuning.LOSS_VARIANCE_BETWEEN_AGENTS + loss.variance), loss) for loss in losses if loss]
            if len(self._overall) >= GROUPS_MAX:
                self._overall.clear()
            self._overall[model, step] = weighted_loss(weighted).mean if weighted else 0.0
        return self._overall[model, step]

    def _note_changes(self, count: int) -> None:
        """An overall loss takes a pass over the groups, so it is found anew only after as many changes."""
        self._changes_since_overall += count
        if self._changes_since_overall >= len(self._histories):
            self._changes_since_overall = 0
            self._overall.clear()

    def _trim(self, group: Group, count_max: int, now: float) -> None:
        history = self._histories[group]
        while history.outcomes and (len(history.outcomes) > count_max or history.oldest.at < now - KEPT_SECONDS):
            history.remove(history.oldest)
            self.count -= 1
            self._note_changes(1)
        if not history.outcomes:
            del self._histories[group]

    def _make_room(self, now: float) -> None:
        """Busy groups give up their oldest outcomes, so that quiet ones keep the few that they have."""
        if len(self._histories) > GROUPS_MAX:
            self._trim(next(iter(self._histories)), 0, now)
        while self.count > OUTCOMES_MAX:
            longest = max(len(history.outcomes) for history in self._histories.values())
            for group in list(self._histories):
                self._trim(group, longest * 9 // 10, now)
