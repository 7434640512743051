"""What the error that ended a guarded block says about the service that the block called.

A time-out, a failed connection and a server's own failure count against the service. A mistake in a query does
not, and a cancellation says nothing either way. Other libraries' errors are known by their names, so that none of
those libraries has to be installed or imported.
"""

import socket
import subprocess
from collections.abc import Iterator
from urllib.error import URLError

from swarmgate.client.errors import Cancelled, Pruned, SwarmgateError
from swarmgate.core.leases import LeaseOutcome

ErrorClasses = type[Exception] | tuple[type[Exception], ...]

# A class is named by its top-level package and its own name. Its subclasses match too.
_CONNECTION_ERRORS = {
    "aiohttp.ClientConnectionError",
    "aiohttp.ClientPayloadError",
    "anthropic.APIConnectionError",
    "http.IncompleteRead",
    "httpx.NetworkError",
    "httpx.ProxyError",
    "httpx.RemoteProtocolError",
    "httpx2.NetworkError",
    "httpx2.ProxyError",
    "httpx2.RemoteProtocolError",
    "openai.APIConnectionError",
    "redis.ConnectionError",
    "requests.ChunkedEncodingError",
    "requests.ConnectionError",
}
# redis files these under its ConnectionError, although the server has answered.
_WRONG_CREDENTIALS = {"redis.AuthenticationError", "redis.AuthorizationError"}
# PostgreSQL's classes of error for a lost connection, exhausted resources, a shutdown, and a failure of its system.
_POSTGRES_FAILURES = ("08", "53", "57", "58")
_POSTGRES_STATEMENT_TIMEOUT = "57014"


def checked_error_classes(errors: ErrorClasses) -> tuple[type[Exception], ...]:
    """Check an `errors=` argument at once, since a mistake in it would otherwise show only when a call fails."""
    classes = errors if isinstance(errors, tuple) else (errors,)
    if not all(isinstance(each, type) and issubclass(each, Exception) for each in classes):
        raise TypeError("`errors` is a subclass of Exception, or a tuple of them.")
    return classes


def outcome_of(error: BaseException | None, service_errors: tuple[type[Exception], ...]) -> LeaseOutcome:
    """`service_errors` are the program's own classes that count against the service."""
    if error is None:
        return "ok"
    if _is_cancellation(error):
        return "cancelled"
    for part in _with_causes(error):
        outcome = _failure_shown_by(part)
        if outcome:
            return outcome
        if isinstance(part, service_errors):
            return "error"
    return "rejected"


def _is_cancellation(error: BaseException) -> bool:
    """Besides a cancelled task, this covers Ctrl-C, an exit, and a generator that is closed early."""
    if isinstance(error, BaseExceptionGroup):
        return all(_is_cancellation(member) for member in error.exceptions)
    return isinstance(error, Pruned | Cancelled) or not isinstance(error, Exception)


def _with_causes(error: BaseException) -> Iterator[BaseException]:
    """The error, what it was raised `from`, and the members of groups, from the outside in.

    An error that was only being handled when another was raised (its `__context__`) is not a cause.
    """
    pending = [error]
    seen_ids = set()
    while pending:
        part = pending.pop(0)
        if id(part) in seen_ids:
            continue
        seen_ids.add(id(part))
        yield part
        if isinstance(part, BaseExceptionGroup):
            pending += part.exceptions
        if isinstance(part, URLError) and isinstance(part.reason, BaseException):
            pending.append(part.reason)
        # The cause of one of our own errors is about the gateway, and not about the guarded service.
        if part.__cause__ is not None and not isinstance(part, SwarmgateError):
            pending.append(part.__cause__)


def _failure_shown_by(error: BaseException) -> LeaseOutcome | None:
    own_name = type(error).__name__
    class_names = {f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in type(error).__mro__}
    status = _http_status(error, class_names)
    if isinstance(error, TimeoutError | subprocess.TimeoutExpired) or "Timeout" in own_name:
        return "timeout"
    if status == 429 or "Throttling" in own_name:
        return "rate-limited"
    if status is not None and 500 <= status < 600:
        return "error"
    if "psycopg.OperationalError" in class_names:
        return _postgres_failure(_attribute(error, "sqlstate"))
    if class_names & _WRONG_CREDENTIALS:
        return None
    if isinstance(error, ConnectionError | socket.gaierror) or class_names & _CONNECTION_ERRORS:
        return "error"
    return None


def _postgres_failure(sqlstate: object) -> LeaseOutcome | None:
    """psycopg's OperationalError also covers deadlocks and oversized queries, which a healthy server reports."""
    if sqlstate == _POSTGRES_STATEMENT_TIMEOUT:
        return "timeout"
    if sqlstate is None or str(sqlstate).startswith(_POSTGRES_FAILURES):  # Without a code, no server has answered.
        return "error"
    return None


def _http_status(error: BaseException, class_names: set[str]) -> int | None:
    if "aiohttp.ClientResponseError" in class_names:
        status = _attribute(error, "status")
    elif class_names & {"google.APIError", "urllib.HTTPError"}:
        status = _attribute(error, "code")
    else:
        status = _attribute(error, "status_code") or _attribute(_attribute(error, "response"), "status_code")
    return status if isinstance(status, int) else None


def _attribute(holder: object, name: str) -> object:
    """A property of somebody else's error may raise anything, and the slot must be freed all the same."""
    try:
        return getattr(holder, name)
    except Exception:
        return None
