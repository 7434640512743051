"""What became of the calls of one replay, added up."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from swarmgate.core.priority import LABELS
from swarmgate.core.record import CallRecord, Kind
from swarmgate.sim.kit.results import Figures, percentile
from swarmgate.sim.replay.coverage import NotApplied
from swarmgate.sim.replay.gate_limits import UsedLimit
from swarmgate.sim.replay.losses import ExpectedLosses
from swarmgate.telemetry.deployment_use import UseByModel, total_of

UNNAMED = "(unnamed)"


@dataclass(slots=True)
class Tally:
    """The sums for some calls, such as those of one agent to one model."""

    calls: int = 0
    stepped: int = 0
    refused: int = 0
    unpriced: int = 0
    priced_dollars: float = 0.0
    wait_seconds: float = 0.0
    longest_wait_seconds: float = 0.0
    scored: int = 0  # Calls of agents that have outcomes.
    known_loss: float = 0.0
    unknown_losses: int = 0  # Those of them that took a step with too few outcomes.

    def add(self, record: CallRecord, losses: ExpectedLosses) -> None:
        if losses.is_scored(record):
            loss = losses.loss_of(record)
            self.scored += 1
            self.known_loss += loss or 0.0
            self.unknown_losses += loss is None
        self.calls += 1
        self.stepped += record.step > 0
        self.refused += record.outcome != "ok"
        self.unpriced += record.unpriced
        self.priced_dollars += record.dollars or 0.0
        self.wait_seconds += record.queued_seconds
        self.longest_wait_seconds = max(self.longest_wait_seconds, record.queued_seconds)

    @classmethod
    def total(cls, tallies: Iterable["Tally"]) -> "Tally":
        total = cls()
        for each in tallies:
            total.calls += each.calls
            total.stepped += each.stepped
            total.refused += each.refused
            total.unpriced += each.unpriced
            total.priced_dollars += each.priced_dollars
            total.wait_seconds += each.wait_seconds
            total.scored += each.scored
            total.known_loss += each.known_loss
            total.unknown_losses += each.unknown_losses
            total.longest_wait_seconds = max(total.longest_wait_seconds, each.longest_wait_seconds)
        return total

    @property
    def dollars(self) -> float | None:
        """None if any call has no price. Beside another config's dollars, a part would look like a saving."""
        return None if self.unpriced else self.priced_dollars

    @property
    def expected_loss(self) -> float | None:
        """The mean over the calls of agents that have outcomes, stepped or not. None unless it is known of them all."""
        return self.known_loss / self.scored if self.scored and not self.unknown_losses else None

    def figures(self) -> dict[str, float | None]:
        return {
            "calls": self.calls,
            "mean_wait_seconds": self.wait_seconds / self.calls,
            "longest_wait_seconds": self.longest_wait_seconds,
            "dollars": self.dollars,
            "unpriced_calls": self.unpriced,
            "stepped": self.stepped / self.calls,
            "expected_loss": self.expected_loss,
            "refused": self.refused,
        }


Tallies = dict[tuple[str, str], Tally]  # By the model or the tool that was asked for, and by agent.


class Spans:
    """From the first call of each piece of work to the end of its last."""

    def __init__(self) -> None:
        self._spans: dict[Hashable, tuple[float, float]] = {}

    def add(self, work: Hashable, began_at: float, seconds: float) -> None:
        first, last = self._spans.get(work, (began_at, began_at))
        self._spans[work] = min(first, began_at), max(last, began_at + seconds)

    def mean_seconds(self) -> float:
        return statistics.fmean(last - first for first, last in self._spans.values()) if self._spans else 0.0


