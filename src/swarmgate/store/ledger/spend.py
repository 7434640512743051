"""What has been spent since a time, by all that a budget can go by."""

from typing import NamedTuple

from swarmgate.store.ledger.database import Address, rows


class Spend(NamedTuple):
    """What calls that are alike have used."""

    kind: str
    team: str
    key: str
    agent: str
    model: str  # The one that served them.
    priority: str
    calls: int  # Of those that were sent.
    tokens: int
    dollars: float


def spend_since(ledger: Address, began_at: float, team: str | None = None, key: str | None = None) -> list[Spend]:
    """`began_at` is the start of this hour, or of a day. Raises LedgerError."""
    wanted = {name: value for name, value in (("team", team), ("key_name", key)) if value is not None}
    query = f"""
        SELECT kind, coalesce(team, ''), key_name, agent, served_by, priority,
            count(*), sum(input_tokens + output_tokens), coalesce(sum(dollars), 0)
        FROM calls WHERE started_at >= ? AND attempts > 0 {"".join(f" AND {name} = ?" for name in wanted)}
        GROUP BY 1, 2, 3, 4, 5, 6
    """
    return [Spend(*row) for row in rows([ledger], query, [began_at, *wanted.values()])]
