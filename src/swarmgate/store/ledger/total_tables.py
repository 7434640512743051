"""The tables of totals, which outlive the calls' own rows."""

TABLES: dict[str, dict[str, str]] = {}
INDEXES: dict[str, str] = {}
UNIQUE_INDEXES: dict[str, str] = {}