@dataclass
class Replayed:
    """What became of the recorded calls under one config. All but `tools` and `refusals` is about model calls."""

    models: Tallies = field(default_factory=lambda: defaultdict(Tally))
    tools: Tallies = field(default_factory=lambda: defaultdict(Tally))
    # By the priority that it had in the replay: when each call began, and how long it waited.
    waits: dict[str, list[tuple[float, float]]] = field(default_factory=lambda: {label: [] for label in LABELS})
    tasks: Spans = field(default_factory=Spans)  # A call without a task counts with its conversation.
    tasks_by_priority: dict[str, Spans] = field(default_factory=lambda: defaultdict(Spans))
    refusals: Counter[str] = field(default_factory=Counter)  # by reason
    unpriced: Counter[str] = field(default_factory=Counter)  # calls, by the model that served them
    priorities: Counter[tuple[str, str, str]] = field(default_factory=Counter)  # calls, by agent, label and source
    use: UseByModel = field(default_factory=UseByModel)
    limits: dict[tuple[Kind, str], list[UsedLimit]] = field(default_factory=dict)  # by gate
    losses: ExpectedLosses = field(default_factory=lambda: ExpectedLosses([]))
    not_applied: list[NotApplied] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # What else a reader must know to trust these figures.

    def add(self, record: CallRecord, work: Hashable, began_at: float) -> None:
        """`work` names the call's task, or else its conversation."""
        tallies = self.models if record.kind == "model" else self.tools
        tallies[record.asked, record.caller.agent or UNNAMED].add(record, self.losses)
        if record.outcome != "ok":
            self.refusals[record.outcome] += 1
        if record.kind != "model":
            return
        label = LABELS[record.priority]
        self.waits[label].append((began_at, record.queued_seconds))
        self.tasks.add(work, began_at, record.duration_seconds)
        self.tasks_by_priority[label].add(work, began_at, record.duration_seconds)
        self.use.add_call(record)
        self.priorities[record.caller.agent, label, record.priority_source.partition(",")[0]] += 1
        if record.unpriced:
            self.unpriced[record.served_by] += 1

    @property
    def stepped(self) -> Counter[str]:
        """Calls, by agent."""
        stepped: Counter[str] = Counter()
        for (_, agent), tally in self.models.items():
            stepped[agent] += tally.stepped
        return +stepped

    @property
    def inherited(self) -> int:
        """The calls that had their task's priority, unless a rule gives their agent that same priority."""
        return sum(
            calls
            for (agent, label, source), calls in self.priorities.items()
            if source == "task" and (agent, label, "rule") not in self.priorities
        )

    def most_stepped(self, count: int) -> str:
        return ", ".join(f"{agent} ({calls:,})" for agent, calls in self.stepped.most_common(count))

    def deployments(self) -> list[dict[str, object]]:
        """A row for each deployment of each model that was called."""
        rows: list[dict[str, object]] = []
        for model, uses in sorted(self.use.models.items()):
            total = total_of(uses.values())
            for name, use in sorted(uses.items()):
                shares = {"calls_share": use.calls_share_of(total), "cached_share": use.cached_share}
                rows.append({"model": model, "deployment": name, "calls": use.calls, **shares})
        return rows

    def figures(self) -> Figures:
        """`dollars` is left out unless every call has a price, and `expected_loss` unless it is known."""
        total = Tally.total(self.models.values())
        waits = {label: [seconds for _, seconds in each] for label, each in self.waits.items() if each}
        return {
            **{f"{label}_wait_p95_seconds": percentile(seconds, 0.95) for label, seconds in waits.items()},
            "mean_task_seconds": self.tasks.mean_seconds(),
            **{f"{label}_mean_task_seconds": self.tasks_by_priority[label].mean_seconds() for label in waits},
            **({} if total.dollars is None else {"dollars": total.dollars}),
            "unpriced_calls": total.unpriced,
            "stepped": total.stepped / total.calls,
            **({} if total.expected_loss is None else {"expected_loss": total.expected_loss}),
            "refused": total.refused,
        }


def pooled_models(runs: Iterable[Replayed]) -> set[str]:
    """The models that have deployments under any of the configs, and are therefore worth comparing under all."""
    return {model for run in runs for model in run.use.pooled_models()}
