"""The registry of agents, and the choice of one by meaning, warm context and load."""
