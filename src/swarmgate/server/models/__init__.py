"""The routes under `/{provider}`, which become model calls."""
