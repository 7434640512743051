"""Which agent gets a task, by fit, warm context and load."""
