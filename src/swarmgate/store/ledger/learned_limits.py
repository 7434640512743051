"""The limits that gates have learned, as the ledger keeps them for a replay."""

from typing import Literal, NamedTuple

from swarmgate.core.record import Kind
from swarmgate.store.ledger.connection import Row
from swarmgate.store.ledger.database import Address, rows

Source = Literal["headers", "server", "latency", "refusals"]


class LearnedLimit(NamedTuple):
    """The latest that one source has shown of one limit of a gate."""

    at: float
    kind: Kind
    gate: str
    name: str  # The key that would state it in the config, such as `tpm`.
    source: Source
    figure: float | None  # As the config would state it. None for a limit that has turned out to be wrong.
    burst_seconds: float | None = None  # None for slots.
    room: int = 0  # A value of `Room`.

    @property
    def row(self) -> Row:
        return (f"{self.kind} {self.name} {self.source} {self.gate}", *self)


def read_learned_limits(ledger: Address) -> list[LearnedLimit]:
    """The oldest first. Raises LedgerError."""
    query = f"SELECT {', '.join(LearnedLimit._fields)} FROM limits WHERE figure > 0 ORDER BY at"
    return [LearnedLimit(*row) for row in rows([ledger], query)]
