"""What `swarmgate practice` runs: a stand-in provider, and traffic that overloads it."""
