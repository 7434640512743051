"""The routes under `/mesh`, which become calls to agents."""
