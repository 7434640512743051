"""The gates of the tools in the config, their reports of their own load, and the pressure that they put on tasks."""

import msgspec

from swarmgate.config import policies, schema
from swarmgate.config.values import suggestion
from swarmgate.core import tuning
from swarmgate.core.advice import REPORT_TTL_SECONDS, LoadReport, TaskPressure
from swarmgate.core.gate.policy import GatePolicy
from swarmgate.core.record import Caller
from swarmgate.core.refusal import BadCall
from swarmgate.runtime.catalog import Catalog
from swarmgate.runtime.live_gate import LiveGate
from swarmgate.runtime.names import pools_and_gates
from swarmgate.runtime.scheduler import Scheduler, highest_pressure


def tool_gate(scheduler: Scheduler, name: str) -> LiveGate:
    """Raises BadCall if the config has no such tool."""
    tools = scheduler.config.tools
    if name not in tools:
        hint = suggestion(name[:100], tools) if tools else "list it under `tools` in the config"
        raise BadCall(f"No tool is named {name[:100]!r}; {hint}", 404)

    def policy() -> GatePolicy:
        section = scheduler.config.tools.get(name, schema.Tool())
        return policies.policy(section, tuning.TOOL_SATURATED_WAIT_SECONDS, learns_from_latency=True)

    return scheduler.gate("tool", name, policy)


def take_report(scheduler: Scheduler, name: str, report: LoadReport) -> None:
    """Take in a report that a tool has sent to this node, and pass it on to the others."""
    tool_gate(scheduler, name).report(report)
    scheduler.store.publish("report", name, msgspec.msgpack.encode(report), REPORT_TTL_SECONDS)


def on_report_elsewhere(scheduler: Scheduler, name: str, value: bytes, seconds_left: float) -> None:
    if name in scheduler.config.tools:
        tool_gate(scheduler, name).report(msgspec.msgpack.decode(value, type=LoadReport))


def task_pressure(scheduler: Scheduler, catalog: Catalog, caller: Caller, gate_labels: list[str]) -> TaskPressure:
    """The highest pressure of the tools that a task has lately used, and of any gates that are named."""
    task = scheduler.task_tracker.nearest_task(caller)
    # Fan-outs poll this, and there may be thousands of gates to search.
    named = pools_and_gates(scheduler, catalog, gate_labels) if gate_labels else []
    pressure = highest_pressure([*scheduler.recent_tool_gates(caller, task), *named])
    waiting = task.waiting_calls if task and task.name == caller.task else 0
    return TaskPressure(pressure, scheduler.thresholds.advice(pressure), waiting)
