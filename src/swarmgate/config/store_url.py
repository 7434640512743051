"""The forms of the `store` URL.

A URL may hold passwords, and a mistyped one puts them in any of its parts. So no message here quotes a part of it.
"""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

SCHEMES = tuple(
    server + layout for layout in ("", "+cluster", "+sentinel") for server in ("redis", "rediss", "valkey", "valkeys")
)
SENTINEL_PORT = 26379
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_SENTINEL_PATH = re.compile(r"/(?P<service>[^/@\s]+)(/(?P<db>[0-9]{1,9})?)?")
_ESCAPING = "In a password, write / ? # & and % as %2F %3F %23 %26 and %25"


@dataclass(frozen=True)
class Login:
    """A user and a password. Either may be missing."""

    username: str | None
    password: str | None = field(repr=False)


@dataclass(frozen=True)
class SentinelUrl:
    """What a `+sentinel` URL says: whom to ask for the primary's address, and how to connect to both."""

    sentinels: list[tuple[str, int]]
    service: str
    db: int
    store_login: Login
    sentinel_login: Login
    tls_files: dict[str, str]  # By the name of redis-py's argument.


def uses_tls(url: str) -> bool:
    return _scheme(url).partition("+")[0] in ("rediss", "valkeys")


def is_cluster(url: str) -> bool:
    return _scheme(url).endswith("+cluster")


def is_sentinel(url: str) -> bool:
    return _scheme(url) in SCHEMES and _scheme(url).endswith("+sentinel")


def parse_sentinel_url(url: str) -> SentinelUrl:
    """Read `scheme://[user:password@]host[:port],.../service[/db][?options]`. Raises ValueError."""
    # The URL is split by hand, because `urlsplit` refuses a list of hosts that has an IPv6 address in it.
    location, _, query = url.partition("://")[2].partition("?")
    authority, slash, path = location.partition("/")
    userinfo, _, hosts = authority.rpartition("@")
    username, _, password = userinfo.partition(":")
    if "#" in url:
        raise ValueError(f"has a '#', which ends a URL. {_ESCAPING}")
    sentinels = [_read_sentinel(number, host) for number, host in enumerate(hosts.split(","), 1)]
    names = _SENTINEL_PATH.fullmatch(slash + path)
    if names is None:
        raise ValueError("after the sentinels, expected /service-name, or /service-name/db with a number as db")
    options = _read_options(query, uses_tls(url))
    return SentinelUrl(
        sentinels=sentinels,
        service=unquote(names["service"]),
        db=int(names["db"] or 0),
        store_login=Login(unquote(username) or None, unquote(password) or None),
        sentinel_login=Login(options.get("sentinel_username"), options.get("sentinel_password")),
        tls_files={name: value for name, value in options.items() if name in _TLS_OPTIONS},
    )


def _scheme(url: str) -> str:
    return url.partition("://")[0].lower()


def _read_sentinel(number: int, text: str) -> tuple[str, int]:
    mistake = ValueError(f"sentinel {number} is not written as host or host:port. {_ESCAPING}")
    try:
        parts = urlsplit(f"//{text}")
        port = SENTINEL_PORT if parts.port is None else parts.port
    except ValueError:
        raise mistake from None
    if not parts.hostname or not port or re.search(r"\s", text):
        raise mistake
    return parts.hostname, port


def _read_options(query: str, has_tls: bool) -> dict[str, str]:
    options = {}
    for pair in filter(None, query.split("&")):
        name, _, value = pair.partition("=")
        if name not in _SENTINEL_OPTIONS + _TLS_OPTIONS:
            known = ", ".join(_SENTINEL_OPTIONS + _TLS_OPTIONS)
            raise ValueError(f"has an option that is none of {known}. {_ESCAPING}")
        if name in _TLS_OPTIONS and not has_tls:
            raise ValueError(f"{name} needs TLS: begin with rediss+sentinel:// or valkeys+sentinel://")
        if not value:
            raise ValueError(f"{name} is empty")
        options[name] = unquote(value)  # Unlike `parse_qs`, this keeps the '+' of a password.
    if "sentinel_username" in options and "sentinel_password" not in options:
        raise ValueError("sentinel_username needs sentinel_password")
    return options
