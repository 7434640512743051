"""Runs the real coding agents, headless and with no network, against a provider on loopback.

`clients` starts each agent. `provider` plays the model, and `formats` writes its replies. `scene` runs a coroutine
that uses them in a network namespace of its own, and gives back its result.
"""
