from contextlib import AsyncExitStack

import pytest

from swarmgate.runtime.alerts import warner, webhook
from swarmgate.runtime.budgets import recount, usage
from swarmgate.store.ledger import writer
from tests.support.running import Running
from tests.support.teams import TEAMS
from tests.support.valkey import valkey


@pytest.fixture
def quick(monkeypatch):
    """Counts are repeated many times and close together, so one that is not idempotent shows at once."""
    monkeypatch.setattr(writer, "FLUSH_SECONDS", 0.05)
    monkeypatch.setattr(recount, "PAUSES_SECONDS", (0.1,) * 200)
    monkeypatch.setattr(recount, "_REST_FACTOR", 1)
    monkeypatch.setattr(recount, "RETRY_SECONDS", 0.1)
    monkeypatch.setattr(usage, "FRESH_SECONDS", 0.05)
    monkeypatch.setattr(warner, "CHECK_SECONDS", 0.02)
    monkeypatch.setattr(warner, "RETRY_SECONDS", 0.1)
    monkeypatch.setattr(webhook, "RETRY_PAUSES_SECONDS", (0.01,) * 3)


@pytest.fixture
def store(stack):
    return stack.enter_context(valkey())


@pytest.fixture
def node(quick, stack, provider, tmp_path):
    """Starts a gateway with teams, which `stop` ends. A call to it uses 24 tokens, and costs $0.0004."""

    async def start(*budgets, folder="one", fallbacks=(), **settings):
        price = {"price": {"input": 0, "output": 100}}
        models = {"m": price | {"fallbacks": list(fallbacks)}, "small": price}
        providers = {"openai": {"base_url": f"{provider.url}/v1", "models": models}}
        own_stack = await stack.enter_async_context(AsyncExitStack())
        usual = {"data_dir": str(tmp_path / folder), "providers": providers, "budgets": list(budgets)}
        gateway = await Running.start(own_stack, usual | TEAMS | settings)
        gateway.stop = own_stack.aclose
        return gateway

    return start
