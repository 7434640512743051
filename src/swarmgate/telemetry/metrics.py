"""Prometheus metrics. A call only adds to plain numbers, and the client library formats them when it is asked."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from swarmgate.core.priority import LABELS
from swarmgate.core.record import Record
from swarmgate.core.refusal import Reason

if TYPE_CHECKING:
    from prometheus_client import Metric

GATE_LABELS_MAX = 200  # callers can make up models, so any more are counted together as `other`
WAIT_BUCKETS = (0.01, 0.05, 0.25, 1, 5, 15, 60, 300)
_TOKEN_KINDS = ("input", "cached", "cache_written", "output", "reasoning")
_SUMS = {
    "dollars": "Dollars spent, where the price is known",
    "dollars_saved": "An estimate of the dollars that steps saved",
    "steps": "Calls that a step changed",
    "spoiled_answers": "Answers cut short by a step's lower cap",
    "retries": "Attempts after a call's first",
    "wait_seconds": "",
}
_REASONS = frozenset(reason.value for reason in Reason)


class _Series:
    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self.waits = [0] * (len(WAIT_BUCKETS) + 1)
        self.tokens = [0] * len(_TOKEN_KINDS)
        self.dollars = self.dollars_saved = self.steps = self.spoiled_answers = self.retries = self.wait_seconds = 0.0


class Metrics:
    def __init__(self) -> None:
        self._series: dict[tuple[str, str, int], _Series] = defaultdict(_Series)
        self._labels: set[str] = set()

    def total(self, name: str) -> float:
        return sum(
            series.outcomes.total() if name == "calls" else getattr(series, name) for series in self._series.values()
        )

    def observe(self, record: Record) -> None:
        series, usage = (
            self._series[record.kind, self._label(record.gate or record.asked), record.priority],
            record.usage,
        )
        series.outcomes[record.outcome] += 1
        series.waits[bisect_left(WAIT_BUCKETS, record.queued_seconds)] += 1
        series.wait_seconds += record.queued_seconds
        tokens = series.tokens
        series.tokens = [
            tokens[0] + usage.input,
            tokens[1] + usage.cached,
            tokens[2] + usage.cache_written,
            tokens[3] + usage.output,
            tokens[4] + usage.reasoning,
        ]
        series.dollars += record.dollars or 0.0
        if record.step:
            series.steps += 1
            series.dollars_saved += record.dollars_saved
            series.spoiled_answers += record.spoiled
        if record.attempts > 1:
            series.retries += record.attempts - 1

    def exposition(self, status: Mapping[str, Any], process: str) -> bytes:
        """`process` tells apart workers that answer on one port."""
        from prometheus_client import CollectorRegistry, generate_latest

        families = [*self._counters(process), *self._gauges(status)]

        class Collector:
            def collect(self) -> "list[Metric]":
                return families

        registry = CollectorRegistry()
        registry.register(Collector())  # type: ignore[arg-type, unused-ignore]
        return generate_latest(registry)

    def _label(self, gate: str) -> str:
        name = gate.partition("#")[0]
        if name not in self._labels:
            if len(self._labels) >= GATE_LABELS_MAX:
                return "other"
            self._labels.add(name)
        return name

    def _counters(self, process: str) -> "Iterator[Metric]":
        from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily

        names = ["kind", "gate", "priority", "process"]

        def counter(name: str, about: str, *more: str) -> CounterMetricFamily:
            return CounterMetricFamily(f"swarmgate_{name}", about, labels=[*names, *more])

        calls, refusals = (
            counter("calls", "Calls that have ended", "outcome"),
            counter("refusals", "Our own refusals", "reason"),
        )
        routed, tokens = (
            counter("routed_tasks", "Tasks that the mesh sent to an agent"),
            counter("tokens", "Tokens used", "type"),
        )
        sums = {name: counter(name, about) for name, about in _SUMS.items() if about}
        waits = HistogramMetricFamily("swarmgate_wait_seconds", "Time spent at the gate", labels=names)
        for (kind, gate, priority), series in self._series.items():
            labels = [kind, gate, LABELS[priority], process]
            for outcome, count in series.outcomes.items():
                calls.add_metric([*labels, outcome], count)
                if outcome in _REASONS:
                    refusals.add_metric([*labels, outcome], count)
            if kind == "agent":
                routed.add_metric(labels, sum(n for outcome, n in series.outcomes.items() if outcome not in _REASONS))
            for token_kind, count in zip(_TOKEN_KINDS, series.tokens, strict=True) if kind == "model" else ():
                tokens.add_metric([*labels, token_kind], count)
            for name, family in sums.items():
                family.add_metric(labels, getattr(series, name))
            waits.add_metric(
                labels,
                list(zip([*map(str, WAIT_BUCKETS), "+Inf"], accumulate(series.waits), strict=True)),
                series.wait_seconds,
            )
        yield from (calls, refusals, routed, tokens, waits, *sums.values())

    def _gauges(self, status: Mapping[str, Any]) -> "Iterator[Metric]":
        from prometheus_client.core import GaugeMetricFamily

        groups: dict[tuple[str, str], list[Mapping[str, Any]]] = defaultdict(list)
        for gate in status["gates"]:
            groups[gate["kind"], self._label(gate["name"])].append(gate)

        def gauge(name: str, about: str, labels: Sequence[str]) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"swarmgate_{name}", about, labels=labels)

        pressure, down = (
            gauge(*each, ["kind", "gate"]) for each in (("pressure", "From 0 to 1"), ("gate_down", "1 while it fails"))
        )
        counts = {
            name: gauge(f"{name}_calls", f"Calls {name} on all nodes", ["kind", "gate", "priority"])
            for name in ("waiting", "running")
        }
        for labels, gates in groups.items():
            pressure.add_metric(labels, max(gate["pressure"] for gate in gates))
            down.add_metric(labels, any(gate["state"] in ("down", "out-of-money") for gate in gates))
            for name, family in counts.items():
                for priority in LABELS:
                    family.add_metric([*labels, priority], sum(gate[f"{name}_by_priority"][priority] for gate in gates))
        yield from (pressure, down, *counts.values())
        yield GaugeMetricFamily(
            "swarmgate_agents", "Agents that can take tasks", sum(each["state"] == "up" for each in status["agents"])
        )
        for part in ("store", "ledger"):
            yield GaugeMetricFamily(
                f"swarmgate_{part}_healthy", "1 or 0", float(not status[part] or status[part]["healthy"])
            )
