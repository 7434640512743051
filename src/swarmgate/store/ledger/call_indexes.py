"""The index by which the list of calls is searched and sorted: a summary of each block of calls.

A block is the calls whose ids share a quotient by BLOCK_CALLS. Its summary has the lowest and highest value of all
that the list is sorted by, and every name and outcome that occurs in it. So a search can pass over the blocks that
hold no match, and a sort can read the most promising blocks first. `call_search.py` does both.

The database's own indexes would do worse. Nine would be needed, each written at a random place for every call and
built while an old ledger is locked, and none could find a part of a name. A summary is written once, when its block is
full. Calls that have none yet are simply read, so an old ledger is summarised in the background.
"""

from swarmgate.store.ledger.connection import Connection

BLOCK_CALLS = 512
_BLOCKS_AT_ONCE = 32  # so that no transaction holds the ledger's lock for long

# What the list can be sorted by, each with its SQL. None is ever NULL: an unknown price sorts below a free call.
SORTS = {
    "time": "started_at",
    "wait": "coalesce(queued_ms, 0)",
    "duration": "coalesce(duration_ms, 0)",
    "dollars": "coalesce(dollars, -1)",
    "tokens": "coalesce(input_tokens + output_tokens, 0)",
}
SEARCHED_COLUMNS = ("agent", "task", "asked", "served_by", "deployment", "key_name", "team")
# Each of these columns of a summary lists the values of some columns of `calls`, in lower case, between commas.
_LISTS = {"priorities": ("priority",), "outcomes": ("outcome",), "names": SEARCHED_COLUMNS}
_BOUNDS = {f"{end}_{sort}": f"{end}({value})" for sort, value in SORTS.items() for end in ("min", "max")}

# SQLite makes an INTEGER PRIMARY KEY the row's id, and cannot then seek among the ties of an index that ends with it.
TABLES = {
    "call_blocks": {"number": "INTEGER NOT NULL UNIQUE"}
    | dict.fromkeys(_BOUNDS, "REAL")
    | dict.fromkeys(_LISTS, "TEXT")
}
INDEXES = {f"call_blocks_by_{bound}": f"call_blocks ({bound}, number)" for bound in _BOUNDS}


def first_id_without_summary(database: Connection) -> int:
    (number,) = database.execute("SELECT coalesce(max(number) + 1, 0) FROM call_blocks").fetchone()
    return int(number) * BLOCK_CALLS


def catch_up(database: Connection) -> bool:
    """Call this in the transaction that has written calls. Returns whether it should soon be called again."""
    ends = "SELECT (SELECT min(id) FROM calls WHERE id >= ?), (SELECT max(id) FROM calls)"
    for _ in range(_BLOCKS_AT_ONCE):
        next_id, last_id = database.execute(ends, [first_id_without_summary(database)]).fetchone()
        if next_id is None or next_id // BLOCK_CALLS == last_id // BLOCK_CALLS:
            return False
        _summarise(database, next_id // BLOCK_CALLS)
    return True


def prune(database: Connection) -> None:
    """Call this in the transaction that has deleted calls, after it has.

    SQLite gives out the ids of the last rows again once those are deleted, so their summaries have to go too.
    """
    for beyond in (
        "number < (SELECT min(id) FROM calls) / ?",
        "number >= coalesce((SELECT max(id) FROM calls) / ?, 0)",
    ):
        database.execute(f"DELETE FROM call_blocks WHERE {beyond}", [BLOCK_CALLS])


def _summarise(database: Connection, number: int) -> None:
    joined = "group_concat(DISTINCT {})" if database.dialect == "sqlite" else "string_agg(DISTINCT {}, ',')"
    lists = [
        "lower(','" + "".join(f" || coalesce({joined.format(column)}, '') || ','" for column in columns) + ")"
        for columns in _LISTS.values()
    ]
    statement = f"""
        INSERT INTO call_blocks ({", ".join(TABLES["call_blocks"])})
        SELECT ?, {", ".join([*_BOUNDS.values(), *lists])} FROM calls WHERE id >= ? AND id < ?
    """
    database.execute(statement, [number, number * BLOCK_CALLS, (number + 1) * BLOCK_CALLS])
