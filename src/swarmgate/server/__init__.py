"""The gateway's HTTP server. Each folder turns one family of routes into calls, and `http` is what they share."""
