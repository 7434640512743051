"""How a sum of dollars is shown when some of its calls could not be priced. Such a call must never read as free."""

UNKNOWN = "unknown"
UNPRICED_HEADING = "Unpriced calls"


def dollars_text(dollars: float | None) -> str:
    return UNKNOWN if dollars is None else f"{dollars:,.4f}"


def unpriced_cell(unpriced_calls: int) -> dict[str, str]:
    """For the end of a table's row. A table in which every call was priced has no such column."""
    return {UNPRICED_HEADING: f"{unpriced_calls:,}"} if unpriced_calls else {}


def unpriced_note(unpriced_calls: int) -> str:
    calls, their = ("1 call", "its") if unpriced_calls == 1 else (f"{unpriced_calls:,} calls", "their")
    return (
        f"{calls} could not be priced, so some or all of {their} cost is in no total. "
        "Give the model a `price`, or its provider a `default_price`."
    )
