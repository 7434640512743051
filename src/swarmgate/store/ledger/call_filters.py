"""Which calls a list is to hold, as a condition on calls and a looser one on the summaries of their blocks."""

import re
import string
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from swarmgate.store.ledger.call_indexes import SEARCHED_COLUMNS
from swarmgate.store.ledger.total_tables import NAMES

# What a list can be narrowed to by a whole name. Names are as the totals have them, so a sum leads to its calls.
WHOLE_NAMES = {kind: NAMES[kind] for kind in ("team", "key", "agent", "model")} | {"task": "coalesce(task, '')"}
# Neither database knows the case of other letters.
_LOWER_ASCII = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


class Sql(NamedTuple):
    """A piece of SQL, with the values of its placeholders."""

    text: str
    values: tuple[object, ...] = ()


def all_of(conditions: Iterable[Sql]) -> Sql:
    return _joined(" AND ", conditions)


def _any_of(conditions: Iterable[Sql]) -> Sql:
    return _joined(" OR ", conditions)


def _joined(operator: str, conditions: Iterable[Sql]) -> Sql:
    texts, values = zip(*conditions, strict=True)
    return Sql(f"({operator.join(texts)})", sum(values, ()))


def _contains(column: str, text: str, operator: str = "LIKE") -> Sql:
    literal = re.sub(r"[!%_]", r"!\g<0>", text.translate(_LOWER_ASCII))
    return Sql(f"{column} {operator} ? ESCAPE '!'", (f"%{literal}%",))


@dataclass(frozen=True)
class CallFilter:
    """A call must pass every part that is given."""

    since: float
    until: float
    words: tuple[str, ...] = ()  # Each must be part of one of its names, in either case.
    names: Mapping[str, str] = field(default_factory=dict)  # By the keys of WHOLE_NAMES. A task includes its children.
    outcomes: tuple[str, ...] = ()  # It must have one of them.
    priority: str = ""

    def on_calls(self, dialect: str) -> Sql:
        # No column is compared bare. A database is to read a few blocks by their ids, and would otherwise be tempted by
        # its index of times, or to build an index for this one statement.
        conditions = [Sql("started_at + 0 >= ? AND started_at + 0 < ?", (self.since, self.until))]
        if self.outcomes:
            conditions.append(_any_of(Sql("coalesce(outcome, '') = ?", (outcome,)) for outcome in self.outcomes))
        if self.priority:
            conditions.append(Sql("coalesce(priority, '') = ?", (self.priority,)))
        for kind, name in self.names.items():
            ways = [Sql(f"{WHOLE_NAMES[kind]} = ?", (name,))]
            if kind == "task":
                ways.append(Sql(f"substr(task, 1, {len(name) + 1}) = ?", (f"{name}/",)))
            conditions.append(_any_of(ways))
        operator = "LIKE" if dialect == "sqlite" else "ILIKE"
        conditions += [_any_of(_contains(column, word, operator) for column in SEARCHED_COLUMNS) for word in self.words]
        return all_of(conditions)

    def on_block_times(self) -> Sql:
        return Sql("max_time >= ? AND min_time < ?", (self.since, self.until))

    def on_blocks(self) -> Sql:
        """It holds for every block that has a call which passes."""
        conditions = [self.on_block_times()]
        if self.outcomes:
            conditions.append(_any_of(_contains("outcomes", f",{outcome},") for outcome in self.outcomes))
        if self.priority:
            conditions.append(_contains("priorities", f",{self.priority},"))
        for kind, name in self.names.items():
            if name:
                ends = ",/" if kind == "task" else ","
                conditions.append(_any_of(_contains("names", f",{name}{end}") for end in ends))
        conditions += [_contains("names", word) for word in self.words]
        return all_of(conditions)
