"""What a ledger remembers of the ledgers that were copied into it, so that none of it is counted twice."""

TABLES = {
    "copies": {
        "source": "TEXT PRIMARY KEY",  # A random name.
        "run": "TEXT",  # Only the run that began last may write.
        "last_call_id": "INTEGER",  # The source's calls up to this id have been copied.
        "totalled_id": "INTEGER",  # Those up to this id were in its totals. NULL until all of these have arrived.
    },
    # By these a source is known again, wherever its file has been moved, and although it has grown meanwhile.
    "copy_fingerprints": {"fingerprint": "TEXT PRIMARY KEY", "source": "TEXT", "call_id": "INTEGER"},
    "copied_pots": {"source": "TEXT", "key": "TEXT", "spent": "REAL"},
    # A source's totals wait here until they have all arrived. `packed` is some rows of the table `name`.
    "arriving_totals": {"id": "INTEGER PRIMARY KEY", "source": "TEXT", "name": "TEXT", "packed": "BLOB"},
}
UNIQUE_INDEXES = {"copied_pots_by_key": "copied_pots (source, key)"}
