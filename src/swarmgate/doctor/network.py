"""Why a server could not be reached, in words of our own. A library's may quote a URL that has a secret in it.

aiohttp, redis-py and libpq each wrap the same few faults in their own way, and libpq gives nothing but text. So a
fault is told by the names and messages of an error and of all its causes.
"""

import re
from enum import Enum, auto

from swarmgate.doctor.findings import Finding, Verdict

_CAUSES_MAX = 8


class Fault(Enum):
    """What went wrong on the way to a server."""

    UNKNOWN_NAME = auto()
    UNTRUSTED = auto()
    NO_TLS = auto()
    REFUSED = auto()
    NO_ROUTE = auto()
    SILENT = auto()
    HUNG_UP = auto()


# The first that matches is the fault.
_SIGNS = {
    Fault.UNKNOWN_NAME: r"gaierror|DNSError|resolve host|translate host name",
    Fault.UNTRUSTED: r"SSLCertVerificationError|certificate verify failed|root certificate file|server certificate for",
    Fault.NO_TLS: r"SSLError|does not support SSL",
    Fault.REFUSED: r"ConnectionRefusedError|Connection refused|Error (111|61) |Errno (111|61)\]",
    Fault.NO_ROUTE: r"Network is unreachable|No route to host|Errno (101|113)\]",
    Fault.SILENT: r"TimeoutError|timeout expired|no answer within",
    Fault.HUNG_UP: r"ServerDisconnected|ConnectionReset|closed by server|server closed the connection",
}
_WORDS = {
    Fault.UNKNOWN_NAME: (
        "The name of {server} does not resolve.",
        "Check the host's spelling in `{key}`, and this machine's DNS.",
    ),
    Fault.UNTRUSTED: (
        "The TLS certificate of {server} is not trusted.",
        "Check that it has not expired, and is for the host in `{key}`. To trust a private authority, {trust}.",
    ),
    Fault.NO_TLS: (
        "No TLS connection could be made with {server}.",
        "If that port speaks no TLS, do not ask for it in `{key}`.",
    ),
    Fault.REFUSED: (
        "The connection to {server} was refused.",
        "Start the server, or correct the host and port in `{key}`.",
    ),
    Fault.NO_ROUTE: (
        "There is no route to {server}.",
        "Check the host in `{key}`, and this machine's network.",
    ),
    Fault.SILENT: (
        "No answer came in time from {server}.",
        "Check the host and port in `{key}`, whether it needs TLS, and any firewall on the way.",
    ),
    Fault.HUNG_UP: (
        "The connection to {server} was closed with no answer.",
        "Check the port in `{key}`, and whether it needs TLS.",
    ),
}


def fault_in(error: BaseException) -> Fault | None:
    causes: list[str] = []
    cause: BaseException | None = error
    while cause and len(causes) < _CAUSES_MAX:
        causes.append(f"{type(cause).__name__}: {cause}")
        cause = cause.__cause__ or cause.__context__
    text = " ".join(causes)
    return next((fault for fault, sign in _SIGNS.items() if re.search(sign, text)), None)


def unreached(subject: str, fault: Fault, *, server: str, key: str, trust: str) -> Finding:
    """`key` is where the config has the server's URL. `trust` says how its client is given an authority."""
    message, remedy = _WORDS[fault]
    return Finding(subject, Verdict.FAILED, message.format(server=server), remedy.format(key=key, trust=trust))
