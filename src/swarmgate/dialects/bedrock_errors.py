"""What Bedrock's exceptions mean. Their names say more than their statuses, and inside a stream they have none."""

import re
from collections.abc import Mapping

from swarmgate.dialects.bodies import Json, as_object, decode_or_none

# The status that another provider would send for the same trouble. Streams begin these names with a small letter.
_STATUSES = {
    "throttlingexception": 429,
    "modelnotreadyexception": 429,
    "servicequotaexceededexception": 429,  # It comes as a 400.
    "validationexception": 400,
    "accessdeniedexception": 403,
    "resourcenotfoundexception": 404,
    "expiredtokenexception": 401,
    "modeltimeoutexception": 408,
    "modelerrorexception": 500,  # It comes as a 424.
    "modelstreamerrorexception": 500,
    "internalserverexception": 500,
    "serviceunavailableexception": 503,
}
_NOT_SERVED = re.compile(r"The provided model identifier is invalid|Invocation of model ID \S+ with on-demand through")
_NAMES_IN_STREAMS = {400: "validationException", 429: "throttlingException"}


def status_meant(name: str, message: str, status: int) -> int:
    """`status` is for an exception whose name we do not know."""
    if _NOT_SERVED.match(message):
        return 404
    return _STATUSES.get(name.lower(), 500 if status == 424 else status)


def error_in(status: int, headers: Mapping[str, str], body: bytes) -> Json:
    """A reply's exception in the shape that `ratelimits.py` reads, with the status that it means as its code."""
    members = as_object(decode_or_none(body))
    name = name_of(headers, members)
    message = str(members.get("message") or members.get("Message") or name)
    return {"error": {"code": status_meant(name, message, status), "message": message}}


def name_of(headers: Mapping[str, str], members: Json) -> str:
    """Of a reply's exception. The header may end in a URL, and the member may begin with a namespace."""
    return (headers.get("x-amzn-errortype") or str(members.get("__type", ""))).partition(":")[0].rpartition("#")[2]


def name_in_stream(status: int) -> str:
    return _NAMES_IN_STREAMS.get(status, "modelStreamErrorException")
