"""Runs all the checks of a config at once, each within a time limit."""

import asyncio
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import aclosing
from itertools import chain

from swarmgate.config import Config
from swarmgate.config.defaults import with_defaults
from swarmgate.config.sites import Site, sites_of
from swarmgate.doctor import ledger
from swarmgate.doctor.findings import Finding, Verdict, listed
from swarmgate.doctor.models import NamedModels, check_models_exist
from swarmgate.doctor.providers import SiteCheck, subject_of
from swarmgate.doctor.quoting import Quoter
from swarmgate.doctor.store import check_store
from swarmgate.server.http.redirects import Redirects
from swarmgate.server.models.credentials import SiteSender
from swarmgate.store.ledger.database import address_in
from swarmgate.transport.cloud_credentials import CloudCredentials, NoCredential
from swarmgate.transport.connections import NETWORK_ERRORS, Connections
from swarmgate.transport.downloads import Downloads

SITES_AT_ONCE_MAX = 128  # Each takes a file descriptor. A site's time begins when its turn does.
_LISTS_OTHER_NAMES = ("azure", "bedrock")  # Their lists have makers' names, and calls name deployments or profiles.


async def examine(config: Config, seconds: float) -> list[Finding]:
    """The findings come in the order of the config."""
    async with aclosing(_Examination(config, seconds)) as examination:
        return await examination.run()


class _Examination:
    """Reaches providers with the gateway's own sender, so that what works here works there."""

    def __init__(self, config: Config, seconds: float) -> None:
        self._config = config
        self._seconds = seconds
        self._quoter = Quoter(config)
        self._models = NamedModels(config)
        self._turns = asyncio.Semaphore(SITES_AT_ONCE_MAX)
        self._credentials = CloudCredentials()
        self._connections = Connections()
        # With a config that has no keys, a redirect to another server is handed back, and nothing is downloaded.
        self._downloads = Downloads(Config, 0)
        redirects = Redirects(Config, self._connections, self._downloads)
        self._sender = SiteSender(self._connections, redirects, self._credentials)

    async def aclose(self) -> None:
        await self._connections.close()
        await self._downloads.close()

    async def run(self) -> list[Finding]:
        checks = [self._check_providers(), self._check_store(), self._check_ledger()]
        return [*await _all_of(checks), *_about_the_rest(self._config)]

    async def _check_providers(self) -> list[Finding]:
        providers = self._config.providers
        if providers == with_defaults(Config()).providers:
            message = f"The built-in ones ({', '.join(providers)}) pass callers' keys on. They were not contacted."
            return [Finding("providers", Verdict.UNCHECKED, message, "List those that you use under `providers`.")]
        return await _all_of([self._check_provider(name) for name in providers])

    async def _check_provider(self, name: str) -> list[Finding]:
        provider = self._config.providers[name]
        if provider.api == "external":
            message = "Callers reach it by themselves, so it was not contacted."
            findings = [Finding(f"providers.{name}", Verdict.UNCHECKED, message)]
        else:
            findings = await _all_of([self._check_site(site) for site in sites_of(name, provider)])
        return [*findings, self._models.about_prices(name)]

    async def _check_site(self, site: Site) -> list[Finding]:
        models = self._models.at(site.provider)
        check = SiteCheck(site, models, self._sender, self._credentials, self._quoter)
        async with self._turns:
            deadline = asyncio.get_running_loop().time() + self._seconds
            try:
                async with asyncio.timeout_at(deadline):
                    finding = await check.run()
            except TimeoutError as error:
                finding = check.unreached(error)
            if finding.verdict is Verdict.FAILED or not models:
                return [finding]
            return [finding, *await self._check_models(site, models, check.models_listed, deadline)]

    async def _check_models(
        self, site: Site, models: list[str], on_offer: list[str] | None, deadline: float
    ) -> list[Finding]:
        cause = "no free list says so"
        if site.settings.server == "llama.cpp":
            cause = "llama.cpp may answer to any name"
        elif on_offer is not None and site.settings.api not in _LISTS_OTHER_NAMES:
            try:
                async with asyncio.timeout_at(deadline):
                    return await check_models_exist(site, models, on_offer, self._sender, self._quoter)
            except (*NETWORK_ERRORS, NoCredential):
                cause = "it stopped answering"
        message = f"Whether it has {listed(models)} was not checked, since {cause}."
        return [Finding(subject_of(site), Verdict.UNCHECKED, message)]

    async def _check_store(self) -> list[Finding]:
        return [await check_store(self._config.store, self._seconds, self._quoter)] if self._config.store else []

    async def _check_ledger(self) -> list[Finding]:
        address = address_in(self._config)
        try:
            async with asyncio.timeout(self._seconds):
                return [await asyncio.to_thread(ledger.check_ledger, address, self._seconds, self._quoter)]
        except TimeoutError:
            return [ledger.timed_out(address)]


async def _all_of(checks: Sequence[Awaitable[list[Finding]]]) -> list[Finding]:
    return list(chain.from_iterable(await asyncio.gather(*checks)))


def _about_the_rest(config: Config) -> Iterator[Finding]:
    if any(tool.url for tool in config.tools.values()):
        yield Finding("tools", Verdict.UNCHECKED, "They were not contacted, since any request to one may do work.")
    if config.agents:
        remedy = "Once the gateway runs, `swarmgate agents` shows which of them answer."
        yield Finding("agents", Verdict.UNCHECKED, "They were not contacted.", remedy)
    if config.alerts.webhook:
        yield Finding("alerts.webhook", Verdict.UNCHECKED, "It was not contacted, since that would send a warning.")
