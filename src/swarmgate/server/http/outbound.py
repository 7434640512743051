"""What goes back to the caller: the headers of a provider or tool, the gateway's headers, and its errors."""

import math
from collections.abc import Iterable
from functools import lru_cache

from aiohttp import web
from multidict import CIMultiDict

from swarmgate.core.priority import LABELS
from swarmgate.core.record import CallRecord
from swarmgate.core.refusal import BadCall, Refusal
from swarmgate.dialects.bodies import encode
from swarmgate.dialects.errors import error_body
from swarmgate.server.http.caller_headers import PREFIX
from swarmgate.server.http.inbound import HOP_BY_HOP, Inbound
from swarmgate.transport.connections import Response

# Cookies and CORS grants would take effect on the gateway's own origin, and an SDK would follow a
# redirect to anywhere with the gateway key still on it. `redirects.py` decides which Location a caller may have.
_NOT_PASSED_BACK = HOP_BY_HOP | {
    "content-length",
    "set-cookie",
    "location",
    "alt-svc",
    "strict-transport-security",
    "clear-site-data",
    "service-worker-allowed",
}
_NOT_PASSED_BACK_PREFIXES = (PREFIX, "access-control-")
# These keep a browser from running a relayed reply as a page of the gateway's origin.
SANDBOX_HEADERS = {"content-security-policy": "sandbox; default-src 'none'", "x-content-type-options": "nosniff"}


class WrongMethod(BadCall):
    """The path is known, but not with this method. It is the only way in which the gateway itself gives a 405."""

    def __init__(self, path: str, methods: Iterable[str]) -> None:
        self.allowed = sorted(set(methods))
        super().__init__(f"{path[:200]} takes {' or '.join(self.allowed)}.", 405)


def their_headers(response: Response) -> CIMultiDict[str]:
    """The headers of a provider's or a tool's response that may be passed back to the caller."""
    headers = response.headers.copy()
    for name in filter(_is_withheld, response.headers):
        headers.popall(name, None)
    if "content-encoding" in headers and response.is_unpacked:
        del headers["content-encoding"]
    if response.location:
        headers["location"] = response.location
    return headers


@lru_cache(maxsize=1024)
def _is_withheld(name: str) -> bool:
    return name.lower() in _NOT_PASSED_BACK or name.lower().startswith(_NOT_PASSED_BACK_PREFIXES)


def our_headers(record: CallRecord) -> dict[str, str]:
    """The headers that tell a caller how its call was treated."""
    # Pressure is rounded down, so that it never appears to reach a threshold that the advice has not reached.
    pressure = math.floor(record.pressure * 100 + 1e-9) / 100
    headers = {
        "x-swarmgate-call": record.id,
        "x-swarmgate-priority": LABELS[record.priority],
        "x-swarmgate-pressure": f"{pressure:.2f}",
        "x-swarmgate-advice": record.advice.value,
        "x-swarmgate-queued-ms": str(int(record.queued_seconds * 1000)),
    }
    if record.served_by:
        headers["x-swarmgate-served-by"] = record.served_by
    if record.deployment:
        headers["x-swarmgate-deployment"] = record.deployment
    if record.changed:
        headers["x-swarmgate-changed"] = record.changed
    if record.not_stepped:
        headers["x-swarmgate-not-stepped"] = record.not_stepped
    if record.truncated_by_step:
        headers["x-swarmgate-cut-short"] = "true"
    return headers


def json_response(value: object, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(body=encode(value), status=status, headers=headers, content_type="application/json")


def refusal_headers(refusal: Refusal, record: CallRecord | None) -> dict[str, str]:
    headers = our_headers(record) if record else {}
    headers.pop("x-swarmgate-served-by", None)
    headers.pop("x-swarmgate-deployment", None)
    headers["x-swarmgate-reason"] = refusal.reason.value
    headers["x-should-retry"] = "false"
    seconds = refusal.retry_after_seconds
    if seconds is not None:
        headers["x-should-retry"] = "true"
        headers["retry-after"] = str(math.ceil(seconds))
        headers["retry-after-ms"] = str(math.ceil(seconds * 1000))
    return headers


def refusal_response(inbound: Inbound, refusal: Refusal, record: CallRecord | None = None) -> web.Response:
    """Some clients retry, or hide a message, by the status alone. Each gets the one that it treats as we mean it."""
    seconds = refusal.retry_after_seconds
    clients_status = inbound.client.final_status if seconds is None else inbound.client.retry_status
    status = clients_status or refusal.reason.status
    body = error_body(inbound.errors_like, status, f"Swarmgate: {refusal}", refusal.reason.value, seconds)
    return json_response(body, status, refusal_headers(refusal, record))


def error_response(errors_like: str, error: BadCall, headers: dict[str, str] | None = None) -> web.Response:
    body = error_body(errors_like, error.status, f"Swarmgate: {error}", None, None)
    if isinstance(error, WrongMethod):
        headers = {**(headers or {}), "allow": ", ".join(error.allowed)}
    elif error.status == 401:
        headers = {**(headers or {}), "www-authenticate": 'Bearer realm="swarmgate"'}
    return json_response(body, error.status, headers)
