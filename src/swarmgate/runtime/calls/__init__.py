"""The life of a call. `attempt.py` is common to every kind, and each kind adds its choice of gate and its retries."""
