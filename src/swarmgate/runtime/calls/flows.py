"""Whose share of a gate a call counts against."""

from swarmgate.config import Config
from swarmgate.core.record import CallRecord


def flow_of(record: CallRecord, config: Config) -> str:
    """Calls of the same flow count as one party in a gate's fair shares."""
    caller = record.caller
    root_task = caller.task.partition("/")[0]
    if caller.agent_is_inferred:
        return f"{caller.key}/{caller.agent}/{root_task or record.conversation}"
    return f"{caller.key}/{caller.agent or record.conversation or root_task}"
