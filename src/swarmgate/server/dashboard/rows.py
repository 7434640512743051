"""What every list of the live view shares: its length, and how it is searched."""

ROWS_SHOWN_MAX = 60


def matches(search: str, *names: str) -> bool:
    """Whether one of the names contains `search`, which must be in lower case."""
    return not search or search in "\n".join(names).lower()
