"""Which pots have warned. Of the nodes that share a ledger, exactly one gets to give each warning."""

from contextlib import closing
from typing import NamedTuple

from swarmgate.store.ledger.database import Address, open_ledger, rows

_CLAIM = """
    INSERT INTO budget_warnings (key, mark, ends_at) VALUES (?, ?, ?)
    ON CONFLICT (key) DO UPDATE SET mark = excluded.mark WHERE budget_warnings.mark < excluded.mark
"""


class WarningLevel(NamedTuple):
    """The amount at which one pot warns."""

    pot_key: str
    amount: float
    ends_at: float


def highest_marks(ledger: Address) -> dict[str, float]:
    """By pots' keys. Raises LedgerError."""
    return dict(rows([ledger], "SELECT key, mark FROM budget_warnings"))


def claim(ledger: Address, marks: list[WarningLevel], now: float) -> set[WarningLevel]:
    """Record the marks, and return those that are higher than any before. Raises one of DATABASE_ERRORS."""
    with closing(open_ledger(ledger, write=True)) as database, database.transaction():
        database.execute("DELETE FROM budget_warnings WHERE ends_at < ?", (now,))
        return {mark for mark in marks if database.execute(_CLAIM, tuple(mark)).rowcount}
