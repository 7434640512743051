"""The table that `swarmgate run` prints when its program has ended."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from swarmgate.cli.output import console, table_of
from swarmgate.cli.ungated_table import ungated_table
from swarmgate.core.prices import known_dollars
from swarmgate.core.priority import Priority
from swarmgate.core.record import CallRecord
from swarmgate.telemetry.deployment_rows import use_rows
from swarmgate.telemetry.deployment_use import UseByModel
from swarmgate.telemetry.spend import dollars_text, unpriced_cell, unpriced_note


class RunSummary:
    """Totals of the program's calls, for each priority of each model, tool or agent that it asked for."""

    def __init__(self) -> None:
        self._totals: dict[tuple[str, Priority], Counter[str]] = defaultdict(Counter)
        self._use = UseByModel()

    @property
    def is_empty(self) -> bool:
        return not self._totals

    def add(self, record: CallRecord) -> None:
        self._use.add_call(record)
        self._totals[record.asked, record.priority].update(
            calls=1,
            failed=int(record.outcome != "ok"),
            changed=int(bool(record.changed)),
            waited_ms=round(record.queued_seconds * 1000),
            tokens_in=record.usage.input,
            tokens_out=record.usage.output,
            microdollars=round((record.dollars or 0) * 1e6),
            unpriced=int(record.unpriced),
        )

    def print(self, ungated: Sequence[Mapping[str, Any]] = ()) -> None:
        """Prints to standard error, because standard output belongs to the program."""
        rows = [_row(name, priority, self._totals[name, priority]) for name, priority in sorted(self._totals)]
        stderr = console(stderr=True)
        stderr.print(table_of(rows, f"Swarmgate: no call came through {'a gate' if ungated else 'the gateway'}."))
        if pooled_models := self._use.pooled_models():
            stderr.print("", table_of(list(use_rows(self._use, pooled_models))))
        if unpriced_calls := sum(total["unpriced"] for total in self._totals.values()):
            stderr.print(f"\n{unpriced_note(unpriced_calls)}")
        for part in ungated_table(ungated):
            stderr.print(part)


def _row(name: str, priority: Priority, total: Counter[str]) -> dict[str, str]:
    return {
        "Swarmgate": name,
        "Priority": str(priority),
        "Calls": f"{total['calls']:,}",
        "Failed": f"{total['failed']:,}",
        "Changed": f"{total['changed']:,}",
        "Mean wait": f"{total['waited_ms'] / total['calls'] / 1000:.2f} s",
        "Tokens in": f"{total['tokens_in']:,}",
        "Tokens out": f"{total['tokens_out']:,}",
        "Dollars": dollars_text(known_dollars(total["microdollars"] / 1e6, total["unpriced"])),
        **unpriced_cell(total["unpriced"]),
    }
