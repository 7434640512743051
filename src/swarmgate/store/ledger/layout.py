"""All of a ledger's tables and indexes, and the statements that add those which a ledger lacks.

A format only ever adds to the one before it, so there is one migration for all of them. It is quick, because no row is
rewritten: rows that are older than a column have NULL in it. So a new column takes no constraint, and its readers
expect NULL. A new index does read the whole of its table, once. Nothing that was released may be renamed or removed.
The first change after a release needs a new version, so that the earlier release leaves the ledger alone.
"""

from collections.abc import Callable, Container

from swarmgate.store.ledger import budget_tables, call_indexes, copy_tables, key_tables, tables, total_tables

FORMAT_VERSION = 2
# For each table: its columns, each with its type as SQLite names it.
TABLES = (
    tables.TABLES
    | total_tables.TABLES
    | key_tables.TABLES
    | budget_tables.TABLES
    | call_indexes.TABLES
    | copy_tables.TABLES
)
INDEXES = tables.INDEXES | total_tables.INDEXES | key_tables.INDEXES | call_indexes.INDEXES
UNIQUE_INDEXES = total_tables.UNIQUE_INDEXES | key_tables.UNIQUE_INDEXES | copy_tables.UNIQUE_INDEXES


def additions(
    columns_in: Callable[[str], set[str]], indexes: Container[str], own_type: Callable[[str], str] = str
) -> list[str]:
    """`columns_in` gives nothing for a table that is missing. `own_type` renames a type for the database."""
    statements = []
    for table, columns in TABLES.items():
        present = columns_in(table)
        missing = [f"{name} {own_type(sql_type)}" for name, sql_type in columns.items() if name not in present]
        if present:
            statements += [f"ALTER TABLE {table} ADD COLUMN {column}" for column in missing]
        else:
            statements.append(f"CREATE TABLE {table} ({', '.join(missing)})")
    for kind, wanted in (("INDEX", INDEXES), ("UNIQUE INDEX", UNIQUE_INDEXES)):
        statements += [f"CREATE {kind} {name} ON {target}" for name, target in wanted.items() if name not in indexes]
    return statements
