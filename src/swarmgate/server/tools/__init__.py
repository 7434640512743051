"""The routes under `/tools`, which become tool calls."""
