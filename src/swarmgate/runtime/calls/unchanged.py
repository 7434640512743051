"""Which model calls take no step and no fallback."""

from swarmgate.core.conversations import Turn
from swarmgate.dialects.wire import ModelRequest
from swarmgate.runtime.calls.call import Call


def goes_unchanged(call: Call, request: ModelRequest, last: Turn | None, *, is_signed: bool) -> bool:
    """Those that their callers have pinned, and all calls of a node that only observes.

    A conversation that a step changed before the node began to observe is the exception, if the provider might refuse
    it as it came: its thinking is signed by another model, or it resumes an answer.
    """
    if call.caller.pin or call.scheduler.enforces:
        return call.caller.pin
    if last is None or last.change is None:
        return True
    is_signed_elsewhere = is_signed and last.served_by != last.asked
    return not (is_signed_elsewhere or request.resumes)
