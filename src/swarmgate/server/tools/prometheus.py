"""Reads the load of tools that publish it as a Prometheus gauge."""

import asyncio
import logging
from functools import partial

from swarmgate.background import keep_running
from swarmgate.config import schema
from swarmgate.dialects.exposition import Unreadable, series_in
from swarmgate.runtime.scheduler import Scheduler
from swarmgate.runtime.tools import tool_gate
from swarmgate.server.http.polling import fetch, keep_readers
from swarmgate.server.tools.reports import report_of
from swarmgate.transport.connections import Connections

log = logging.getLogger(__name__)


class PrometheusPoller:
    """Polls the gauge of each tool that has one in the config, and reports it to the tool's gate."""

    def __init__(self, scheduler: Scheduler, connections: Connections) -> None:
        self._scheduler = scheduler
        self._connections = connections

    async def run(self) -> None:
        await keep_readers(self._tools_with_gauges, self._start_reader)

    def _tools_with_gauges(self) -> list[str]:
        return [name for name, tool in self._scheduler.config.tools.items() if tool.prometheus]

    def _start_reader(self, name: str) -> "asyncio.Task[None]":
        return keep_running(f"Reading the gauge of {name}", partial(self._poll, name))

    async def _poll(self, name: str) -> None:
        """Report a tool's gauge to its gate, until a reload takes the gauge out of the config."""
        was_failing = False
        while gauge := self._gauge_of(name):
            gate = tool_gate(self._scheduler, name)
            try:
                body = await fetch(self._connections, gauge.url, {})
                value = value_of(gauge, body.decode(errors="replace"))
            except Unreadable as error:
                if not was_failing:
                    log.warning("The gauge of %s cannot be read: %s", name, error)
                was_failing = True
            else:
                was_failing = False
                gate.report(report_of(**{gauge.means: value}))
            await asyncio.sleep(gauge.every_seconds)

    def _gauge_of(self, name: str) -> schema.PrometheusGauge | None:
        config = self._scheduler.config
        tool = config.tools.get(name)
        return tool.prometheus if tool else None


def value_of(gauge: schema.PrometheusGauge, exposition: str) -> float:
    """Combine the matching series: queue depths are added up, and of pressures or latencies the highest counts."""
    series = series_in(exposition, (gauge.metric,))
    values = [max(0.0, each.value) for each in series if gauge.labels.items() <= each.labels.items()]
    if not values:
        raise Unreadable(f"it has no series {gauge.metric} with those labels")
    return sum(values) if gauge.means == "queue_depth" else max(values)
