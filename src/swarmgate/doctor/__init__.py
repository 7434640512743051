"""Checks a config against the world. Nothing here costs money, or changes what a store or a ledger holds."""
