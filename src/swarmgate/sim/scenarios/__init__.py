"""The workloads of `swarmgate bench`, each beside its baselines."""
