"""`swarmgate demo`: a simulated swarm over real HTTP, with and without the gateway."""
