"""Meaning from text: the embedder, and the classifier that stands on it."""
