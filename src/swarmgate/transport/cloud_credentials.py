"""Keeps each cloud's short-lived credential fresh, without ever blocking the event loop."""

import asyncio
import logging
import math
import threading
from collections.abc import Callable
from contextlib import suppress

from swarmgate.config import Config, clouds, schema
from swarmgate.transport.credential_chains import Chain, Credential, chain_of

WAIT_SECONDS_MAX = 10.0  # From the start of a fetch. After that, calls fail at once for as long as it goes on.
FETCH_SECONDS_MAX = 120.0  # A fetch that takes longer is given up for lost, and another may begin.
RETRY_SECONDS = 2.0  # After a failure.
_RENEWED_AFTER_SHARE = 0.5  # Of its life.
_UNUSED_LAST_SHARE = 0.05  # A call that is sent with the last moments of a credential would arrive after them.
_LIFE_SECONDS_MIN = 0.2  # Our clock may disagree with the cloud's, and the service has the last word.
_CAUSE_LENGTH_MAX = 400

log = logging.getLogger(__name__)


class NoCredential(Exception):
    """The cloud's library gave none. The message is its cause."""


class RenewedCredential:
    """One credential. It is renewed halfway through its life, while calls go on using it.

    Only one fetch runs at a time, in a thread, and every call that has to wait waits for that one.
    """

    def __init__(self, name: str, new_chain: Callable[[], Chain]) -> None:
        self.error: str | None = None  # Of the latest fetch.
        self._name = name
        self._new_chain = new_chain
        self._chain = new_chain()
        self._current: Credential | None = None
        self._fetched_at = -math.inf
        self._renew_at = -math.inf
        self._usable_until = -math.inf
        self._fetch: asyncio.Future[None] | None = None
        self._fetch_began_at = -math.inf

    async def get(self) -> Credential:
        """Raises NoCredential."""
        loop = asyncio.get_running_loop()
        self.renew_if_due()
        if self._fetch and loop.time() >= self._usable_until:
            # `wait` leaves the fetch alone if this call is cancelled.
            await asyncio.wait([self._fetch], timeout=max(0, self._fetch_began_at + WAIT_SECONDS_MAX - loop.time()))
        if self._current and loop.time() < self._usable_until:
            return self._current
        if self._fetch:
            self.error = f"its source has not answered within {WAIT_SECONDS_MAX:g} s"
        raise NoCredential(self.error or "it has expired")

    def renew_if_due(self) -> None:
        loop = asyncio.get_running_loop()
        now = loop.time()
        if now < self._renew_at or (self._fetch and now < self._fetch_began_at + FETCH_SECONDS_MAX):
            return
        self._fetch = loop.create_future()
        self._fetch_began_at = now
        # A thread of the loop's own pool that hung would hold up name look-ups, and the process's exit.
        threading.Thread(
            target=self._run_chain, args=(self._fetch,), name=f"{self._name} credential", daemon=True
        ).start()

    def note_refused(self, refused: Credential) -> bool:
        """The service has called it expired or invalid. Returns whether there may be a better one by now."""
        if refused is not self._current:
            return True
        if asyncio.get_running_loop().time() < self._fetched_at + RETRY_SECONDS:
            return False
        self._chain = self._new_chain()  # The old one may remember that very credential.
        self._current = None
        self._renew_at = self._usable_until = -math.inf
        return True

    def _run_chain(self, fetch: asyncio.Future[None]) -> None:
        outcome: Credential | Exception
        try:
            outcome = self._chain()
        except Exception as error:  # Each library has errors of its own, and passes on those of the network.
            outcome = error
        with suppress(RuntimeError):  # The loop has closed meanwhile.
            fetch.get_loop().call_soon_threadsafe(self._take, fetch, outcome)

    def _take(self, fetch: asyncio.Future[None], outcome: Credential | Exception) -> None:
        fetch.set_result(None)
        if fetch is not self._fetch:
            return
        self._fetch = None
        now = fetch.get_loop().time()
        if isinstance(outcome, Exception):
            self._note_failure(outcome)
            self._renew_at = now + RETRY_SECONDS
            return
        life_seconds = max(_LIFE_SECONDS_MIN, outcome.life_seconds)
        self.error = None
        self._current = outcome
        self._fetched_at = now
        self._renew_at = now + life_seconds * _RENEWED_AFTER_SHARE
        self._usable_until = now + life_seconds * (1 - _UNUSED_LAST_SHARE)

    def _note_failure(self, error: Exception) -> None:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:_CAUSE_LENGTH_MAX]
        if self.error is None:
            log.warning("The %s credential cannot be had: %s", self._name, cause)
        self.error = cause


class CloudCredentials:
    """A node's credentials: one for each cloud, or for each of AWS's profiles, however many providers use it."""

    def __init__(self) -> None:
        self._credentials: dict[tuple[clouds.Cloud, str | None], RenewedCredential] = {}

    def of(self, provider: schema.Provider) -> RenewedCredential:
        """For a provider with `auth: cloud`."""
        cloud = clouds.cloud_of(provider)
        assert cloud is not None, "the config's checks allow `auth` only where there is a cloud"
        profile = provider.profile
        if (cloud, profile) not in self._credentials:
            name = f"{cloud} ({profile})" if profile else cloud
            self._credentials[cloud, profile] = RenewedCredential(name, lambda: chain_of(cloud, profile))
        return self._credentials[cloud, profile]

    def warm_up(self, config: Config) -> None:
        """Begin to fetch all that the config needs, so that no call waits and a failure is logged at the start."""
        for provider in config.providers.values():
            if provider.auth:
                self.of(provider).renew_if_due()
