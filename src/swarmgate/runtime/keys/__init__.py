"""Gateway keys: those of the config, and those that are made at run time and kept in the ledger."""
