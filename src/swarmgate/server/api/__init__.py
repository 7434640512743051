"""The routes under `/api`, and the gateway's health and metrics."""
