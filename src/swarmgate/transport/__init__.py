"""Outgoing HTTP: connections to providers, tools and agents, and the checks on where they may lead."""
