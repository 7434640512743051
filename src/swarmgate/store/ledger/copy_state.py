"""Recognises a ledger that has been copied before, and keeps track of how far its copy has come.

A source is never changed, and one of format 1 has no name of its own. So it is known by fingerprints: its first and
last call at the time of each run, and the random names of its writers.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from xxhash import xxh3_128_hexdigest

from swarmgate.store.ledger.batches import write_rows
from swarmgate.store.ledger.connection import Connection, LedgerError
from swarmgate.store.ledger.tables import Insert
from swarmgate.store.ledger.total_tables import DETAIL

_ADD_FINGERPRINTS = Insert("copy_fingerprints", ("fingerprint", "source", "call_id"), "ON CONFLICT DO NOTHING")
_BEGIN_RUN = """
    INSERT INTO copies (source, run, last_call_id) VALUES (?, ?, 0)
    ON CONFLICT (source) DO UPDATE SET run = excluded.run RETURNING last_call_id, totalled_id
"""


class CopyState:
    """One run's hold on the row of `copies` for its source. Making it ends any other run for that source."""

    def __init__(self, source: Connection, target: Connection) -> None:
        self._target = target
        self._run = secrets.token_hex(8)
        fingerprints = _fingerprints_of(source)
        with target.transaction():
            self.name = _known_name(source, target, fingerprints) or secrets.token_hex(8)
            rows = [(fingerprint, self.name, call_id) for fingerprint, call_id in fingerprints.items()]
            write_rows(target, _ADD_FINGERPRINTS, rows)
            last_call_id, totalled_id = target.execute(_BEGIN_RUN, [self.name, self._run]).fetchone()
        self.last_call_id: int = last_call_id
        self.totalled_id: int | None = totalled_id

    @contextmanager
    def step(self) -> Iterator[None]:
        """A transaction of the target, which also saves what this object is told inside it."""
        with self._target.transaction():
            yield
            save = "UPDATE copies SET last_call_id = ?, totalled_id = ? WHERE source = ? AND run = ?"
            if not self._target.execute(save, [self.last_call_id, self.totalled_id, self.name, self._run]).rowcount:
                raise LedgerError("another command has begun to copy the same ledger, and will finish the work")


def _known_name(source: Connection, target: Connection, fingerprints: dict[str, int | None]) -> str | None:
    """Raises LedgerError for a source that is partly one that was copied, and partly not."""
    agreeing = set()
    differing = set()
    for fingerprint, name, call_id in target.execute("SELECT fingerprint, source, call_id FROM copy_fingerprints"):
        own = None if call_id is None else _fingerprint_of_call(source, call_id)
        if fingerprint == own or fingerprint in fingerprints:
            agreeing.add(name)
        elif own:
            differing.add(name)
    if agreeing & differing:
        raise LedgerError(
            "it begins like a ledger that was copied before, but goes on differently, as a clone of a data folder"
            " does. What the two share would be counted twice"
        )
    return min(agreeing, default=None)


def _fingerprints_of(source: Connection) -> dict[str, int | None]:
    """Each with the id of its call, if it is a call's."""
    fingerprints: dict[str, int | None] = {name: None for (name,) in source.execute("SELECT name FROM writers")}
    for call_id in source.execute("SELECT (SELECT min(id) FROM calls), (SELECT max(id) FROM calls)").fetchone():
        fingerprints[_fingerprint_of_call(source, call_id) or _fingerprint_of_sums(source)] = call_id
    return fingerprints


def _fingerprint_of_call(source: Connection, call_id: int | None) -> str | None:
    """It is made of columns that format 1 has, so a migration does not change it."""
    query = "SELECT id, started_at, key_name, agent, asked, duration_ms FROM calls WHERE id = ?"
    row = source.execute(query, [call_id]).fetchone()
    return _hash(row) if row else None


def _fingerprint_of_sums(source: Connection) -> str:
    """For a ledger whose calls have all been deleted."""
    days = f"SELECT began_at, sum(calls), sum(wait_ms), sum(dollars) FROM {DETAIL.name} GROUP BY 1 ORDER BY 1"
    pots = "SELECT key, spent FROM pots ORDER BY key"
    return _hash([source.execute(query).fetchall() for query in (days, pots)])


def _hash(value: object) -> str:
    return xxh3_128_hexdigest(repr(value).encode())
