"""A gate or a call that has asked the store gets an answer, even when our own handling of the reply fails."""

import pytest

from swarmgate.store import shared_budgets, valkey
from tests.support.running import until
from tests.support.valkey import valkey as valkey_server


def fail_once(monkeypatch, owner, name):
    original = getattr(owner, name)

    def failing(*arguments):
        monkeypatch.setattr(owner, name, original)
        raise RuntimeError("an unexpected error")

    monkeypatch.setattr(owner, name, failing)


@pytest.fixture
async def gateway(start, stack):
    store = stack.enter_context(valkey_server()).url
    return await start({"limits": {"concurrency": 1}}, store=store, budgets=[{"calls": 10, "per": "day"}])


@pytest.mark.parametrize(
    ("owner", "name"),
    [(valkey, "read_exchange_reply"), (shared_budgets, "_decode"), (shared_budgets, "script")],
    ids=["a gate's reply", "the budgets' reply", "the budgets' command"],
)
async def test_an_error_in_handling_the_store_is_logged_and_calls_go_on(gateway, monkeypatch, caplog, owner, name):
    fail_once(monkeypatch, owner, name)
    assert [(await gateway.chat()).status for _ in range(2)] == [200, 200]
    assert "an unexpected error" in caplog.text


async def test_the_heartbeat_outlives_an_error(gateway, monkeypatch, caplog):
    beats = []
    monkeypatch.setattr(shared_budgets.SharedBudgets, "renew", lambda self: beats.append(self))
    fail_once(monkeypatch, shared_budgets.SharedBudgets, "renew")
    await until(lambda: beats)
    assert "The heartbeat to the store failed" in caplog.text
