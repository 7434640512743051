"""An origin is the part of a URL before its path. Each is parsed once, because parsing is slow beside a small call."""

import base64
import urllib.request
from dataclasses import dataclass

import aiohttp
from yarl import URL

from swarmgate.transport.addresses import is_loopback

ORIGINS_KEPT = 4096


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Origin:
    """How to reach one server, and the headers that follow from its URL. It has no repr, since it holds passwords."""

    url: URL  # without the user and the password
    proxy: URL | None
    host_header: str
    authorization_header: str | None  # from user:password@ in the URL


def parse_origin(text: str, *, may_use_proxy: bool) -> Origin:
    url = URL(text)
    host_header = url.host_port_subcomponent
    if not host_header:
        raise aiohttp.InvalidURL(url)
    proxy = _proxy_for(url) if may_use_proxy else None
    return Origin(url.with_user(None), proxy, host_header, _basic_authorization(url))


def _proxy_for(url: URL) -> URL | None:
    """Obey HTTPS_PROXY and NO_PROXY. Plain HTTP, and whatever stays on this machine, never goes through a proxy."""
    host = url.host or ""
    if url.scheme != "https" or is_loopback(host) or urllib.request.proxy_bypass(host):
        return None
    proxy = urllib.request.getproxies().get("https")
    return URL(proxy) if proxy else None


def _basic_authorization(url: URL) -> str | None:
    if not url.raw_user and not url.raw_password:
        return None
    credentials = f"{url.user or ''}:{url.password or ''}"
    return "Basic " + base64.b64encode(credentials.encode("latin-1")).decode()
