"""The seeded fault test."""
