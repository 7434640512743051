"""The agents that are on the mesh: how they join, how they are reached, and whether they are well."""
