"""Who may call, from where, and which paths they may name."""

from fnmatch import fnmatchcase
from typing import Literal
from urllib.parse import unquote, urlsplit

from aiohttp import web

from swarmgate.config import Config, schema
from swarmgate.config.key_values import GENERATED_SECRET
from swarmgate.core.refusal import BadCall
from swarmgate.runtime.keys.keyring import Keyring
from swarmgate.runtime.keys.rights import Rights
from swarmgate.transport.addresses import is_loopback

NeededScope = schema.Scope | Literal["any"]  # Every valid key has the scope `any`.
KEY_HEADER = "x-swarmgate-key"
CREDENTIAL_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
ANYONE = Rights(name="", scopes=["admin"])  # Every caller has this key when the config lists none.


def sdk_key(request: web.BaseRequest) -> str:
    """The key that the caller's SDK sent, wherever its API puts it."""
    headers = request.headers
    for name in CREDENTIAL_HEADERS:
        if value := headers.get(name):
            return bare_key(value)
    return request.query.get("key", "") if "key=" in request.raw_path else ""


def bare_key(value: str) -> str:
    """An AWS SDK can present a gateway key as the id of its access key. Its secret may then be anything."""
    if is_aws_signature(value):
        return value.partition("Credential=")[2].rpartition("/aws4_request")[0].rsplit("/", 3)[0]
    return value[7:].strip() if value[:7].lower() == "bearer " else value.strip()


def is_aws_signature(authorization: str) -> bool:
    return authorization.startswith("AWS4-")


def checked_path(raw_path: str) -> str:
    """Decode a path, and raise BadCall if it could climb out of the URL to which it is added.

    Servers differ in how often they decode, and in what they take for a separator, so every such reading is checked.
    """
    if "%" not in raw_path and "/." not in raw_path and "\\" not in raw_path:
        return raw_path
    decoded = unquote(raw_path)
    reading = decoded
    for _ in range(3):
        segments = reading.replace("\\", "/").split("/")
        if any(segment.partition(";")[0].strip() in (".", "..") for segment in segments) or not reading.isprintable():
            raise BadCall("The path may not hold '.' or '..' segments, or control characters.")
        reading = unquote(reading)
    return decoded


class KeyMayBeNew(BadCall):
    """This node does not know the key, but another may just have made it."""


class AccessControl:
    """Checks a request's origin and its key against one config. A reload makes a new one."""

    def __init__(self, config: Config, keyring: Keyring, *, on_loopback: bool) -> None:
        self.has_keys = bool(config.keys)
        self.keyring = keyring
        self._on_loopback = on_loopback
        self._public = urlsplit(config.public_url or "")
        self._last_good_host = ""  # Nearly all requests name the same host, and parsing it each time is slow.

    def check_source(self, request: web.BaseRequest, *, is_page: bool) -> None:
        """A web page that the operator happens to visit must not be able to spend the gateway's keys.

        The Host check stops DNS rebinding, and the origin check stops ordinary cross-site requests. `is_page` is for
        the dashboard's page, to which other sites may link.
        """
        headers = request.headers
        host = headers.get("host", "localhost")
        if self._on_loopback and host != self._last_good_host:
            name = _host_name(host)
            if not is_loopback(name) and name != self._public.hostname:
                cause = "This gateway listens on loopback, and the Host header names another machine."
                raise BadCall(f"{cause} Behind a proxy, set public_url.", 403)
            self._last_good_host = host
        origin = headers.get("origin")
        if origin is not None:
            own_origins = f"http://{host}", f"https://{host}", f"{self._public.scheme}://{self._public.netloc}"
            is_foreign = origin.lower() not in map(str.lower, own_origins)
        else:
            is_foreign = not is_page and headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if is_foreign:
            raise BadCall("Pages of other origins may not call this gateway.", 403)

    def admit(self, request: web.BaseRequest, scope: NeededScope, *, accepts_sdk_key: bool = True) -> Rights:
        """The request's gateway key. Raises BadCall unless there is a valid one with this scope."""
        if not self.has_keys:
            return ANYONE
        presented = request.headers.get(KEY_HEADER, "")
        if not presented and accepts_sdk_key:
            presented = sdk_key(request)
        key = self.keyring.admit(presented)
        if key is None:
            raise self._unknown(presented)
        require_scope(key, scope)
        return key

    def _unknown(self, presented: str) -> BadCall:
        message = f"This gateway needs a valid key in the {KEY_HEADER} header."
        if not GENERATED_SECRET.fullmatch(presented.strip()):
            return BadCall(message, 401)
        return KeyMayBeNew(message, 401)


def has_scope(key: Rights, scope: NeededScope) -> bool:
    return scope in key.scopes or "admin" in key.scopes or scope == "any"


def require_scope(key: Rights, scope: NeededScope) -> None:
    if not has_scope(key, scope):
        raise BadCall(f"The key {key.name!r} lacks the {scope!r} scope.", 403)


def may_use_name(key: Rights, agent: str) -> bool:
    return key.agents is None or any(fnmatchcase(agent, pattern) for pattern in key.agents)


def require_name(key: Rights, agent: str) -> None:
    if key.agents is not None and not may_use_name(key, agent):
        raise BadCall(f"The key {key.name!r} may only be used under these agent names: {', '.join(key.agents)}.", 403)


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
