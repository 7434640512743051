"""A ledger in PostgreSQL, which several nodes share. Its format's version is in the table `ledger_format`.

It is in the first schema of the search path that exists. The tables of any later schema are none of its business.
"""

from collections import defaultdict
from contextlib import closing

from swarmgate.config.ledger_url import PostgresUrl
from swarmgate.store.ledger.connection import LedgerError
from swarmgate.store.ledger.layout import FORMAT_VERSION, TABLES, additions
from swarmgate.store.ledger.postgres_connection import PostgresConnection

WRITE_ANSWER_SECONDS = 20.0
READ_ANSWER_SECONDS = 120.0  # A report may read millions of rows.
_MIGRATION_SECONDS = 600.0  # A new index reads the whole of its table.
_OWN_TYPES = {"INTEGER": "BIGINT", "REAL": "DOUBLE PRECISION", "TEXT": 'TEXT COLLATE "C"', "BLOB": "BYTEA"}
_IN_OWN_SCHEMA = "relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())"
# A transaction that fails has still used up its ids. `max_rows` goes by id, so such gaps would cost older calls.
_TAKE_BACK_UNUSED_IDS = """
    SELECT setval(pg_get_serial_sequence('calls', 'id'), coalesce(max(id), 0) + 1, false) FROM calls
"""
_MAY_CREATE_TABLES = "SELECT has_schema_privilege(current_schema(), 'CREATE')"
_MAY_SET_IDS = "SELECT has_sequence_privilege(pg_get_serial_sequence('calls', 'id'), 'UPDATE')"
# Given several rights at once, `has_table_privilege` says whether any one of them is held.
_RIGHTS_ON_TABLES = f"""
    SELECT relname, bool_and(has_table_privilege(pg_class.oid, needed)), pg_has_role(relowner, 'USAGE')
    FROM pg_class, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS needed
    WHERE relkind = 'r' AND {_IN_OWN_SCHEMA} GROUP BY relname, relowner ORDER BY relname
"""


def open_postgres(address: PostgresUrl, *, write: bool, answer_seconds: float | None = None) -> PostgresConnection:
    """With `write` its tables are created or migrated first. Raises LedgerError."""
    answer_seconds = answer_seconds or (WRITE_ANSWER_SECONDS if write else READ_ANSWER_SECONDS)
    database = PostgresConnection(address, write=write, answer_seconds=min(answer_seconds, WRITE_ANSWER_SECONDS))
    try:
        version = _known_version(database, address)
        if not write and version == 0:
            raise LedgerError(f"There is no ledger at {address}.")
        if write and (version < FORMAT_VERSION or _additions(_relations(database))):
            _migrate(database, address, _MIGRATION_SECONDS if version else database.answer_seconds)
    except BaseException:
        database.close()
        raise
    database.answer_seconds = answer_seconds
    database.first_statement = _TAKE_BACK_UNUSED_IDS
    return database


def writable_version(address: PostgresUrl, answer_seconds: float) -> int:
    """The ledger's format, or 0 if there is none yet. Changes nothing, and raises LedgerError where a writer would."""
    with closing(PostgresConnection(address, write=True, answer_seconds=answer_seconds)) as database:
        _require_schema(database, address)
        version = _known_version(database, address)
        relations = _relations(database)
        if version == 0:
            _require_free_names(relations, address)
        must_migrate = version < FORMAT_VERSION or bool(_additions(relations))
        if must_migrate and not database.execute(_MAY_CREATE_TABLES).fetchone()[0]:
            raise LedgerError(f"{address}: this user may not create tables in its schema")
        for table, may_write, may_alter in database.execute(_RIGHTS_ON_TABLES):
            if table in TABLES and not (may_alter if must_migrate else may_write):
                action = "migrate" if must_migrate else "read and write"
                raise LedgerError(f"{address}: this user may not {action} the table `{table}`")
        if version and not database.execute(_MAY_SET_IDS).fetchone()[0]:
            raise LedgerError(f"{address}: this user may not use the sequence of the table `calls`")
        return version


def _require_schema(database: PostgresConnection, address: PostgresUrl) -> None:
    if database.execute("SELECT current_schema()").fetchone()[0] is None:
        raise LedgerError(f"{address}: its search path has no schema that exists and that this user may use")


def _require_free_names(relations: dict[str, set[str]], address: PostgresUrl) -> None:
    if taken := sorted(relations.keys() & TABLES.keys()):
        raise LedgerError(f"{address} has another program's table `{taken[0]}`. Give the ledger its own schema")


def _migrate(database: PostgresConnection, address: PostgresUrl, seconds: float) -> None:
    _require_schema(database, address)
    database.answer_seconds = seconds
    with database.transaction():
        # Another node may have migrated it while this one waited for the lock, so it is examined again.
        relations = _relations(database)
        if _known_version(database, address) == 0:
            _require_free_names(relations, address)
        version = [
            "CREATE TABLE IF NOT EXISTS ledger_format (version BIGINT PRIMARY KEY)",
            "DELETE FROM ledger_format",
            f"INSERT INTO ledger_format VALUES ({FORMAT_VERSION})",
        ]
        database.execute("; ".join([*_additions(relations), *version]))


def _known_version(database: PostgresConnection, address: PostgresUrl) -> int:
    """It is 0 where there is no ledger yet. Raises LedgerError for a format that is newer than ours."""
    if not database.execute(f"SELECT 1 FROM pg_class WHERE relname = 'ledger_format' AND {_IN_OWN_SCHEMA}").fetchone():
        return 0
    version: int = database.execute("SELECT coalesce(max(version), 0) FROM ledger_format").fetchone()[0]
    if version > FORMAT_VERSION:
        raise LedgerError(f"{address} has format {version}, from a newer Swarmgate; this one reads {FORMAT_VERSION}.")
    return version


def _relations(database: PostgresConnection) -> dict[str, set[str]]:
    """The columns of each table and index in the ledger's schema."""
    query = f"""
        SELECT relname, attname FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
        WHERE {_IN_OWN_SCHEMA} AND attnum > 0
    """
    relations = defaultdict(set)
    for relation, column in database.execute(query):
        relations[relation].add(column)
    return dict(relations)


def _additions(relations: dict[str, set[str]]) -> list[str]:
    return additions(lambda table: relations.get(table, set()), relations, _own_type)


def _own_type(sqlite_type: str) -> str:
    if sqlite_type == "INTEGER PRIMARY KEY":
        return "BIGINT GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY"
    name, _, constraints = sqlite_type.partition(" ")
    return f"{_OWN_TYPES[name]} {constraints}"
