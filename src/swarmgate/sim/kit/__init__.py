"""What simulations are made of: virtual time, nodes, and simulated providers and tools."""
