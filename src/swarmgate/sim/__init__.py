"""Simulated providers, tools and agents, and the scenarios that run the real scheduler against them."""
