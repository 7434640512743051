"""`/api/pressure`: tools report it, and callers read it."""

import asyncio
from typing import TYPE_CHECKING, Annotated

from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import astuple

from swarmgate.core.advice import Advice
from swarmgate.core.record import Kind
from swarmgate.core.refusal import BadCall
from swarmgate.runtime.calls.tool import take_report, task_pressure, tool_gate
from swarmgate.runtime.live_gate import LiveGate
from swarmgate.runtime.scheduler import Scheduler
from swarmgate.server.http.events import event, event_stream
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response
from swarmgate.server.tools.reports import report_of

if TYPE_CHECKING:
    from swarmgate.server.gateway import Gateway

EVENT_SECONDS = 0.25
_CHANGE_MIN = 0.05


class ToolReport(Struct, forbid_unknown_fields=True):
    pressure: Annotated[float, Meta(ge=0, le=1)] | None = None
    queue_depth: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    latency_ms: Annotated[float, Meta(ge=0, le=1e9)] | None = None


class GatePressure(Struct):
    gate: str
    kind: Kind
    pressure: float
    advice: Advice


async def report_pressure(gateway: "Gateway", inbound: Inbound, tool: str) -> web.Response:
    """A tool's own word on its load. It counts for 10 s."""
    scheduler = inbound.node.scheduler
    gate, said = tool_gate(scheduler, tool), await inbound.json(ToolReport)
    if said == ToolReport():
        raise BadCall("A report gives `pressure`, or `queue_depth` and `latency_ms`.")
    take_report(scheduler, tool, report_of(*astuple(said)))
    return json_response(_pressure_of(gate, scheduler))


async def read_pressure(gateway: "Gateway", inbound: Inbound, _: str) -> web.Response:
    """The highest pressure of the tools that the caller's task has lately used, and of the gates that it names."""
    gates = inbound.request.query.getall("gate", [])
    return json_response(task_pressure(inbound.node.scheduler, inbound.split_headers()[0], gates))


async def follow_pressure(gateway: "Gateway", inbound: Inbound, _: str) -> web.StreamResponse:
    """Each gate's pressure, and then each change of it, as server-sent events."""
    scheduler, wanted = inbound.node.scheduler, inbound.request.query.getall("gate", [])
    told: dict[LiveGate, GatePressure] = {}
    async with event_stream(inbound.request) as response:
        while not scheduler.draining:
            gates = [gate for gate in scheduler.gates.values() if not wanted or gate.label in wanted]
            news = {gate: now for gate in gates if _is_news(now := _pressure_of(gate, scheduler), told.get(gate))}
            told = {gate: news.get(gate) or told[gate] for gate in gates}
            await response.write(b"".join(event(each, "pressure") for each in news.values()))
            await asyncio.sleep(EVENT_SECONDS)
    return response


def _pressure_of(gate: LiveGate, scheduler: Scheduler) -> GatePressure:
    pressure = gate.pressure(scheduler.clock.now())
    return GatePressure(gate.name, gate.kind, round(pressure, 3), scheduler.thresholds.advice(pressure))


def _is_news(now: GatePressure, told: GatePressure | None) -> bool:
    return told is None or now.advice != told.advice or abs(now.pressure - told.pressure) >= _CHANGE_MIN
