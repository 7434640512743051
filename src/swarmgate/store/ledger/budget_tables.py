"""What the ledger keeps about budgets, beside their pots."""

TABLES = {
    # For each pot, by its key: the highest amount at which it has warned.
    "budget_warnings": {"key": "TEXT PRIMARY KEY", "mark": "REAL NOT NULL", "ends_at": "REAL NOT NULL"},
}
