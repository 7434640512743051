"""How a node reaches the store's primary: at one address, in a cluster, or where its sentinels say."""

import asyncio
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import redis.asyncio as redis
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import MasterNotFoundError, Sentinel
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException, RedisError

from swarmgate.config import store_url

CONNECT_SECONDS = 3.0
STORE_ERRORS = (RedisError, RedisClusterException, OSError, TimeoutError)
_SENTINEL_SECONDS = 0.5  # After this much silence from one sentinel, the next is asked.
_DISCONNECT_SECONDS = 0.5


class StoreClient:
    """A redis-py client for one user that sends one thing at a time, so it keeps one connection to each server."""

    def __init__(self, url: str) -> None:
        self.redis: Any
        self._sentinels: Any = None
        # There are no retries, because a command that is late is answered from this node's own share of the limits.
        options: dict[str, Any] = {"retry": Retry(NoBackoff(), 0), "protocol": 2}
        if store_url.is_sentinel(url):
            parsed = store_url.parse_sentinel_url(url)
            options |= {"ssl": store_url.uses_tls(url), **parsed.tls_files}
            self._sentinels = _sentinels_of(parsed, options)
            options |= {"db": parsed.db, **asdict(parsed.store_login)}
            self.redis = self._sentinels.master_for(parsed.service, socket_timeout=None, **options)
        else:
            client_class = redis.RedisCluster if store_url.is_cluster(url) else redis.Redis
            scheme = "rediss" if store_url.uses_tls(url) else "redis"
            self.redis = client_class.from_url(f"{scheme}://{url.partition('://')[2]}", socket_timeout=None, **options)

    async def check_writable(self, unused_key: str) -> None:
        """Raises one of STORE_ERRORS unless the server takes writes. A replica loads scripts and answers reads."""
        await self.redis.set(unused_key, "", xx=True)  # With XX, a key that does not exist is not written.

    async def primary_has_moved(self) -> bool:
        """Whether the sentinels now name another primary. The old one takes writes until they can reach it."""
        if self._sentinels is None:
            return False
        pool = self.redis.connection_pool
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                return bool(await self._sentinels.discover_master(pool.service_name) != pool.master_address)
        except STORE_ERRORS:
            return False  # The loss of the sentinels is no reason to leave a primary that answers.

    async def disconnect(self) -> None:
        """Close every connection. The next command looks the primary up again, and opens a new one."""
        clients = [self.redis, *(self._sentinels.sentinels if self._sentinels else ())]
        # A server that hangs never acknowledges the end of a TLS connection.
        with suppress(TimeoutError):
            async with asyncio.timeout(_DISCONNECT_SECONDS):
                await asyncio.gather(*(client.aclose() for client in clients), return_exceptions=True)


def describe(error: BaseException) -> str:
    """The cause of an outage, for the log."""
    if isinstance(error, MasterNotFoundError):
        # Its message lists each sentinel's settings, and some versions of redis-py leave the password among them.
        if "AuthenticationError" in str(error):
            return "a sentinel wants another sentinel_password"
        return "no sentinel names a working primary for the service"
    return str(error) or type(error).__name__


def _sentinels_of(url: store_url.SentinelUrl, options: dict[str, Any]) -> Any:
    timeouts = {"socket_timeout": _SENTINEL_SECONDS, "socket_connect_timeout": _SENTINEL_SECONDS}
    return Sentinel(url.sentinels, sentinel_kwargs=options | timeouts | asdict(url.sentinel_login))
