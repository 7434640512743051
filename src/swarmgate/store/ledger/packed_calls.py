"""Inserts calls into PostgreSQL as one JSON value, since the writers of all nodes wait while one of them does this.

The server takes several times as long over a parameter for each value. COPY would be quicker still, but before
version 17 the server has no time limit for a node that falls silent in the middle of one.
"""

import re
from collections.abc import Sequence
from typing import NoReturn

import msgspec

from swarmgate.store.ledger.connection import Connection, RefusedValue, Row
from swarmgate.store.ledger.tables import CALL_COLUMNS

_CALLS_PER_STATEMENT = 1_000
_READ_AS = {"INTEGER": "NUMERIC", "REAL": "DOUBLE PRECISION", "TEXT": "TEXT"}  # NUMERIC also takes 100.0.
_VALUES = (f"CAST(call ->> {at} AS {_READ_AS[each.sql_type.split()[0]]})" for at, each in enumerate(CALL_COLUMNS))
_INSERT = f"""
    INSERT INTO calls ({", ".join(column.name for column in CALL_COLUMNS)})
    SELECT {", ".join(_VALUES)} FROM jsonb_array_elements(CAST(? AS JSONB)) AS call
"""
_BACKSLASH_OR_NUL = re.compile(r"(\\\\)|\\u0000")


def insert_packed_calls(database: Connection, rows: Sequence[Row]) -> None:
    """As in any other statement, NaN becomes NULL and a NUL is replaced."""
    for start in range(0, len(rows), _CALLS_PER_STATEMENT):
        packed = msgspec.json.encode(rows[start : start + _CALLS_PER_STATEMENT], enc_hook=_refuse).decode()
        if "\\u0000" in packed:
            packed = _BACKSLASH_OR_NUL.sub(lambda found: found[1] or "\N{REPLACEMENT CHARACTER}", packed)
        database.execute(_INSERT, [packed])


def _refuse(value: object) -> NoReturn:
    raise RefusedValue(f"a value of the type {type(value).__name__} cannot be stored")
