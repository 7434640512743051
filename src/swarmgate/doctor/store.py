"""Whether the store answers, takes writes and runs scripts. No key is written."""

import asyncio
import re

from swarmgate.doctor import network
from swarmgate.doctor.findings import Finding, Verdict
from swarmgate.doctor.quoting import Quoter
from swarmgate.store.client import STORE_ERRORS, StoreClient, describe
from swarmgate.store.pipeline import UNUSED_KEY

_SUBJECT = "store"
_SCRIPT = "return cmsgpack.pack(redis.call('TIME'))"  # The gateway's scripts need both, and some imitations lack them.
# By a sign in the error's name or message: what it means, and what to do. The first that matches holds.
_REFUSALS = {
    r"sentinel_password": (
        "A sentinel wants another password.",
        "End `store` with ?sentinel_password=PASSWORD.",
    ),
    r"MasterNotFoundError": (
        "No sentinel names a working primary for the service.",
        "Check the sentinels' hosts and ports, and the service's name after them in `store`.",
    ),
    r"without any password configured": (
        "The store has no password, and `store` gives one.",
        "Take the password out of `store`.",
    ),
    r"AuthenticationError|Authentication required|invalid username-password": (
        "The store wants a password, or another one.",
        "Write it as redis://:PASSWORD@host, or redis://USER:PASSWORD@host. Escape / ? # and % in it, as in %2F.",
    ),
    r"ReadOnlyError": (
        "The store is a read-only replica.",
        "Point `store` at the primary, or at its sentinels with redis+sentinel://.",
    ),
    r"NoPermissionError": (
        "The store's user lacks a permission.",
        "Let it read, write and run scripts on the keys swarmgate:*.",
    ),
    r"OutOfMemoryError": ("The store is out of memory.", "Raise its `maxmemory`, or give Swarmgate its own server."),
    r"Cluster mode is not enabled|cluster support disabled": (
        "The store is no cluster.",
        "Take +cluster out of `store`.",
    ),
    r"MovedError|not allowed in cluster mode": ("The store is a cluster.", "Begin `store` with redis+cluster://."),
    r"ClusterDownError": (
        "The store is a cluster, and some of its slots have no server.",
        "Mend the cluster, and begin `store` with redis+cluster://.",
    ),
    r"DB index is out of range": ("The store has no database with that number.", "End `store` with /0."),
}


async def check_store(url: str, seconds: float, quoter: Quoter) -> Finding:
    try:
        await _try_store(StoreClient(url), seconds)
    except STORE_ERRORS as error:
        return _about_failure(error, quoter)
    except (ValueError, TypeError):  # Its message may quote any part of the URL.
        return Finding(_SUBJECT, Verdict.FAILED, "Its URL cannot be used.", "Check the options after its `?`.")
    return Finding(_SUBJECT, Verdict.OK, "It answers, takes writes and runs scripts.")


async def _try_store(client: StoreClient, seconds: float) -> None:
    try:
        async with asyncio.timeout(seconds):
            await client.check_writable(UNUSED_KEY)
            await client.redis.evalsha(await client.redis.script_load(_SCRIPT), 1, UNUSED_KEY)
    finally:
        await client.disconnect()


def _about_failure(error: Exception, quoter: Quoter) -> Finding:
    cause = describe(error)
    for sign, (message, remedy) in _REFUSALS.items():
        if re.search(sign, f"{type(error).__name__}: {cause}"):
            return Finding(_SUBJECT, Verdict.FAILED, message, remedy)
    if fault := network.fault_in(error):
        trust = "end `store` with ?ssl_ca_certs=FILE"
        return network.unreached(_SUBJECT, fault, server="the store", key="store", trust=trust)
    remedy = "Check that `store` leads to Valkey or Redis. For a sentinel, begin it with redis+sentinel://."
    return Finding(_SUBJECT, Verdict.FAILED, f"The store cannot be used: {quoter.quote(cause)}", remedy)
