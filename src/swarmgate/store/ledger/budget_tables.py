"""What the ledger keeps about budgets, beside their pots."""

TABLES: dict[str, dict[str, str]] = {}
