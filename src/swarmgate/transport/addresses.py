"""Where a registered agent's URL may point: within `mesh.allow`, and never at the gateway or its store."""

import ipaddress
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

from aiohttp.abc import ResolveResult
from aiohttp.resolver import ThreadedResolver
from yarl import URL

from swarmgate.config import Config
from swarmgate.core.refusal import BadCall

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().rstrip(".") == "localhost"


class CheckedResolver(ThreadedResolver):
    """Checks addresses as each connection is made, so a name cannot pass once and then point elsewhere."""

    def __init__(self, config: Callable[[], Config], own_port: int) -> None:
        super().__init__()
        self._config = config
        self._own_port = own_port

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        """Raises PermissionError if any address of the host is forbidden."""
        results = await super().resolve(host, port, family)
        store_addresses = await self._store_addresses(port)
        store_is_on_loopback = any(address.is_loopback for address in store_addresses)
        for result in results:
            address = _parse_address(result["host"])
            is_store = address in store_addresses or (address.is_loopback and store_is_on_loopback)
            if is_store or (port == self._own_port and _is_on_this_machine(address)):
                raise PermissionError(0, f"{host}:{port} is the gateway itself, or its store")
            if not self.allows(address):
                raise PermissionError(0, f"{address} is outside mesh.allow")
        return results

    def allows(self, address: Address) -> bool:
        return any(address in ipaddress.ip_network(network, strict=False) for network in self._config().mesh.allow)

    async def check(self, url: str) -> None:
        """Check the URL with which an agent registers. Raises BadCall."""
        try:
            parsed = URL(url)
            public_url = URL(self._config().public_url or "")
            if parsed.scheme not in ("http", "https") or not parsed.raw_host or parsed.user or not url.isprintable():
                raise ValueError
            is_same_server = parsed.host == public_url.host and parsed.port == public_url.port
            if is_same_server and parsed.path.startswith(public_url.path):
                raise PermissionError(0, "it is the gateway itself")
            await self.resolve(parsed.raw_host, parsed.port or 0)
        except ValueError:
            raise BadCall("An agent's url begins with http:// or https://, and holds no password.") from None
        except OSError as error:
            status = 403 if isinstance(error, PermissionError) else 400
            raise BadCall(f"That url is refused: {error.strerror}.", status) from None

    async def check_plain_address(self, url: URL) -> None:
        """Check a host that is already an address, since the pool asks no resolver about those. Raises OSError."""
        try:
            ipaddress.ip_address(url.host or "")
        except ValueError:
            return
        await self.resolve(url.host or "", url.port or 0)

    async def _store_addresses(self, port: int) -> set[Address]:
        """The store's addresses if it listens on this port, and otherwise none."""
        store = urlsplit(self._config().store or "")
        if not store.hostname or port != (store.port or 6379):
            return set()
        results = await super().resolve(store.hostname, port, socket.AF_UNSPEC)
        return {_parse_address(result["host"]) for result in results}


def _parse_address(text: str) -> Address:
    """An IPv4 address that is written as IPv6 comes back as IPv4, so that the IPv4 rules apply to it."""
    address = ipaddress.ip_address(text)
    return getattr(address, "ipv4_mapped", None) or address


def _is_on_this_machine(address: Address) -> bool:
    """A socket can be bound only to an address of this machine."""
    with socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6) as probe, suppress(OSError):
        probe.bind((str(address), 0))
        return True
    return False
