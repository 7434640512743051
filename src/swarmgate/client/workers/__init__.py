"""Python functions as agents on the mesh. `worker.py` has the decorator, and leads to the rest."""
