"""What goes back to the caller: our headers, theirs, and our own errors."""

import math
from functools import lru_cache

from aiohttp import web
from multidict import CIMultiDict

from swarmgate.core.priority import LABELS
from swarmgate.core.record import CallRecord
from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.dialects.bodies import encode
from swarmgate.dialects.errors import error_body
from swarmgate.server.http.caller_headers import PREFIX
from swarmgate.server.http.inbound import HOP_BY_HOP
from swarmgate.transport.connections import Response

# Cookies and CORS grants would take effect on the gateway's own origin, and an SDK would follow a
# redirect to anywhere with the gateway key still on it.
_NOT_PASSED_BACK = HOP_BY_HOP | {
    "content-length",
    "content-encoding",
    "set-cookie",
    "location",
    "alt-svc",
    "strict-transport-security",
    "clear-site-data",
    "service-worker-allowed",
}
_NOT_PASSED_BACK_PREFIXES = (PREFIX, "access-control-")
INERT = {"content-security-policy": "sandbox; default-src 'none'", "x-content-type-options": "nosniff"}


def their_headers(response: Response) -> CIMultiDict[str]:
    headers = response.headers.copy()
    for name in filter(_stays_here, response.headers):
        headers.popall(name, None)
    return headers


@lru_cache(maxsize=1024)
def _stays_here(name: str) -> bool:
    return name.lower() in _NOT_PASSED_BACK or name.lower().startswith(_NOT_PASSED_BACK_PREFIXES)


def our_headers(record: CallRecord) -> dict[str, str]:
    headers = {
        "x-swarmgate-priority": LABELS[record.priority],
        "x-swarmgate-pressure": f"{math.floor(record.pressure * 100 + 1e-9) / 100:.2f}",
        "x-swarmgate-advice": record.advice.value,
        "x-swarmgate-queued-ms": str(int(record.queued_seconds * 1000)),
    }
    if record.served_by:
        headers["x-swarmgate-served-by"] = record.served_by
    if record.changed:
        headers["x-swarmgate-changed"] = record.changed
    if record.truncated_by_step:
        headers["x-swarmgate-cut-short"] = "true"
    return headers


def json_response(value: object, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(body=encode(value), status=status, headers=headers, content_type="application/json")


def refusal_headers(refusal: Refusal, record: CallRecord | None) -> dict[str, str]:
    headers = our_headers(record) if record else {}
    headers.pop("x-swarmgate-served-by", None)
    headers["x-swarmgate-reason"] = refusal.reason.value
    headers["x-should-retry"] = "false"
    if (seconds := refusal.retry_after_seconds) is not None:
        headers["x-should-retry"] = "true"
        headers["retry-after"], headers["retry-after-ms"] = str(math.ceil(seconds)), str(math.ceil(seconds * 1000))
    return headers


def refusal_response(errors_like: str, refusal: Refusal, record: CallRecord | None = None) -> web.Response:
    status = refusal.reason.status
    body = error_body(errors_like, status, f"Swarmgate: {refusal}", refusal.reason.value, refusal.retry_after_seconds)
    return json_response(body, status, refusal_headers(refusal, record))


def error_response(errors_like: str, error: BadCall, headers: dict[str, str] | None = None) -> web.Response:
    body = error_body(errors_like, error.status, f"Swarmgate: {error}", None, None)
    return json_response(body, error.status, headers)
