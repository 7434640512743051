"""What an agent imports: tasks, fan-out, guards, leases and workers. `swarmgate/__init__.py` names what is public."""
