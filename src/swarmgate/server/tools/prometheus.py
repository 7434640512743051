"""Reads the load of tools that publish it as a Prometheus gauge."""

import asyncio
import logging
import math
from functools import partial

from multidict import CIMultiDict

from swarmgate.background import keep_running
from swarmgate.config import schema
from swarmgate.runtime.scheduler import Scheduler
from swarmgate.runtime.tools import tool_gate
from swarmgate.server.tools.reports import report_of
from swarmgate.transport.connections import NETWORK_ERRORS, Connections

METRICS_BYTES_MAX = 8_000_000
_READ_SECONDS = 5.0
_CONFIG_CHECK_SECONDS = 1.0

log = logging.getLogger(__name__)


class PrometheusPoller:
    """Polls each tool's gauge in a task of its own, so that a slow or failing endpoint holds up no other."""

    def __init__(self, scheduler: Scheduler, connections: Connections) -> None:
        self._scheduler = scheduler
        self._connections = connections

    async def run(self) -> None:
        """Keep a reader running for each gauge in the config, across reloads, until it is cancelled."""
        readers: dict[str, asyncio.Task[None]] = {}
        try:
            while True:
                config = self._scheduler.config
                for name, tool in config.tools.items():
                    if tool.prometheus and (name not in readers or readers[name].done()):
                        readers[name] = keep_running(f"Reading the gauge of {name}", partial(self._poll, name))
                await asyncio.sleep(_CONFIG_CHECK_SECONDS)
        finally:
            for reader in readers.values():
                reader.cancel()

    async def _poll(self, name: str) -> None:
        """Report a tool's gauge to its gate, until a reload takes the gauge out of the config."""
        was_failing = False
        while gauge := self._gauge_of(name):
            gate = tool_gate(self._scheduler, name)
            try:
                value = await self._read(gauge)
            except (*NETWORK_ERRORS, ValueError) as error:
                if not was_failing:
                    # aiohttp's messages may quote a URL that has a key in it, so only our own are logged in full.
                    cause = error if type(error) is ValueError else type(error).__name__
                    log.warning("The gauge of %s cannot be read: %s", name, cause)
                was_failing = True
            else:
                was_failing = False
                gate.report(report_of(**{gauge.means: value}))
            await asyncio.sleep(gauge.every_seconds)

    def _gauge_of(self, name: str) -> schema.PrometheusGauge | None:
        config = self._scheduler.config
        tool = config.tools.get(name)
        return tool.prometheus if tool else None

    async def _read(self, gauge: schema.PrometheusGauge) -> float:
        async with asyncio.timeout(_READ_SECONDS):
            response = await self._connections.send("GET", gauge.url, CIMultiDict(), b"", None)
            body = await response.read(METRICS_BYTES_MAX)
        return value_of(gauge, body.decode(errors="replace"))


def value_of(gauge: schema.PrometheusGauge, exposition: str) -> float:
    """Combine the matching series: queue depths are added up, and of pressures or latencies the highest counts."""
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
