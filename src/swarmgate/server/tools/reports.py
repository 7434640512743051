"""A tool's own report of its load, which it may send in the headers of its replies."""

from collections.abc import Mapping

from swarmgate.core.advice import LoadReport
from swarmgate.dialects.ratelimits import number

REPORT_HEADERS = ("x-swarmgate-pressure", "x-swarmgate-queue-depth", "x-swarmgate-latency-ms")


def report_of(
    pressure: float | None = None, queue_depth: float | None = None, latency_ms: float | None = None
) -> LoadReport:
    return LoadReport(min(1.0, pressure or 0.0), queue_depth or 0.0, (latency_ms or 0.0) / 1000)


def report_in(headers: Mapping[str, str]) -> LoadReport | None:
    figures = [number(headers[name]) if name in headers else None for name in REPORT_HEADERS]
    return None if figures == [None, None, None] else report_of(*figures)
