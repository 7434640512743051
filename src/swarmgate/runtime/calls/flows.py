"""Whose share of a gate a call counts against."""

from swarmgate.config import Config
from swarmgate.core.gate.ticket import Flow, Payer
from swarmgate.core.record import CallRecord


def flow_of(record: CallRecord, config: Config) -> Flow:
    caller = record.caller
    root_task = caller.task.partition("/")[0]
    if caller.agent_is_inferred:
        name = f"{caller.agent}/{root_task or record.conversation}"
    else:
        name = caller.agent or record.conversation or root_task
    if not caller.team:  # It is a team by itself, under a name that no team can have.
        return Flow(name, Payer(f"/{caller.key}", caller.key))
    team = config.teams.get(caller.team)
    return Flow(name, Payer(caller.team, caller.key, team.weight if team else 1.0))
