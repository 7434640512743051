"""Prometheus's text format, in which tools and self-hosted servers publish their gauges."""

import math
from typing import NamedTuple

LINES_MAX = 20_000  # Of the wanted metrics. The parser is slow, and runs on the event loop.


class Unreadable(ValueError):
    """Gauges cannot be read. The message is in our own words, and so is safe to log and to show."""


class GaugeLine(NamedTuple):
    """One line of a gauge."""

    name: str
    labels: dict[str, str]
    value: float


def series_in(exposition: str, names: tuple[str, ...]) -> list[GaugeLine]:
    """Those with one of these names and a finite value. Other lines are not parsed. Raises Unreadable."""
    from prometheus_client.parser import text_string_to_metric_families

    lines = [line for line in exposition.splitlines() if line.startswith(names)]
    if len(lines) > LINES_MAX:
        raise Unreadable(f"it has more than {LINES_MAX:,} series")
    try:
        return [
            GaugeLine(sample.name, sample.labels, float(sample.value))
            for family in text_string_to_metric_families("\n".join(lines))
            for sample in family.samples
            if sample.name in names and math.isfinite(sample.value)
        ]
    except (ValueError, IndexError, OverflowError):
        raise Unreadable("it is not in Prometheus's text format") from None
