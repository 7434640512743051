"""Spend that the ledger's calls show, but that a pot was not charged, because its budget was not then in force.

The table `pots` has what was charged as calls ended. What a recount adds is in a second row of that table, whose key
has a prefix. The two are apart because an ordinary charge is in the store before it is in the ledger, and a recount's
is not. A call's row is never written before its charge, so the difference between calls and pots is never too high.
"""

from collections.abc import Iterable
from contextlib import closing
from typing import Any

from msgspec.structs import astuple, replace

from swarmgate.core.budgets import Pot
from swarmgate.store.ledger.batches import write_rows
from swarmgate.store.ledger.database import Address, open_ledger, rows
from swarmgate.store.ledger.tables import ADD_SPEND

Amounts = dict[str, tuple[Pot, float]]  # By pots' keys.
_PREFIX = "recounted|"
_OPEN_POTS = "SELECT key, label, measure, cap, ends_at, spent FROM pots WHERE ends_at > ?"


def is_recount(stored: Pot) -> bool:
    return stored.key.startswith(_PREFIX)


def charged(ledger: Address, now: float) -> Amounts:
    """What each open pot has been charged, recounts included. Raises LedgerError."""
    return _with_recounts(rows([ledger], _OPEN_POTS, (now,)))


def missing(counted: Amounts, already_charged: Amounts) -> list[tuple[Pot, float]]:
    """Sums in another order differ in their last digits, which is no difference."""
    differences = (
        (pot, amount, amount - already_charged.get(key, (pot, 0.0))[1]) for key, (pot, amount) in counted.items()
    )
    return [(pot, difference) for pot, amount, difference in differences if difference > amount * 1e-9]


def charge_missing(ledger: Address, counted: Amounts, now: float) -> list[tuple[Pot, float]]:
    """Bring the pots up to these amounts, and return what that added. Raises one of DATABASE_ERRORS.

    It is one transaction, so of several nodes that do this at once, only one adds anything.
    """
    with closing(open_ledger(ledger, write=True)) as database, database.transaction():
        added = missing(counted, _with_recounts(database.execute(_OPEN_POTS, (now,))))
        new_rows = [(*astuple(replace(pot, key=_PREFIX + pot.key)), amount) for pot, amount in added]
        write_rows(database, ADD_SPEND, new_rows)
    return added


def _with_recounts(pot_rows: Iterable[Any]) -> Amounts:
    amounts: Amounts = {}
    for stored_key, *fields, spent in pot_rows:
        key = stored_key.removeprefix(_PREFIX)
        pot, earlier = amounts.get(key) or (Pot(key, *fields), 0.0)
        amounts[key] = pot, earlier + spent
    return amounts
