"""Two nodes under mixed traffic and every kind of trouble, and an audit of what became of each call."""
