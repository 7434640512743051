"""Writing and reading a ledger without a gateway."""

import time
from contextlib import contextmanager

from swarmgate.config import schema
from swarmgate.core.budgets import Pot
from swarmgate.core.cost import Usage
from swarmgate.core.record import Caller, CallRecord
from swarmgate.store.ledger.database import rows
from swarmgate.store.ledger.writer import Ledger


def call(agent="a", days_ago=0, **fields):
    started_at = time.time() - days_ago * 86_400
    return CallRecord(
        "model", Caller(agent=agent), "openai/m", started_at, outcome="ok", usage=Usage(100, 10), **fields
    )


def pot(key):
    return Pot(key, "a label", "usd", 10.0, time.time() + 3600)


@contextmanager
def running(address, **settings):
    ledger = Ledger(address, schema.Ledger(**settings))
    ledger.start()
    try:
        yield ledger
    finally:
        ledger.stop()


def write(address, *records, **settings):
    with running(address, **settings) as ledger:
        for record in records:
            ledger.add(record)


def agents_in(address):
    return [agent for (agent,) in rows([address], "SELECT agent FROM calls ORDER BY id")]


def restored_from(address):
    """What a node that starts on this ledger gets: the spend by pot, and the feedback by agent."""
    ledger = Ledger(address, schema.Ledger())
    pots, feedback = ledger.start()
    ledger.stop()
    return {pot.key: spent for pot, spent in pots}, dict(feedback)
