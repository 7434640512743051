"""Swarmgate: a gateway between a swarm of AI agents and what they compete for."""
