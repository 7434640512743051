import os
from contextlib import AsyncExitStack

import pytest
from hypothesis import HealthCheck, settings

from swarmgate.config.ledger_url import PostgresUrl
from swarmgate.semantic.embedder import Embedder, EmbedderUnavailable
from swarmgate.store.ledger.sqlite import FILE_NAME
from tests.support.identity import NO_CREDENTIALS
from tests.support.outside import skip_unless_in_ci
from tests.support.postgres import drop_databases, new_database, postgres_server
from tests.support.provider import FakeProvider
from tests.support.running import Running

OUTSIDE_SETTINGS = (
    *("OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "AZURE_", "AWS_", "CLOUD_ML_", "IDENTITY_", "MSI_"),
    *("OTEL_", "SWARMGATE_", "LANGCHAIN_", "LANGSMITH_"),
)

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=20_000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch):
    """A developer's own keys and endpoints must never be used by a test."""
    for name in list(os.environ):
        if name.startswith(OUTSIDE_SETTINGS):
            monkeypatch.delenv(name)
    # No credential chain may read a developer's files, or look for a metadata address.
    for name, value in NO_CREDENTIALS.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
async def provider(stack):
    return await stack.enter_async_context(FakeProvider())


@pytest.fixture
def start(stack, provider, tmp_path):
    """Starts a gateway with every API in front of the fake provider. `model` is the config of the model `m`."""

    async def start(model=None, *, models=None, api_key=None, provider_settings=None, **settings):
        shared = {
            "models": models or {"m": model or {}},
            **({"api_key": api_key} if api_key else {}),
            **(provider_settings or {}),
        }
        providers = {
            "openai": {"base_url": f"{provider.url}/v1", **shared},
            "anthropic": {"base_url": provider.url, **shared},
            "gemini": {"base_url": provider.url, **shared},
            "azure": {"base_url": provider.url, **shared},
            "local": {"api": "compatible", "base_url": f"{provider.url}/v1", **shared},
        }
        settings = {"data_dir": str(tmp_path), **settings, "providers": providers | settings.get("providers", {})}
        return await Running.start(stack, settings)

    return start


@pytest.fixture(scope="session")
def _shared_postgres_url():
    with postgres_server() as url:
        yield url


@pytest.fixture
def postgres_url(_shared_postgres_url):
    """A server without the databases of earlier tests, since deleting hundreds at the end of a run takes minutes.

    They are dropped before a test and not after it, when its gateways may still be writing to them.
    """
    drop_databases(_shared_postgres_url)
    return _shared_postgres_url


@pytest.fixture(params=["sqlite", "postgres"])
def ledger_address(request, tmp_path):
    """An empty ledger in each database. `ledger_settings` is the config that puts a gateway's ledger there."""
    if request.param == "sqlite":
        return tmp_path / FILE_NAME
    return PostgresUrl(new_database(request.getfixturevalue("postgres_url")))


@pytest.fixture
def ledger_settings(ledger_address, tmp_path):
    in_postgres = isinstance(ledger_address, PostgresUrl)
    return {"data_dir": str(tmp_path), "ledger": {"url": ledger_address.url} if in_postgres else {}}


@pytest.fixture(scope="session")
def embedder():
    embedder = Embedder()
    try:
        embedder.embed(["warm up"])
    except EmbedderUnavailable as error:
        skip_unless_in_ci(str(error))
    return embedder
