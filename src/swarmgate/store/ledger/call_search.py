"""Finds one page of the list of calls, by the summaries of `call_indexes.py`.

The calls that have no summary yet are read first. Then blocks are read in the order of the best value that each
holds, leaving out those that cannot hold a match. The search is over when the page is full and the next block's best
is worse than the page's worst. That takes about as many blocks as the page has rows, unless the calls that match are
in most blocks and are never the best of theirs. Then time may run out, and the page says how far the search got.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from swarmgate.store.ledger.call_filters import CallFilter, Sql, all_of
from swarmgate.store.ledger.call_indexes import BLOCK_CALLS, SORTS, first_id_without_summary
from swarmgate.store.ledger.connection import Connection

PAGE_CALLS = 50
# The first statement reads few blocks, since a few often fill the page. Each later one reads twice as many.
_BLOCKS_AT_FIRST = 4
_BLOCKS_AT_ONCE_MAX = 128


class SortPosition(NamedTuple):
    """Where a call or a block stands in a sorted list. Its id or number settles ties."""

    value: float
    id: int

    @property
    def of_block(self) -> "SortPosition":
        return SortPosition(self.value, self.id // BLOCK_CALLS)


@dataclass(frozen=True)
class CallOrder:
    """How a list is sorted, and where its page begins."""

    sort: str = "time"  # A key of SORTS.
    is_descending: bool = True
    after: SortPosition | None = None


class Unsearched(NamedTuple):
    """What a search had not read when its time ran out. Exactly one of these is given."""

    beyond_value: float | None = None  # Every call that sorts before this value was searched.
    before_latest_calls: int | None = None  # Only so many were searched, of a ledger that is still being summarised.


class FoundPage(NamedTuple):
    """The ids of a page's calls, in order."""

    ids: list[int]
    next_after: SortPosition | None  # None on the last page, and on one whose search did not end.
    unsearched: Unsearched | None


