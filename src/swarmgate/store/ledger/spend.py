"""What has been spent since a time, by all that a budget can go by."""

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from swarmgate.store.ledger.snapshot import Question, Source, TimeRange, snapshot_of
from swarmgate.store.ledger.sums import Sums
from swarmgate.store.ledger.total_tables import DETAIL

_NAMES = ("kind", "team", "key", "agent", "model", "priority")


class Spend(NamedTuple):
    """What calls that are alike have used."""

    kind: str
    team: str
    key: str
    agent: str
    model: str  # The one that served them.
    priority: str
    calls: int  # As a budget of calls counts them.
    tokens: int
    dollars: float


def spend_since(ledger: Source, began_at: float, team: str | None = None, key: str | None = None) -> Iterator[Spend]:
    """`began_at` is the start of this hour, or of a day. Raises LedgerError.

    Whole days are read from the totals. Part of a day is read from the calls' own rows, of which it counts those that
    are left. A month can have millions of rows, so they are given one by one.
    """
    where = {name: value for name, value in (("team", team), ("key", key)) if value is not None}
    question = Question(DETAIL, _NAMES, where)
    with snapshot_of(ledger) as snapshot, closing(snapshot.stream(question, TimeRange.of(began_at, None))) as rows:
        for row in rows:
            sums = Sums.of_figures(row[len(_NAMES) :])
            figures = (sums.charged_calls, sums.input_tokens + sums.output_tokens, sums.dollars)
            if any(figures):
                yield Spend._make([*row[: len(_NAMES)], *figures])
