"""The load that a model call's steps follow: that of the deployment which would make it step down least."""

from collections.abc import Sequence

from swarmgate.core.health.attempts import Origin
from swarmgate.core.steps.step import NO_STEP, Load, Step, steps_reached
from swarmgate.runtime.calls.call import Call
from swarmgate.runtime.pool import Deployment, Pool


def load_met(call: Call, origin: Origin, pool: Pool, steps: Sequence[Step], *, is_waiting: bool) -> Load:
    """It leaves out any backlog that the call would pass, errors that are others' own, and the call's own ticket."""
    call.record_pressure()
    tools_pressure = max([gate.pressure() for gate in call.recent_tool_gates()], default=0.0)
    waiting_in_pool: int | None = None

    def load_at(deployment: Deployment) -> Load:
        nonlocal waiting_in_pool
        gates = [gate.snapshot() for gate in deployment.gates]
        queue_length = sum([gate.queue_length for gate in gates])
        # A call is counted at only one of the gates where it waits. All of them stand before a gate that is full.
        if pool.has_several and any(gate.blocked_on for gate in gates):
            if waiting_in_pool is None:
                waiting_in_pool = sum([gate.snapshot().queue_length for gate in pool.gates])
            queue_length = waiting_in_pool
        return Load(
            max(tools_pressure, *[gate.pressure_for(origin) for gate in deployment.gates]),
            max(0, queue_length - is_waiting),
            max([gate.utilization for gate in gates]),
        )

    step_at_no_load = _step_reached(steps, Load(tools_pressure, 0, 0.0))
    loads_by_step: dict[int, Load] = {}
    for deployment in pool.calmest_first():
        load = load_at(deployment)
        loads_by_step.setdefault(_step_reached(steps, load), load)
        if step_at_no_load in loads_by_step:
            break
    return loads_by_step[min(loads_by_step)]


def _step_reached(steps: Sequence[Step], load: Load) -> int:
    return next(steps_reached(steps, load), NO_STEP).number
