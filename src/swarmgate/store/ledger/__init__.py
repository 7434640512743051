"""The ledger: the lasting record of calls, spend, outcomes and keys, in SQLite or in PostgreSQL."""
