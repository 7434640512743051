"""The tables of the keys that are made at run time."""

TABLES: dict[str, dict[str, str]] = {
    # One row for each key, which stays after the key has ended, as the record of who made and revoked it.
    "gateway_keys": {
        "sha256": "TEXT PRIMARY KEY",
        "name": "TEXT",
        "team": "TEXT",
        "max_priority": "TEXT",
        "expires_at": "REAL",
        "made_at": "REAL",
        "made_by": "TEXT",
        "revoked_at": "REAL",
        "revoked_by": "TEXT",
        "team_was_listed": "INTEGER",
        "scopes": "TEXT",  # This and the next two are JSON.
        "models": "TEXT",
        "agents": "TEXT",
        "revision": "INTEGER",  # Each change takes the next number, so a node can ask for what it has not yet seen.
    },
    "key_uses": {"key_id": "TEXT PRIMARY KEY", "used_at": "REAL"},
    # Random words that a node writes, and asks the others to find, to learn whether they all have one ledger.
    "sharing_probes": {"probe": "TEXT PRIMARY KEY", "at": "REAL"},
}
INDEXES = {"gateway_keys_by_revision": "gateway_keys (revision)", "gateway_keys_by_name": "gateway_keys (name)"}
UNIQUE_INDEXES: dict[str, str] = {}
