"""Swarmgate: a gateway between a swarm of AI agents and what they compete for.

The names here are the library's whole public API. Everything in the subpackages is private.
"""

from swarmgate.client.answers import Answer, Update
from swarmgate.client.branches import Branches, fan_out, fan_out_sync
from swarmgate.client.delegating import delegate, delegate_stream, delegate_stream_sync, delegate_sync
from swarmgate.client.errors import (
    AgentFailed,
    Cancelled,
    GatewayUnreachable,
    NoAgent,
    OverBudget,
    Pruned,
    QueueFull,
    Refused,
    SwarmgateError,
    TooLarge,
    Unavailable,
    WaitedTooLong,
)
from swarmgate.client.guards import Lease, guard, lease
from swarmgate.client.middleware import PressureMiddleware
from swarmgate.client.parts import File, Reply
from swarmgate.client.setup import connect, disconnect, embed
from swarmgate.client.tasks import Task, task
from swarmgate.client.workers.worker import Job, Worker, worker

__all__ = [
    "AgentFailed",
    "Answer",
    "Branches",
    "Cancelled",
    "File",
    "GatewayUnreachable",
    "Job",
    "Lease",
    "NoAgent",
    "OverBudget",
    "PressureMiddleware",
    "Pruned",
    "QueueFull",
    "Refused",
    "Reply",
    "SwarmgateError",
    "Task",
    "TooLarge",
    "Unavailable",
    "Update",
    "WaitedTooLong",
    "Worker",
    "connect",
    "delegate",
    "delegate_stream",
    "delegate_stream_sync",
    "delegate_sync",
    "disconnect",
    "embed",
    "fan_out",
    "fan_out_sync",
    "guard",
    "lease",
    "task",
    "worker",
]
