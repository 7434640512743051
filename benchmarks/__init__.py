"""Measurements over real sockets. Run one with `python -m benchmarks.NAME`; docs/benchmarks.md has the figures."""
