"""State that outlives a call: levels and budgets in a store, and the ledger on disk."""
