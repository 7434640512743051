"""A task's life on the mesh: its delegation, its ids and its record, and the later requests about it."""
