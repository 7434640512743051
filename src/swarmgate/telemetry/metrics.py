"""Prometheus metrics.

A call that ends only adds to plain numbers, which is cheap. The client library is used only to format them when
`/metrics` is read. Gauges are not kept at all: they are read from the node's status at that moment.
"""

import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from swarmgate.core.priority import LABELS
from swarmgate.core.record import CallRecord
from swarmgate.telemetry.labels import EXPIRED, Labels, Value
from swarmgate.telemetry.series import WAIT_BUCKETS, DeploymentSeries, LooseSample, Series
from swarmgate.telemetry.workers import Sample, Worker

GATE_LABELS_MAX = 200  # for each kind of gate, so that made-up names of models leave the agents their labels
MODEL_LABELS_MAX = 200
DEPLOYMENT_LABELS_MAX = 500  # pairs of a model and a deployment
BUDGET_LABELS_MAX = 2_000
PATH_LABELS_MAX = 100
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


@dataclass
class _FixedCollector:
    """Hands finished metrics to the client library, which formats only what has a `collect` method."""

    families: Iterable[Any]

    def collect(self) -> Iterable[Any]:
        return self.families


class Metrics:
    """This process's totals of the calls that have ended, by kind of call, gate and priority, and by deployment."""

    def __init__(
        self, now: Callable[[], float] = time.monotonic, has_agent: Callable[[str], bool] = lambda _: True
    ) -> None:
        self._worker: Worker | None = None
        self._series: dict[tuple[str, str, int], Series] = defaultdict(Series)
        self._deployment_series: dict[Value, DeploymentSeries] = defaultdict(DeploymentSeries)
        self._budget_warnings: Counter[Value] = Counter()
        self._ungated_posts: dict[Value, Counter[str]] = defaultdict(Counter)  # By path, and then by provider.
        # What the workers before this one have counted, by the value of the label that can expire.
        self._inherited: dict[tuple[Labels, Value], list[Sample]] = defaultdict(list)
        self._gate_labels = {
            "model": Labels(GATE_LABELS_MAX, now, partial(self._expire_gate, "model")),
            "tool": Labels(GATE_LABELS_MAX, now, partial(self._expire_gate, "tool")),
            "agent": Labels(
                GATE_LABELS_MAX, now, partial(self._expire_gate, "agent"), lambda gate: not has_agent(*gate)
            ),
        }
        self._model_labels = Labels(MODEL_LABELS_MAX, now, lambda _: None)  # They label only a gauge.
        self._deployment_labels = Labels(DEPLOYMENT_LABELS_MAX, now, self._expire_deployment)
        self._budget_labels = Labels(BUDGET_LABELS_MAX, now, self._expire_budget)
        self._path_labels = Labels(PATH_LABELS_MAX, now, self._expire_path)

    @property
    def worker(self) -> Worker | None:
        """Set if this process is one of several on a port. It then carries on the counts of the one it replaces."""
        return self._worker

    @worker.setter
    def worker(self, worker: Worker) -> None:
        self._worker = worker
        for sample in worker.inherited_counts:
            labels, place = self._labels_of(sample)
            value = labels.inherit(sample[1][place])
            self._inherited[labels, value].append(_relabelled(sample, place, value))

    def total(self, name: str) -> float:
        """One figure, such as `calls` or `dollars`, summed over all gates and priorities."""
        return sum(getattr(series, name) for series in self._series.values())

    def observe(self, record: CallRecord) -> None:
        """Count a call that has ended."""
        (gate,) = self._gate_labels[record.kind].use(_without_account(record.gate or record.asked))
        series = self._series[record.kind, gate, record.priority]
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
            served = self._deployment_series[self._deployment_labels.use((record.served_by, record.deployment))]
            self._model_labels.use((record.served_by,))
            served.calls += 1
            served.usage = served.usage.plus(record.usage)

    def count_budget_warning(self, budget: str) -> None:
        self._budget_warnings[self._budget_labels.use((budget,))] += 1

    def count_ungated_post(self, provider: str, path: str) -> None:
        self._ungated_posts[self._path_labels.use((path,))][provider] += 1

    def exposition(self, status: Mapping[str, Any], process: str) -> bytes:
        """The body of `/metrics`. A worker gives the series of all workers, and has its own label `process`."""
        gauges = self._all_gauges(status)  # They come first, since they may make labels expire.
        if self.worker is None:
            return _formatted([*self._counts(status, process), *gauges])
        return _formatted(
            self.worker.with_other_workers(self._counts(status, self.worker.process), gauges, _OF_ONE_NODE)
        )

    def share_with_other_workers(self, status: Mapping[str, Any]) -> None:
        if self.worker:
            gauges = self._all_gauges(status)
            self.worker.share(self._counts(status, self.worker.process), gauges)

    def _counts(self, status: Mapping[str, Any], process: str) -> list[Sample]:
        self._gate_labels["agent"].expire_the_gone()
        samples: list[LooseSample] = []
        for path, by_provider in self._ungated_posts.items():
            for provider, count in by_provider.items():
                samples.append(("ungated_posts", [provider, *self._path_labels.shown(path), process], count))
        for budget, count in self._budget_warnings.items():
            samples.append(("budget_warnings", [*self._budget_labels.shown(budget), process], count))
        for deployment, served in self._deployment_series.items():
            samples += served.samples([*self._deployment_labels.shown(deployment), process])
        for (kind, gate, priority), series in self._series.items():
            samples += series.samples(kind, [kind, *self._gate_labels[kind].shown((gate,)), LABELS[priority], process])
        if not self._inherited:
            return _plain(samples)
        for (labels, value), inherited in self._inherited.items():
            samples += self._under(labels.shown(value), inherited) if value[0] == EXPIRED else inherited
        return _summed(_plain(samples))

    def _labels_of(self, sample: Sample) -> tuple[Labels, slice]:
        """The label of a count that can expire, and its place among the count's labels."""
        name, values, _ = sample
        if name == "ungated_posts":
            return self._path_labels, slice(1, 2)
        if name == "budget_warnings":
            return self._budget_labels, slice(0, 1)
        if name.startswith("deployment_"):
            return self._deployment_labels, slice(0, 2)
        return self._gate_labels[values[0]], slice(1, 2)

    def _under(self, value: Value, samples: list[Sample]) -> list[Sample]:
        return [_relabelled(sample, self._labels_of(sample)[1], value) for sample in samples]

    def _expire_gate(self, kind: str, gate: Value) -> None:
        for priority in range(len(LABELS)):
            if series := self._series.pop((kind, gate[0], priority), None):
                self._series[kind, EXPIRED, priority].add(series)
        self._expire_inherited(self._gate_labels[kind], gate)

    def _expire_deployment(self, deployment: Value) -> None:
        if series := self._deployment_series.pop(deployment, None):
            self._deployment_series[EXPIRED, EXPIRED].add(series)
        self._expire_inherited(self._deployment_labels, deployment)

    def _expire_budget(self, budget: Value) -> None:
        if count := self._budget_warnings.pop(budget, 0):
            self._budget_warnings[EXPIRED,] += count
        self._expire_inherited(self._budget_labels, budget)

    def _expire_path(self, path: Value) -> None:
        if by_provider := self._ungated_posts.pop(path, None):
            self._ungated_posts[EXPIRED,].update(by_provider)
        self._expire_inherited(self._path_labels, path)

    def _expire_inherited(self, labels: Labels, value: Value) -> None:
        if samples := self._inherited.pop((labels, value), None):
            expired = (EXPIRED,) * len(value)
            self._inherited[labels, expired] = _summed(self._inherited[labels, expired] + self._under(expired, samples))

    def _all_gauges(self, status: Mapping[str, Any]) -> list[Sample]:
        return _plain([*self._gauges(status), *self._model_gauges(status.get("models", ()))])

    def _model_gauges(self, models: Iterable[Mapping[str, Any]]) -> Iterator[LooseSample]:
        pressures: dict[tuple[str, Sequence[str]], list[float]] = defaultdict(list)  # Several may be `other`.
        for model in models:
            pressures["model_pressure", self._model_labels.peek((model["name"],))].append(model["pressure"])
            for deployment in model["deployments"]:
                labels = self._deployment_labels.peek((model["name"], deployment["name"]))
                pressures["deployment_pressure", labels].append(deployment["pressure"])
        return ((name, labels, max(values)) for (name, labels), values in pressures.items())

    def _gauges(self, status: Mapping[str, Any]) -> Iterator[LooseSample]:
        groups: dict[Value, list[Mapping[str, Any]]] = defaultdict(list)
        for gate in status["gates"]:
            of_kind = self._gate_labels[gate["kind"]]
            is_busy = any(gate["waiting_by_priority"].values()) or any(gate["running_by_priority"].values())
            label = (of_kind.use if is_busy else of_kind.peek)(_without_account(gate["name"]))
            groups[gate["kind"], *label].append(gate)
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


def _without_account(gate: str) -> Value:
    """A gate's name without its `#account`, so that the gates of callers' own keys are counted together."""
    return (gate.partition("#")[0],)


def _relabelled(sample: Sample, place: slice, value: Value) -> Sample:
    name, labels, count = sample
    return name, (*labels[: place.start], *value, *labels[place.stop :]), count


def _summed(samples: list[Sample]) -> list[Sample]:
    totals: dict[tuple[str, Value], float] = defaultdict(float)
    for name, labels, count in samples:
        totals[name, labels] += count
    return [(name, labels, count) for (name, labels), count in totals.items()]


def _plain(samples: list[LooseSample]) -> list[Sample]:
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
