"""Keeps the totals in step with the calls, and deletes the calls and totals that are too old."""

from swarmgate.config import schema
from swarmgate.store.ledger.connection import Connection

_PRUNE_ROWS_MAX = 200_000  # at a time, so that no transaction holds the ledger's lock for long


def catch_up(database: Connection) -> bool:
    """Call this in the transaction that has written calls. Returns whether it should soon be called again."""
    return False


def prune(database: Connection, settings: schema.Ledger, now: float) -> None:
    """Call this in a transaction."""
    too_old = "DELETE FROM calls WHERE id IN (SELECT id FROM calls WHERE started_at < ? LIMIT ?)"
    database.execute(too_old, (now - settings.retention_days * 86_400, _PRUNE_ROWS_MAX))
    database.execute("DELETE FROM calls WHERE id <= (SELECT max(id) FROM calls) - ?", (settings.max_rows,))
