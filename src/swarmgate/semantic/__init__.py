"""What a text means: the embedder turns it into a vector, and the classifier turns that into a priority."""
