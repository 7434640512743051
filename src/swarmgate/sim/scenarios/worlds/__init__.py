"""Providers that nobody chose: each seed draws one, and runs the same callers with and without Swarmgate."""