def find_page(database: Connection, wanted: CallFilter, order: CallOrder, has_time: Callable[[], bool]) -> FoundPage:
    """`has_time` is asked between statements."""
    search = _Search(database, wanted, order)
    first_id = first_id_without_summary(database)
    unsearched = search.read_latest(first_id, has_time) or search.read_blocks(first_id // BLOCK_CALLS, has_time)
    page = search.best[:PAGE_CALLS]
    has_next = search.is_full and not unsearched
    return FoundPage([place.id for place in page], page[-1] if has_next else None, unsearched)


class _Search:
    """Keeps the best calls so far: a page of them and one more, which shows that there is a next page."""

    def __init__(self, database: Connection, wanted: CallFilter, order: CallOrder) -> None:
        self.best: list[SortPosition] = []
        self._database = database
        self._wanted = wanted
        self._order = order
        self._value = f"{SORTS[order.sort]} + 0"  # As in CallFilter, the sum rules out the index of times.
        self._direction = "DESC" if order.is_descending else "ASC"
        self._before = ">" if order.is_descending else "<"
        self._after = "<" if order.is_descending else ">"
        self._block_best = f"{'max' if order.is_descending else 'min'}_{order.sort}"
        self._block_worst = f"{'min' if order.is_descending else 'max'}_{order.sort}"

    @property
    def is_full(self) -> bool:
        return len(self.best) > PAGE_CALLS

    def read_latest(self, first_id: int, has_time: Callable[[], bool]) -> Unsearched | None:
        """Read the calls from `first_id` on, the latest first."""
        ends = "SELECT (SELECT min(id) FROM calls WHERE id >= ?), (SELECT max(id) FROM calls)"
        first_id, last_id = self._database.execute(ends, [first_id]).fetchone()
        if first_id is None:
            return None
        stride = _BLOCKS_AT_ONCE_MAX * BLOCK_CALLS
        for top in range(last_id, first_id - 1, -stride):
            if top < last_id and not has_time():
                (count,) = self._database.execute("SELECT count(*) FROM calls WHERE id > ?", [top]).fetchone()
                return Unsearched(before_latest_calls=count)
            calls = self._best_calls(Sql("id BETWEEN ? AND ?", (max(first_id, top - stride + 1), top)))
            self._keep(calls)
        return None

    def read_blocks(self, end_number: int, has_time: Callable[[], bool]) -> Unsearched | None:
        """Read the blocks below `end_number`. Later ones have been summarised since their calls were read."""
        in_range = [Sql("number + 0 < ?", (end_number,)), self._wanted.on_block_times()]
        if self._order.after:
            in_range.append(Sql(f"({self._block_worst}, number) {self._after}= (?, ?)", self._order.after.of_block))
        count = _BLOCKS_AT_FIRST
        block = self._block_at(in_range, 0)
        while block:
            unread = [*in_range, self._blocks(f"{self._after}=", block)]
            block = self._block_at([*unread, *self._promising()], count)
            # Only one bound is given for this end, since a database stops at one of them and merely tests the other.
            end = [self._blocks(self._before, block)] if block else self._promising()
            self._keep(self._best_calls_in(all_of([*unread, *end, self._wanted.on_blocks()])))
            if block and not self._is_promising(block):
                break
            if block and not has_time():
                return Unsearched(beyond_value=block.value)
            count = min(count * 2, _BLOCKS_AT_ONCE_MAX)
        return None

    def _blocks(self, operator: str, block: SortPosition) -> Sql:
        return Sql(f"({self._block_best}, number) {operator} (?, ?)", block)

    def _promising(self) -> list[Sql]:
        """What a block must meet to hold a call that would get on the page."""
        return [self._blocks(f"{self._before}=", self.best[-1].of_block)] if self.is_full else []

    def _is_promising(self, block: SortPosition) -> bool:
        if not self.is_full:
            return True
        worst = self.best[-1].of_block
        return block >= worst if self._order.is_descending else block <= worst

    def _block_at(self, conditions: list[Sql], offset: int) -> SortPosition | None:
        where = all_of(conditions)
        query = f"""
            SELECT {self._block_best}, number FROM call_blocks WHERE {where.text}
            ORDER BY 1 {self._direction}, 2 {self._direction} LIMIT 1 OFFSET {offset}
        """
        row = self._database.execute(query, where.values).fetchone()
        return SortPosition(*row) if row else None

    def _best_calls_in(self, blocks: Sql) -> Sql:
        """One statement reads all the blocks, because a thread has to win the interpreter lock again for each row."""
        in_block = Sql(f"id >= number * {BLOCK_CALLS} AND id < (number + 1) * {BLOCK_CALLS}")
        if self._database.dialect == "sqlite":
            return self._best_calls(all_of([blocks, in_block]), "call_blocks CROSS JOIN calls")
        # Given the plain join, PostgreSQL expects each block to hold a ninth of the table, and may read it all.
        calls = self._best_calls(in_block)
        query = f"SELECT best.* FROM call_blocks, LATERAL ({calls.text}) AS best WHERE {blocks.text} {self._top}"
        return Sql(query, calls.values + blocks.values)

    def _best_calls(self, among: Sql, source: str = "calls") -> Sql:
        conditions = [among]
        # These come before the filter, since they are cheap and rule out nearly every call.
        if self.is_full:
            conditions.append(Sql(f"({self._value}, id) {self._before} (?, ?)", self.best[-1]))
        if self._order.after:
            conditions.append(Sql(f"({self._value}, id) {self._after} (?, ?)", self._order.after))
        where = all_of([*conditions, self._wanted.on_calls(self._database.dialect)])
        return Sql(f"SELECT {self._value}, id FROM {source} WHERE {where.text} {self._top}", where.values)

    @property
    def _top(self) -> str:
        return f"ORDER BY 1 {self._direction}, 2 {self._direction} LIMIT {PAGE_CALLS + 1}"

    def _keep(self, query: Sql) -> None:
        found = [SortPosition(*row) for row in self._database.execute(query.text, query.values).fetchall()]
        self.best = sorted(self.best + found, reverse=self._order.is_descending)[: PAGE_CALLS + 1]
