"""What an agent's reply makes of an attempt, in the words of the table in `core/endings.py`."""

import aiohttp

from swarmgate.core.endings import Ending, ending_of_status
from swarmgate.dialects import a2a, jsonrpc
from swarmgate.dialects.bodies import Json
from swarmgate.transport import connections

# With these codes the agent has found a mistake in the request itself.
_CALLERS_MISTAKES = (
    jsonrpc.INVALID_REQUEST,
    jsonrpc.INVALID_PARAMS,
    a2a.TASK_NOT_FOUND,
    a2a.NO_PUSH,
    a2a.UNSUPPORTED,
    a2a.WRONG_CONTENT_TYPE,
    a2a.EXTENSION_REQUIRED,
)
_STATUSES_OF_MISTAKES = (400, 413, 415, 422)


class NotA2a(aiohttp.ClientError):
    """The agent, or a proxy before it, answered with something that is no JSON-RPC reply."""

    def __init__(self, status: int) -> None:
        super().__init__(f"answered with HTTP {status}, which is not A2A")
        self.status = status


def ending_of_error(error: Json) -> Ending:
    """`error` is that member of a JSON-RPC reply."""
    return Ending.DECLINED if error.get("code") in _CALLERS_MISTAKES else Ending.WORK_FAILED


def ending_of_state(state: str | None) -> Ending:
    """`state` is that in which the task stopped, or None if the agent answered with a message."""
    if state == "canceled":
        return Ending.WORK_STOPPED
    return Ending.WORK_FAILED if state in a2a.FAILED_STATES else Ending.ANSWERED


def describe(error: Exception, name: str) -> tuple[Ending, str]:
    """The ending that one of NETWORK_ERRORS makes once a task may have arrived, and a sentence for its caller."""
    if not isinstance(error, NotA2a):
        return Ending.BROKEN, connections.describe(error, name)[2]
    return _ending_of_foreign_reply(error.status), f"{name} {error}."


def _ending_of_foreign_reply(status: int) -> Ending:
    """A page that is missing, locked or not JSON shows that no agent is there, whatever was asked."""
    if status in _STATUSES_OF_MISTAKES:
        return Ending.DECLINED
    ending = ending_of_status(status)
    if ending is Ending.THROTTLED:
        # A pace is learned from calls that are tried again until they fit. Tasks are not, so it would be far too low.
        return Ending.OVERLOADED
    return Ending.FAILED if ending in (Ending.ANSWERED, Ending.REJECTED) else ending
