"""A real ledger in SQLite whose writes fail, and what it must hold once they have stopped failing."""

import asyncio
import math
from collections import Counter
from functools import partial
from pathlib import Path

from swarmgate.assembly import Node
from swarmgate.core.budgets import BudgetBook
from swarmgate.runtime.budgets.recount import count_calls
from swarmgate.sim.scenarios.faults.invariants import require
from swarmgate.sim.scenarios.faults.settings import SMALL
from swarmgate.sim.scenarios.faults.world import World
from swarmgate.store.ledger import outcomes, recounts
from swarmgate.store.ledger.batches import Batch
from swarmgate.store.ledger.connection import Connection, LedgerError
from swarmgate.store.ledger.database import rows
from swarmgate.store.ledger.writer import FLUSH_SECONDS, Ledger


class FlakyLedger(Ledger):
    """Virtual time has no threads, so it is written from the event loop. A commit fails, or its answer is lost."""

    def __init__(self, world: World, node: Node, path: Path) -> None:
        super().__init__(path, node.config.ledger)
        self._world = world
        self._pruned_at = math.inf  # Pruning goes by the real date.
        node.scheduler.observers.append(self.add)
        node.scheduler.spending.observers.append(self.add_spend)
        node.scoring.observers.append(partial(outcomes.keep, self))

    async def keep_writing(self) -> None:
        try:
            while True:
                await asyncio.sleep(FLUSH_SECONDS)
                self._flush()
        finally:
            self._close()

    def _write(self, database: Connection, batch: Batch) -> None:
        if self._world.has_fault():
            raise LedgerError("The transaction failed.")
        super()._write(database, batch)
        if self._world.has_fault():
            raise LedgerError("The answer to the commit was lost.")


def check_ledger(world: World, path: Path) -> None:
    written = Counter(call_id for (call_id,) in rows([path], "SELECT call_id FROM calls"))
    require(written == Counter(record.id for record in world.records), "the ledger lacks a call, or has one twice")

    node = world.members[0].node
    now = node.clock.wall()
    charged = recounts.charged(path, now)
    for pot, settled in world.bills.in_open_pots(now):
        _, spent = charged.get(pot.key, (pot, 0.0))
        require(math.isclose(spent, settled), f"the ledger has {spent:g} spent of {pot.label}, and not {settled:g}")
    # A node that starts adds to each pot whatever the ledger's calls have used beyond what it was charged.
    lasting = BudgetBook([budget for budget in node.scheduler.spending.book.budgets if budget.per == "month"])
    for pot, amount in recounts.missing(count_calls(path, lasting, now), charged):
        # A call's row has only its last model, so that model's pot also gets what was billed for attempts at others.
        amount_max = _tokens_of_retried_calls(world) if ", model " in pot.label else 0
        require(amount <= amount_max, f"a restart would charge {amount:g} more to {pot.label}")

    for group, outcome in outcomes.outcomes_in([path]):
        known = [each for member in world.members for each in member.node.models.losses.outcomes_of(group)]
        require(outcome.id in {each.id for each in known}, "the ledger has an outcome that no node has")


def _tokens_of_retried_calls(world: World) -> int:
    retried = [record for record in world.records if record.attempts > 1 and record.served_by == SMALL]
    return sum(record.usage.input + record.usage.output for record in retried)
