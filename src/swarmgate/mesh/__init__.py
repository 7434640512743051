"""The mesh: the registry of agents, the choice of an agent for a task, and the delegation of the task to it."""
