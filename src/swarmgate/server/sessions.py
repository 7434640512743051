"""The client side of the relay."""

import urllib.request
from functools import lru_cache

import aiohttp
from aiohttp.abc import AbstractResolver
from aiohttp.http import HttpProcessingError
from yarl import URL

from swarmgate.core.health import Verdict
from swarmgate.server.trust import is_loopback

CONNECT_SECONDS = 10.0
# Below the five seconds for which uvicorn and Node keep an idle connection. A call that is written just
# as the other side closes fails with no way to know that it never arrived.
KEEPALIVE_SECONDS = 4.0
REPLY_BYTES_MAX = 256_000_000  # of one that is not streamed
NETWORK_ERRORS = (aiohttp.ClientError, HttpProcessingError, TimeoutError)


def new_session(resolver: AbstractResolver | None = None) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(
        limit=0, keepalive_timeout=KEEPALIVE_SECONDS, resolver=resolver, use_dns_cache=resolver is None
    )
    session = aiohttp.ClientSession(
        connector=connector, cookie_jar=aiohttp.DummyCookieJar(), skip_auto_headers=("accept-encoding", "content-type")
    )
    # aiohttp would quietly send a GET, PUT or DELETE a second time when a connection drops. It has no public switch.
    session._retry_connection = False
    return session


@lru_cache(maxsize=256)
def timeout_of(silence_seconds: float | None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS, sock_read=silence_seconds)


@lru_cache(maxsize=1024)
def url_of(text: str) -> URL:
    return URL(text, encoded=True)


@lru_cache(maxsize=256)
def proxy_for(base_url: str) -> str | None:
    """From HTTPS_PROXY and its kin. aiohttp's own `trust_env` looks them up again, in a thread, for every call."""
    url = URL(base_url)
    if is_loopback(url.host or "") or urllib.request.proxy_bypass(url.host or ""):
        return None
    return urllib.request.getproxies().get(url.scheme)


def describe(error: Exception, name: str) -> tuple[Verdict, int, str]:
    """A network error in words of our own: aiohttp's may quote a URL that has a key in it."""
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        return Verdict.UNREACHED, 502, f"{name} could not be reached."
    if isinstance(error, TimeoutError):
        return Verdict.FAILED, 504, f"{name} did not answer in time."
    return Verdict.FAILED, 502, f"{name} broke off its answer."


async def read_whole(response: aiohttp.ClientResponse, size_bytes_max: int = REPLY_BYTES_MAX) -> bytes:
    chunks, size_bytes, content = [], 0, response.content
    try:
        while not content.at_eof():
            chunks.append(await content.readany())
            if (size_bytes := size_bytes + len(chunks[-1])) > size_bytes_max:
                raise aiohttp.ClientPayloadError(f"the reply is larger than {size_bytes_max:,} bytes")
    finally:
        response.release()
    return b"".join(chunks)
