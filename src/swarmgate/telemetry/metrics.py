"""Prometheus metrics.

A call that ends only adds to plain numbers, which is cheap. The client library is used only to format them when
`/metrics` is read. Gauges are not kept at all: they are read from the node's status at that moment.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Generic, TypeVar

from swarmgate.core.cost import NO_USAGE, Usage
from swarmgate.core.prices import known_dollars
from swarmgate.core.priority import LABELS
from swarmgate.core.record import CallRecord
from swarmgate.core.refusal import Reason
from swarmgate.telemetry.workers import Sample, Worker

T = TypeVar("T")

GATE_LABELS_MAX = 200  # callers can make up models' names, so any further gates are counted together as `other`
MODEL_LABELS_MAX = 200
DEPLOYMENT_LABELS_MAX = 500  # pairs of a model and a deployment
BUDGET_LABELS_MAX = 2_000
WAIT_BUCKETS = (0.01, 0.05, 0.25, 1, 5, 15, 60, 300)
_TOKEN_TYPES = ("input", "cached", "cache_written", "output", "reasoning")
_REFUSAL_REASONS = frozenset(reason.value for reason in Reason)
_BY_GATE = ("kind", "gate")
_BY_SERIES = (*_BY_GATE, "priority", "process")
_BY_DEPLOYMENT = ("model", "deployment")
# For each metric: what it counts, and its labels.
COUNTERS = {
    "calls": ("Calls that have ended", (*_BY_SERIES, "outcome")),
    "refusals": ("Our own refusals", (*_BY_SERIES, "reason")),
    "routed_tasks": ("Tasks that the mesh sent to an agent", _BY_SERIES),
    "tokens": ("Tokens used", (*_BY_SERIES, "type")),
    "dollars": ("Dollars spent, where the price is known", _BY_SERIES),
    "unpriced_calls": ("Calls of which some or all of the cost is missing from the dollars", _BY_SERIES),
    "dollars_saved": ("An estimate of the dollars that steps saved", _BY_SERIES),
    "steps": ("Calls that a step changed", _BY_SERIES),
    "spoiled_answers": ("Answers cut short by a step's lower cap", _BY_SERIES),
    "retries": ("Attempts after a call's first", _BY_SERIES),
    "deployment_calls": ("Calls whose last attempt went to the deployment", (*_BY_DEPLOYMENT, "process")),
    "deployment_tokens": ("Tokens that those calls used", (*_BY_DEPLOYMENT, "process", "type")),
    "ungated_posts": ("POSTs that went to a provider without passing a gate", ("provider", "path", "process")),
    "budget_warnings": ("Budgets that have reached their `warn_at`, once in each period", ("budget", "process")),
}
GAUGES = {
    "pressure": ("From 0 to 1", _BY_GATE),
    "model_pressure": ("Of all of a model's deployments as one pool, from 0 to 1", ("model",)),
    "deployment_pressure": ("From 0 to 1", _BY_DEPLOYMENT),
    "gate_down": ("1 while it fails", _BY_GATE),
    "waiting_calls": ("Calls waiting on all nodes", (*_BY_GATE, "priority")),
    "running_calls": ("Calls running on all nodes", (*_BY_GATE, "priority")),
    "agents": ("Agents that can take tasks", ()),
    "credential_healthy": ("0 while the provider's cloud credential cannot be fetched", ("provider",)),
    "store_healthy": ("1 or 0", ()),
    "ledger_healthy": ("1 or 0", ()),
    "config_differs": ("1 while another node's config differs from this one's", ()),
    "refused_reloads": ("Nodes whose last reload was refused", ()),
}
_OF_ONE_NODE = frozenset(name for name in GAUGES if name.endswith("_healthy"))

_Sample = tuple[str, Sequence[str], float]  # a metric's name, the values of its labels, and its value


@dataclass(slots=True)
class _Series:
    """Running totals for the calls of one priority at one gate."""

    outcomes: Counter[str] = field(default_factory=Counter)
    calls_by_wait: list[int] = field(default_factory=lambda: [0] * (len(WAIT_BUCKETS) + 1))
    wait_seconds: float = 0.0
    usage: Usage = NO_USAGE
    dollars: float = 0.0
    unpriced_calls: int = 0
    dollars_saved: float = 0.0
    steps: int = 0
    truncated_by_step: int = 0
    retries: int = 0

    @property
    def calls(self) -> int:
        return self.outcomes.total()

    def samples(self, kind: str, labels: Sequence[str]) -> Iterator[_Sample]:
        refusals = {reason: count for reason, count in self.outcomes.items() if reason in _REFUSAL_REASONS}
        yield from (("calls", [*labels, outcome], count) for outcome, count in self.outcomes.items())
        yield from (("refusals", [*labels, reason], count) for reason, count in refusals.items())
        if kind == "agent":
            yield "routed_tasks", labels, self.calls - sum(refusals.values())
        if kind == "model":
            yield from (("tokens", [*labels, name], getattr(self.usage, name)) for name in _TOKEN_TYPES)
        if known_dollars(self.dollars, self.unpriced_calls) is not None:
            yield "dollars", labels, self.dollars
        if kind == "model":
            yield "unpriced_calls", labels, self.unpriced_calls
        yield "dollars_saved", labels, self.dollars_saved
        yield "steps", labels, self.steps
        yield "spoiled_answers", labels, self.truncated_by_step
        yield "retries", labels, self.retries
        # In Prometheus each bucket also counts the calls of the buckets below it.
        for bound, calls in zip([*map(str, WAIT_BUCKETS), "+Inf"], accumulate(self.calls_by_wait), strict=True):
            yield "wait_seconds_bucket", [*labels, bound], calls
        yield "wait_seconds_sum", labels, self.wait_seconds
        yield "wait_seconds_count", labels, self.calls


@dataclass(slots=True)
class _DeploymentSeries:
    """Running totals for the calls to one model at one of its deployments."""

    calls: int = 0
    usage: Usage = NO_USAGE

    def samples(self, labels: Sequence[str]) -> Iterator[_Sample]:
        yield "deployment_calls", labels, self.calls
        yield from (("deployment_tokens", [*labels, name], getattr(self.usage, name)) for name in _TOKEN_TYPES)


class _BoundedLabels(Generic[T]):
    """Lets the first so many values through as they are, and gives `other` for any further one."""

    def __init__(self, values_max: int, other: T) -> None:
        self._values_max = values_max
        self._other = other
        self._values: set[T] = set()

    def label_for(self, value: T) -> T:
        if value not in self._values:
            if len(self._values) >= self._values_max:
                return self._other
            self._values.add(value)
        return value


@dataclass
class _FixedCollector:
    """Hands finished metrics to the client library, which formats only what has a `collect` method."""

    families: Iterable[Any]

    def collect(self) -> Iterable[Any]:
        return self.families


class Metrics:
    """This process's totals of the calls that have ended, by kind of call, gate and priority, and by deployment."""

    def __init__(self) -> None:
        self.worker: Worker | None = None  # Set if this process is one of several on a port.
        self._series: dict[tuple[str, str, int], _Series] = defaultdict(_Series)
        self._deployment_series: dict[tuple[str, str], _DeploymentSeries] = defaultdict(_DeploymentSeries)
        self._gate_labels = _BoundedLabels(GATE_LABELS_MAX, "other")
        self._model_labels = _BoundedLabels(MODEL_LABELS_MAX, "other")
        self._deployment_labels = _BoundedLabels(DEPLOYMENT_LABELS_MAX, ("other", "other"))
        self._budget_labels = _BoundedLabels(BUDGET_LABELS_MAX, "other")
        self._budget_warnings: Counter[str] = Counter()

    def total(self, name: str) -> float:
        """One figure, such as `calls` or `dollars`, summed over all gates and priorities."""
        return sum(getattr(series, name) for series in self._series.values())

    def observe(self, record: CallRecord) -> None:
        """Count a call that has ended."""
        series = self._series[record.kind, self._gate_label(record.gate or record.asked), record.priority]
        series.outcomes[record.outcome] += 1
        series.calls_by_wait[bisect_left(WAIT_BUCKETS, record.queued_seconds)] += 1
        series.wait_seconds += record.queued_seconds
        series.usage = series.usage.plus(record.usage)
        series.dollars += record.dollars or 0.0
        series.unpriced_calls += record.unpriced
        if record.step:
            series.steps += 1
            series.dollars_saved += record.dollars_saved
            series.truncated_by_step += record.truncated_by_step
        if record.attempts > 1:
            series.retries += record.attempts - 1
        if record.deployment:
            served = self._deployment_series[self._deployment_labels.label_for((record.served_by, record.deployment))]
            served.calls += 1
            served.usage = served.usage.plus(record.usage)

    def count_budget_warning(self, budget: str) -> None:
        self._budget_warnings[self._budget_labels.label_for(budget)] += 1

    def exposition(self, status: Mapping[str, Any], process: str) -> bytes:
        """The body of `/metrics`. A worker gives the series of all workers, and has its own label `process`."""
        if self.worker is None:
            return _formatted([*self._counts(status, process), *self._all_gauges(status)])
        counts = self._counts(status, self.worker.process)
        return _formatted(self.worker.with_other_workers(counts, self._all_gauges(status), _OF_ONE_NODE))

    def share_with_other_workers(self, status: Mapping[str, Any]) -> None:
        if self.worker:
            self.worker.share(self._counts(status, self.worker.process), self._all_gauges(status))

    def _counts(self, status: Mapping[str, Any], process: str) -> list[Sample]:
        samples: list[_Sample] = []
        for each in status.get("ungated", ()):  # The node bounds the number of these paths, and their length.
            samples.append(("ungated_posts", [each["provider"], each["path"], process], each["calls"]))
        samples += [("budget_warnings", [budget, process], count) for budget, count in self._budget_warnings.items()]
        for (model, deployment), served in self._deployment_series.items():
            samples += served.samples([model, deployment, process])
        for (kind, gate, priority), series in self._series.items():
            samples += series.samples(kind, [kind, gate, LABELS[priority], process])
        return _plain(samples)

    def _all_gauges(self, status: Mapping[str, Any]) -> list[Sample]:
        return _plain([*self._gauges(status), *self._model_gauges(status.get("models", ()))])

    def _gate_label(self, gate: str) -> str:
        """A gate's name without its `#account`, so that the gates of callers' own keys are counted together."""
        return self._gate_labels.label_for(gate.partition("#")[0])

    def _model_gauges(self, models: Iterable[Mapping[str, Any]]) -> Iterator[_Sample]:
        pressures: dict[tuple[str, Sequence[str]], list[float]] = defaultdict(list)  # Several may be `other`.
        for model in models:
            pressures["model_pressure", (self._model_labels.label_for(model["name"]),)].append(model["pressure"])
            for deployment in model["deployments"]:
                labels = self._deployment_labels.label_for((model["name"], deployment["name"]))
                pressures["deployment_pressure", labels].append(deployment["pressure"])
        return ((name, labels, max(values)) for (name, labels), values in pressures.items())

    def _gauges(self, status: Mapping[str, Any]) -> Iterator[_Sample]:
        groups: dict[tuple[str, str], list[Mapping[str, Any]]] = defaultdict(list)
        for gate in status["gates"]:
            groups[gate["kind"], self._gate_label(gate["name"])].append(gate)
        for labels, gates in groups.items():
            yield "pressure", labels, max(gate["pressure"] for gate in gates)
            yield "gate_down", labels, any(gate["state"] in ("down", "out-of-money") for gate in gates)
            for priority in LABELS:
                yield "waiting_calls", [*labels, priority], sum(gate["waiting_by_priority"][priority] for gate in gates)
                yield "running_calls", [*labels, priority], sum(gate["running_by_priority"][priority] for gate in gates)
        yield "agents", (), sum(agent["state"] == "up" for agent in status["agents"])
        for credential in status.get("credentials", ()):
            yield "credential_healthy", [credential["provider"]], credential["healthy"]
        yield "store_healthy", (), status["store"]["healthy"]
        yield "ledger_healthy", (), not status["ledger"] or status["ledger"]["healthy"]
        config = status.get("config", {})
        yield "config_differs", (), bool(config.get("nodes_differing"))
        yield "refused_reloads", (), len(config.get("refused_reloads", ()))


def _plain(samples: list[_Sample]) -> list[Sample]:
    return [(name, tuple(labels), float(value)) for name, labels, value in samples]


def _formatted(samples: list[Sample]) -> bytes:
    from prometheus_client import generate_latest
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

    families: dict[str, Any] = {}
    for name, (help_text, label_names) in COUNTERS.items():
        families[name] = CounterMetricFamily(f"swarmgate_{name}", help_text, labels=label_names)
    for name, (help_text, label_names) in GAUGES.items():
        families[name] = GaugeMetricFamily(f"swarmgate_{name}", help_text, labels=label_names)
    waits = HistogramMetricFamily("swarmgate_wait_seconds", "Time spent at the gate")
    for name, label_values, value in samples:
        if name in families:
            families[name].add_metric(label_values, value)
        else:  # Of the histogram's parts, only a bucket has the last label.
            waits.add_sample(f"swarmgate_{name}", dict(zip((*_BY_SERIES, "le"), label_values, strict=False)), value)
    return generate_latest(_FixedCollector([*families.values(), waits]))
