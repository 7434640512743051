"""Limits: what they are, how they are learned, and how much of them is kept for higher priorities."""
