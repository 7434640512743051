"""What becomes of a `Location` in a provider's or a tool's reply.

A client follows a redirect with most of its headers still on it, so a gateway key would go wherever a Location
points. The gateway's own credentials must stay under the configured URL, which is called the root here.

    Where it points            What happens
    under a provider's root    We follow it, with the credential.
    under a tool's root        The caller gets it as a path on the gateway.
    elsewhere                  The caller gets it if the gateway has no keys. Else we fetch it, with no credential.
"""

from collections.abc import Callable
from string import punctuation
from typing import NamedTuple
from urllib.parse import SplitResult, quote, unquote_plus, urljoin, urlsplit

from multidict import CIMultiDict

from swarmgate.config import Config
from swarmgate.core.refusal import BadCall
from swarmgate.server.http.trust import checked_path
from swarmgate.transport.connections import Connections, RedirectRefused, Response
from swarmgate.transport.downloads import Downloads

REDIRECTS_MAX = 5
_REDIRECTS = (301, 302, 303, 307, 308)
_DEFAULT_PORTS = {"http": 80, "https": 443}
# Any header may be a credential, so only those that a download needs go to another server.
_SENT_ELSEWHERE = ("accept", "accept-encoding", "user-agent", "range", "if-range", "if-none-match", "if-modified-since")


class SentRequest(NamedTuple):
    """A request as it went out, with its credentials."""

    method: str
    url: str
    headers: CIMultiDict[str]
    body: bytes
    silence_seconds: float | None


class Redirects:
    """Follows the redirects that a caller cannot be given, and rewrites the others."""

    def __init__(self, config: Callable[[], Config], connections: Connections, downloads: Downloads) -> None:
        self._config = config
        self._connections = connections
        self._downloads = downloads

    async def resolve(self, response: Response, sent: SentRequest, root_url: str, our_path: str = "") -> Response:
        """The reply for the caller, with its `location` set if it may have one. Raises one of NETWORK_ERRORS.

        `our_path` is the path on the gateway that stands for the root, if there is one.
        """
        root = urlsplit(root_url)
        has_left_root = False
        for _ in range(REDIRECTS_MAX):
            target = _target_of(response, sent.url)
            if target is None:
                return response
            # Another server must not be able to choose a request that is then sent with the credential.
            is_under_root = _is_under(target, root) and not has_left_root
            is_redirect = response.status in _REDIRECTS
            if is_under_root and is_redirect and (not our_path or _respells_root(sent.url, target, root)):
                response.close()
                sent = _next_request(sent, response.status, target._replace(netloc=root.netloc, fragment=""))
                response = await self._connections.send(*sent)
                continue
            if is_under_root and our_path:
                response.location = _path_on_gateway(target, root, our_path)
                return response
            target = _without_roots_query(target, root)
            if not self._config().keys:
                response.location = target.geturl()
                return response
            sent = _next_request(sent, response.status, target._replace(fragment=""))
            if not is_redirect or sent.method not in ("GET", "HEAD") or _is_same_server(target, root):
                return response
            response.close()
            has_left_root = True
            headers = CIMultiDict((name, sent.headers[name]) for name in _SENT_ELSEWHERE if name in sent.headers)
            response = await self._downloads.send(sent.method, sent.url, headers, sent.silence_seconds, root)
        if "location" not in response.headers:
            return response
        response.close()
        raise RedirectRefused(f"redirected more than {REDIRECTS_MAX} times")


def _target_of(response: Response, sent_url: str) -> SplitResult | None:
    """The Location as a whole URL. None if there is none that HTTP can follow."""
    location = response.headers.get("location")
    if not location:
        return None
    base = urlsplit(sent_url)
    base = base._replace(netloc=base.netloc.rpartition("@")[2])  # A relative Location must not inherit a password.
    try:
        target = urlsplit(urljoin(base.geturl(), quote(location, safe=punctuation, errors="surrogateescape")))
        is_usable = target.scheme in _DEFAULT_PORTS and target.hostname and target.port != 0
    except ValueError:
        return None
    return target._replace(path=target.path or "/") if is_usable else None


def _is_same_server(one: SplitResult, other: SplitResult) -> bool:
    servers = {(url.scheme, url.hostname, url.port or _DEFAULT_PORTS.get(url.scheme)) for url in (one, other)}
    return len(servers) == 1


def _is_under(target: SplitResult, root: SplitResult) -> bool:
    try:
        checked_path(target.path)
    except BadCall:
        return False
    return _is_same_server(target, root) and f"{target.path}/".startswith(f"{root.path.rstrip('/')}/")


def _respells_root(sent_url: str, target: SplitResult, root: SplitResult) -> bool:
    """As from `/mcp/` to `/mcp`. No path on the gateway may lead to the other spelling, so a caller could loop."""
    sent_path = urlsplit(sent_url).path or "/"
    return sent_path != target.path and sent_path.rstrip("/") == target.path.rstrip("/") == root.path.rstrip("/")


def _next_request(sent: SentRequest, status: int, target: SplitResult) -> SentRequest:
    """The method changes where browsers and SDKs change it."""
    becomes_get = (status == 303 and sent.method != "HEAD") or (status in (301, 302) and sent.method == "POST")
    if not becomes_get:
        return sent._replace(url=target.geturl())
    headers = sent.headers.copy()
    headers.popall("content-length", None)
    headers.popall("content-type", None)
    return SentRequest("GET", target.geturl(), headers, b"", sent.silence_seconds)


def _path_on_gateway(target: SplitResult, root: SplitResult, our_path: str) -> str:
    """The root's own parameters are left out. They may hold a key, and they are added to each request anyway."""
    roots_names = {pair.partition("=")[0] for pair in root.query.split("&")}
    query = "&".join(pair for pair in target.query.split("&") if pair.partition("=")[0] not in roots_names)
    path = our_path + target.path.removeprefix(root.path.rstrip("/"))
    return SplitResult("", "", path, query, target.fragment).geturl()


def _without_roots_query(target: SplitResult, root: SplitResult) -> SplitResult:
    """A server may repeat the query in its Location, and the query in the config may hold a key."""
    if not root.query:
        return target
    roots_pairs = {unquote_plus(pair) for pair in root.query.split("&")}
    pairs = [pair for pair in target.query.split("&") if unquote_plus(pair) not in roots_pairs]
    return target._replace(query="&".join(pairs))
