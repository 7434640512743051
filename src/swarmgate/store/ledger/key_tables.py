"""The tables of the keys that are made at run time."""

TABLES: dict[str, dict[str, str]] = {}
INDEXES: dict[str, str] = {}
UNIQUE_INDEXES: dict[str, str] = {}
