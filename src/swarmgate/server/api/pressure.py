"""`/api/pressure`: tools report their pressure, and callers read it."""

import asyncio
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from swarmgate.core.advice import Advice
from swarmgate.core.record import Kind
from swarmgate.core.refusal import BadCall
from swarmgate.runtime.catalog import Catalog
from swarmgate.runtime.names import Watched, pools_and_gates
from swarmgate.runtime.scheduler import Scheduler, highest_pressure
from swarmgate.runtime.tools import take_report, task_pressure, tool_gate
from swarmgate.server.http.events import event, event_stream
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response
from swarmgate.server.tools.reports import report_of

EVENT_SECONDS = 0.25
_CHANGE_MIN = 0.05  # A smaller change of pressure gets no event, unless the advice changes with it.


class ToolReport(Struct, forbid_unknown_fields=True):
    """What a tool says about its own load."""

    pressure: Annotated[float, Meta(ge=0, le=1)] | None = None
    queue_depth: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    latency_ms: Annotated[float, Meta(ge=0, le=1e9)] | None = None


class GatePressure(Struct):
    """A gate's pressure, and the advice that goes with it."""

    gate: str
    kind: Kind
    pressure: float
    advice: Advice


class PressureRoutes:
    """Reads the pressure at the scheduler's gates, and hands tools' reports to them."""

    def __init__(self, scheduler: Scheduler, catalog: Catalog) -> None:
        self._scheduler = scheduler
        self._catalog = catalog
        self._clock = scheduler.clock

    async def report(self, inbound: Inbound, tool: str) -> web.Response:
        """Report a tool's own load. The report counts for 10 s."""
        gate = tool_gate(self._scheduler, tool)
        report = await inbound.json(ToolReport)
        if report == ToolReport():
            raise BadCall("A report gives `pressure`, or `queue_depth` and `latency_ms`.")
        take_report(self._scheduler, tool, report_of(report.pressure, report.queue_depth, report.latency_ms))
        return json_response(self._pressure_of(gate))

    async def read(self, inbound: Inbound) -> web.Response:
        """Read the highest pressure among the tools that the caller's task has lately used and any gates it names."""
        caller, _ = inbound.split_headers()
        return json_response(task_pressure(self._scheduler, self._catalog, caller, _named_gates(inbound.request)))

    async def follow(self, inbound: Inbound) -> web.StreamResponse:
        """Receive each gate's pressure, and then each change of it, as server-sent events."""
        scheduler = self._scheduler
        wanted = _named_gates(inbound.request)
        scheduler.open_calls.admit_ungated()  # Followers stay, and must leave connections for critical calls.
        last_sent: dict[Watched, GatePressure] = {}
        async with event_stream(inbound.request) as response:
            while not scheduler.draining:
                gates = pools_and_gates(scheduler, self._catalog, wanted)
                changes = self._changes(gates, last_sent)
                # Building it afresh forgets the gates that have been retired.
                last_sent = {gate: changes.get(gate) or last_sent[gate] for gate in gates}
                await response.write(b"".join(event(change, "pressure") for change in changes.values()))
                await asyncio.sleep(EVENT_SECONDS)
        return response

    def _changes(self, gates: list[Watched], last_sent: dict[Watched, GatePressure]) -> dict[Watched, GatePressure]:
        current = {gate: self._pressure_of(gate) for gate in gates}
        return {gate: pressure for gate, pressure in current.items() if _has_changed(pressure, last_sent.get(gate))}

    def _pressure_of(self, gate: Watched) -> GatePressure:
        pressure = highest_pressure([gate])
        thresholds = self._scheduler.thresholds
        return GatePressure(gate.name, gate.kind, round(pressure, 3), thresholds.advice(pressure))


def _named_gates(request: web.BaseRequest) -> list[str]:
    return request.query.getall("gate", [])


def _has_changed(current: GatePressure, last_sent: GatePressure | None) -> bool:
    if last_sent is None:
        return True
    return current.advice != last_sent.advice or abs(current.pressure - last_sent.pressure) >= _CHANGE_MIN
