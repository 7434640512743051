"""What tools say of their own load: in headers on their replies, or in a Prometheus gauge that we read."""

import asyncio
import logging
import math
from collections.abc import Mapping

from multidict import CIMultiDict

from swarmgate.config import schema
from swarmgate.core.advice import LoadReport
from swarmgate.dialects.ratelimits import number
from swarmgate.runtime.calls.tool import tool_gate
from swarmgate.runtime.scheduler import Scheduler
from swarmgate.transport.connections import NETWORK_ERRORS, Connections

METRICS_BYTES_MAX = 8_000_000
REPORT_HEADERS = ("x-swarmgate-pressure", "x-swarmgate-queue-depth", "x-swarmgate-latency-ms")

log = logging.getLogger(__name__)


def report_of(
    pressure: float | None = None, queue_depth: float | None = None, latency_ms: float | None = None
) -> LoadReport:
    return LoadReport(min(1.0, pressure or 0.0), queue_depth or 0.0, (latency_ms or 0.0) / 1000)


def report_in(headers: Mapping[str, str]) -> LoadReport | None:
    figures = [number(headers[name]) if name in headers else None for name in REPORT_HEADERS]
    return None if figures == [None, None, None] else report_of(*figures)


async def read_gauges(scheduler: Scheduler, connections: Connections) -> None:
    """Runs until it is cancelled. It follows the config, and a slow endpoint holds up no other."""
    readers: dict[str, asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as group:
        while True:
            for name, tool in scheduler.config.tools.items():
                if tool.prometheus and (name not in readers or readers[name].done()):
                    readers[name] = group.create_task(_follow(scheduler, connections, name))
            await asyncio.sleep(1)


async def _follow(scheduler: Scheduler, connections: Connections, name: str) -> None:
    failing = False
    while (tool := scheduler.config.tools.get(name)) and (gauge := tool.prometheus):
        gate = tool_gate(scheduler, name)
        try:
            async with asyncio.timeout(5):
                response = await connections.send("GET", gauge.url, CIMultiDict(), b"", None)
                value = value_of(gauge, (await response.read(METRICS_BYTES_MAX)).decode(errors="replace"))
        except (*NETWORK_ERRORS, ValueError) as error:
            if not failing:
                cause = error if type(error) is ValueError else type(error).__name__  # aiohttp's may quote a key
                log.warning("The gauge of %s cannot be read: %s", name, cause)
            failing = True
        else:
            failing = False
            gate.report(report_of(**{gauge.means: value}))
        await asyncio.sleep(gauge.every_seconds)


def value_of(gauge: schema.Gauge, exposition: str) -> float:
    """Over the series that match: the sum of a depth, or the highest of a pressure or a latency."""
    from prometheus_client.parser import text_string_to_metric_families

    lines = "\n".join(line for line in exposition.splitlines() if line.startswith(gauge.metric))
    values = [
        max(0.0, sample.value)
        for family in text_string_to_metric_families(lines)
        for sample in family.samples
        if sample.name == gauge.metric and gauge.labels.items() <= sample.labels.items() and math.isfinite(sample.value)
    ]
    if not values:
        raise ValueError(f"it has no series {gauge.metric} with those labels")
    return sum(values) if gauge.means == "queue_depth" else max(values)
