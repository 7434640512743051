"""Budgets at work: reserving in them, counting them from the ledger, and showing them."""
