"""`/api/pressure`: tools report it, and callers read it."""

import asyncio
from typing import TYPE_CHECKING, Annotated

from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import astuple

from swarmgate.core.refusal import BadCall
from swarmgate.runtime.live_gate import LiveGate
from swarmgate.runtime.tool_call import take_report, task_pressure, tool_gate
from swarmgate.server.events import event, event_stream
from swarmgate.server.inbound import Inbound
from swarmgate.server.outbound import json_response
from swarmgate.server.tool_reports import report_of

if TYPE_CHECKING:
    from swarmgate.server.gateway import Gateway

EVENT_SECONDS = 0.25
_CHANGE_MIN = 0.05


class ToolReport(Struct, forbid_unknown_fields=True):
    pressure: Annotated[float, Meta(ge=0, le=1)] | None = None
    queue_depth: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    latency_ms: Annotated[float, Meta(ge=0, le=1e9)] | None = None


async def report(gateway: "Gateway", inbound: Inbound, tool: str) -> web.Response:
    scheduler = inbound.node.scheduler
    gate, said = tool_gate(scheduler, tool), await inbound.json(ToolReport)
    if said == ToolReport():
        raise BadCall("A report gives `pressure`, or `queue_depth` and `latency_ms`.")
    take_report(scheduler, tool, report_of(*astuple(said)))
    pressure = gate.pressure(scheduler.clock.now())
    return json_response({"pressure": round(pressure, 3), "advice": scheduler.thresholds.advice(pressure)})


async def read(gateway: "Gateway", inbound: Inbound, _: str) -> web.Response:
    gates = inbound.request.query.getall("gate", [])
    return json_response(task_pressure(inbound.node.scheduler, inbound.split_headers()[0], gates))


async def events(gateway: "Gateway", inbound: Inbound, _: str) -> web.StreamResponse:
    scheduler, wanted = inbound.node.scheduler, inbound.request.query.getall("gate", [])
    told: dict[LiveGate, tuple[float, str]] = {}
    async with event_stream(inbound.request) as response:
        while not scheduler.draining:
            gates = (gate for gate in scheduler.gates.values() if not wanted or gate.name.partition("#")[0] in wanted)
            told, news = {gate: told.get(gate, (-1.0, "")) for gate in gates}, []
            for gate, (last_pressure, last_advice) in told.items():
                pressure = gate.pressure(scheduler.clock.now())
                advice = scheduler.thresholds.advice(pressure)
                if advice != last_advice or abs(pressure - last_pressure) >= _CHANGE_MIN:
                    told[gate] = pressure, advice
                    data = {"gate": gate.name, "kind": gate.kind, "pressure": round(pressure, 3), "advice": advice}
                    news.append(event(data, "pressure"))
            await response.write(b"".join(news))
            await asyncio.sleep(EVENT_SECONDS)
    return response
