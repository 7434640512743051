"""The gate: who waits, who runs next, and what it tells its store. Begin with `gate.py`."""
