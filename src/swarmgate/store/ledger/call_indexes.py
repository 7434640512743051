"""The indexes by which the list of calls is searched and sorted."""

INDEXES: dict[str, str] = {}
