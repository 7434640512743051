"""How far the totals have come, and what has been deleted behind them."""

import math

from swarmgate.store.ledger.connection import Connection

_TOTALLED_ID = "totalled id"
_CALLS_DELETED_UNTIL = "calls deleted until"


class Marks:
    """The table `total_marks`, as it was when this was made. Use it inside one transaction."""

    def __init__(self, database: Connection) -> None:
        self._database = database
        self._values: dict[str, float] = dict(database.execute("SELECT name, value FROM total_marks").fetchall())

    @property
    def totalled_id(self) -> int:
        """The calls up to this id are in the totals, and no others are."""
        return int(self._values.get(_TOTALLED_ID, 0))

    @property
    def calls_deleted_until(self) -> float:
        """Every call that began later than this still has its row."""
        return self._values.get(_CALLS_DELETED_UNTIL, -math.inf)

    def kept_since(self, span: int) -> float:
        """The totals of this span are whole for the periods that began at this time or later."""
        return self._values.get(_kept_since(span), -math.inf)

    def note_totalled(self, call_id: int) -> None:
        self._set(_TOTALLED_ID, call_id)

    def note_calls_deleted(self, until: float) -> None:
        self._raise(_CALLS_DELETED_UNTIL, until)

    def note_totals_deleted(self, span: int, before: float) -> None:
        self._raise(_kept_since(span), before)

    def note_deletions_of(self, other: "Marks") -> None:
        """What another ledger had deleted is missing from this one too, once that has been copied in."""
        for name, value in other._values.items():
            if name != _TOTALLED_ID:
                self._raise(name, value)

    def _raise(self, name: str, value: float) -> None:
        if value > self._values.get(name, -math.inf):
            self._set(name, value)

    def _set(self, name: str, value: float) -> None:
        self._values[name] = value
        insert = "INSERT INTO total_marks (name, value) VALUES (?, ?)"
        self._database.execute(f"{insert} ON CONFLICT (name) DO UPDATE SET value = excluded.value", [name, value])


def _kept_since(span: int) -> str:
    return f"span {span} kept since"
