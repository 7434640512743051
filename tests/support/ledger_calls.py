"""Calls of any date, written straight into an open ledger."""

from swarmgate.config import schema
from swarmgate.core.cost import Usage
from swarmgate.core.record import Caller, CallRecord
from swarmgate.store.ledger import totals
from swarmgate.store.ledger.tables import INSERT_CALL, row_of

NEW_YEAR = 1_767_225_600  # 2026
DEFAULTS = schema.Ledger()


def call_at(started_at, agent="reader", team="search", key="ci", model="p/big", kind="model", **fields):
    sent = {"served_by": model, "deployment": model, "attempts": 1, "outcome": "ok"}
    used = {"usage": Usage(100, 10), "dollars": 0.25}
    return CallRecord(kind, Caller(key=key, agent=agent, team=team), model, started_at, **sent | used | fields)


def insert_rows(database, calls):
    for call in calls:
        database.execute(INSERT_CALL.statement(), row_of(call))


def write(database, calls):
    """As the ledger's writer does."""
    with database.transaction():
        insert_rows(database, calls)
        while totals.catch_up(database):
            pass


def prune(database, now, settings=DEFAULTS):
    with database.transaction():
        totals.prune(database, settings, now)
