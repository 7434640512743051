"""Requests to servers that the config does not name, and to which a provider or a tool has redirected us.

Whoever writes a redirect chooses where the gateway connects. So a public server may send us only to public
addresses. A private server may also send us within `mesh.allow`. Neither may send us to the gateway or its store.
"""

import asyncio
import ipaddress
from collections.abc import Callable
from urllib.parse import SplitResult

from multidict import CIMultiDict
from yarl import URL

from swarmgate.config import Config
from swarmgate.transport.addresses import Address, CheckedResolver
from swarmgate.transport.connections import Connections, RedirectRefused, Response


class _PublicResolver(CheckedResolver):
    def allows(self, address: Address) -> bool:
        return address.is_global


class _PublicOrAllowedResolver(CheckedResolver):
    def allows(self, address: Address) -> bool:
        return address.is_global or super().allows(address)


class Downloads:
    """Pools of connections whose addresses are checked as each is made."""

    def __init__(self, config: Callable[[], Config], own_port: int) -> None:
        self._for_public = _PublicResolver(config, own_port)
        self._for_private = _PublicOrAllowedResolver(config, own_port)
        self._pools = {resolver: Connections(resolver) for resolver in (self._for_public, self._for_private)}

    async def close(self) -> None:
        for pool in self._pools.values():
            await pool.close()

    async def send(
        self, method: str, url: str, headers: CIMultiDict[str], silence_seconds: float | None, source: SplitResult
    ) -> Response:
        """`source` is the URL of the provider or the tool. Raises one of NETWORK_ERRORS."""
        resolver = self._for_private if await _is_private(source.hostname or "") else self._for_public
        try:
            # The pool asks no resolver about a host that looks like an address, in any of the ways to spell one.
            parsed = URL(url)
            await resolver.resolve(parsed.raw_host or "", parsed.port or 0)
        except (OSError, ValueError) as error:
            raise RedirectRefused("redirected to a host that is unknown, or that the gateway may not reach") from error
        return await self._pools[resolver].send(method, url, headers, b"", silence_seconds, may_repeat=True)


async def _is_private(host: str) -> bool:
    try:
        results = await asyncio.get_running_loop().getaddrinfo(host, None)
    except OSError:
        return False
    return not any(ipaddress.ip_address(result[4][0]).is_global for result in results)
