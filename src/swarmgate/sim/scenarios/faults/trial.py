"""The seeded fault test: random features, configs, traffic and failures against the real core and runtime.

First the run must be safe: the invariants hold whenever a ticket moves. Then the faults stop, and it must be live:
every call ends exactly once, nothing stays reserved or in memory, the nodes agree, and a new call runs.
"""

import asyncio
import gc
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from swarmgate.assembly import Node
from swarmgate.core.clock import Clock
from swarmgate.core.quality.outcomes import group_of
from swarmgate.core.record import CallRecord
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.scenarios.faults import invariants
from swarmgate.sim.scenarios.faults.disturbances import Disturbances
from swarmgate.sim.scenarios.faults.flaky_ledger import FlakyLedger, check_ledger
from swarmgate.sim.scenarios.faults.invariants import Broken, require
from swarmgate.sim.scenarios.faults.member import Member
from swarmgate.sim.scenarios.faults.order import OrderWatcher
from swarmgate.sim.scenarios.faults.store_link import StoreLink
from swarmgate.sim.scenarios.faults.store_server import FailingServer
from swarmgate.sim.scenarios.faults.traffic import Traffic
from swarmgate.sim.scenarios.faults.world import World
from swarmgate.store.base import Store
from swarmgate.store.memory import MemoryStore

CALLS = 70
_BEGINS_AT = virtual_time.EPOCH - 3  # The epoch is a full hour, so an hour's budgets end amid the calls.
_CHECK_SECONDS_MAX = 0.25
_RECOVERY_SECONDS = 130  # Leases expire, a bucket that is a whole minute in debt fills, and breakers are due a probe.
_CALLS_END_WITHIN_SECONDS = 1_200  # Far longer than all the waits of a call, its descendants and its later turns.


def complaint_about(seed: int) -> str | None:
    """What went wrong under this seed, if anything did, with the features that it has."""
    world = World(seed)
    trial = _Trial(world)
    try:
        with trial.errors.from_the_log():
            virtual_time.run(trial.run(), between_events=trial.check)
    except virtual_time.Stalled:
        return f"calls are waiting, and nothing will ever wake them ({world.features.in_words()})"
    except Broken as broken:
        return f"{broken} ({world.features.in_words()})"
    return None


class _Errors(logging.Handler):
    """Collects the errors that escape, and those that the runtime catches and only logs."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.found: list[object] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.found.append(record.exc_info[1] if record.exc_info else record.getMessage())

    @contextmanager
    def from_the_log(self) -> Iterator[None]:
        """Warnings of the simulated faults are kept out of the user's log meanwhile."""
        log = logging.getLogger("swarmgate")
        handlers, propagates = log.handlers, log.propagate
        log.handlers = [self]
        log.propagate = False
        try:
            yield
        finally:
            log.handlers = handlers
            log.propagate = propagates

    def note_end_of(self, task: "asyncio.Task[None]") -> None:
        if not task.cancelled() and (error := task.exception()):
            self.found.append(error)

    def check(self) -> None:
        for error in self.found:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            raise error if isinstance(error, Broken) else Broken(f"an error escaped: {error!r}")


class _Trial:
    """One seed's run: it starts the nodes and the calls, disturbs them, and checks the end."""

    def __init__(self, world: World) -> None:
        self.errors = _Errors()
        self._world = world
        self._rng = world.rng
        self._traffic = Traffic(world)
        self._disturbances = Disturbances(world)
        self._order = OrderWatcher()
        self._times_recorded: Counter[str] = Counter()  # By the id of each record.
        self._ledger_path: Path | None = None
        self._counts_checked: object = None
        self._checked_at = 0.0
        self._is_stopping = False

    def check(self) -> None:
        world = self._world
        self.errors.check()
        if self._is_stopping or len(self._times_recorded) == len(world.records):  # Or no call is open.
            return
        if not self._is_worth_checking():
            return
        is_undisturbed = not (world.was_reloaded or world.store_has_failed)
        for member in world.members:
            node = member.node
            invariants.check_node(node, world.tickets_ever, limits_have_held=is_undisturbed and node.config.enforces)
            # Tickets that were with the store when the node began to observe are let go with its answer.
            if member.has_observed_since(virtual_time.now() - world.exchange_seconds_max):
                require(not node.scheduler.waiting_room.tickets, "observing made a call wait")
        self._order.check(world.nodes, world.exchange_seconds_max)

    def _is_worth_checking(self) -> bool:
        """Most events are polls and reviews that move no ticket. Those are checked only now and then."""
        gates = [gate for node in self._world.nodes for gate in node.scheduler.gates.values()]
        counts = [(gate.core.lanes.waiting, gate.core.totals.held, gate.core.totals.charged) for gate in gates]
        now = virtual_time.now()
        if counts == self._counts_checked and now < self._checked_at + _CHECK_SECONDS_MAX:
            return False
        self._counts_checked = counts
        self._checked_at = now
        return True

    async def run(self) -> None:
        world = self._world
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(lambda _, context: self.errors.found.append(context.get("exception")))
        async with AsyncExitStack() as stack:
            await self._start_nodes(stack)
            if world.features.has_ledger:
                self._start_ledgers(stack)
            stack.callback(self._note_stopping)
            if world.features.has_outcomes:
                self._disturbances.teach_a_loss()
            self._disturbances.register_agents()
            calls = await self._start_calls()
            world.fault_rate = 0.0
            await asyncio.wait(calls, timeout=_CALLS_END_WITHIN_SECONDS)
            require(all(call.done() for call in calls), "calls are waiting, and nothing will ever wake them")
            calls.clear()  # A cancelled one would keep its prompt in memory.
            await asyncio.sleep(_RECOVERY_SECONDS)
            await self._check_end()
        self.errors.check()

    async def _start_nodes(self, stack: AsyncExitStack) -> None:
        world = self._world
        loop_time = asyncio.get_running_loop().time
        clock = Clock(loop_time, lambda: _BEGINS_AT + loop_time())
        config = world.new_config()
        count = world.features.nodes
        stores: list[Store] = [MemoryStore(clock)]
        if count > 1:
            world.server = FailingServer(clock, count)
            stores = [StoreLink(world.server, f"node-{number}", clock, self._rng) for number in range(count)]
        for store in stores:
            seed = self._rng.getrandbits(32)
            node = Node(config, clock=clock, store=store, seed=seed, keeps_ledger=False, traces=False)
            node.scheduler.observers.append(self._note_ended)
            node.scheduler.spending.observers.append(world.bills.note_settled)
            world.members.append(Member(await stack.enter_async_context(node)))

    def _start_ledgers(self, stack: AsyncExitStack) -> None:
        """The nodes share one, as they do in PostgreSQL."""
        self._ledger_path = Path(stack.enter_context(TemporaryDirectory())) / "ledger.sqlite3"
        for node in self._world.nodes:
            writer = asyncio.create_task(FlakyLedger(self._world, node, self._ledger_path).keep_writing())
            stack.push_async_callback(asyncio.wait, [writer])
            stack.callback(writer.cancel)

    async def _start_calls(self) -> "list[asyncio.Task[None]]":
        self._world.fault_rate = self._rng.choice([0.05, 0.2, 0.6])
        calls = []
        for _ in range(CALLS):
            await asyncio.sleep(self._rng.choice([0, 0, 0.01, 0.3]))
            call = asyncio.create_task(self._traffic.any_call())
            call.add_done_callback(self.errors.note_end_of)
            self._disturbances.after_start_of(call)
            calls.append(call)
        return calls

    def _note_stopping(self) -> None:
        """After a complaint or Ctrl-C, nodes stop under their open calls. That must not be taken for a fault."""
        self._is_stopping = True

    def _note_ended(self, record: CallRecord) -> None:
        """The scheduler logs an observer's error, and so a broken promise is found there."""
        if watcher := self._traffic.watchers.get(record.id):
            self._times_recorded[record.id] += 1
            watcher.check_end()

    async def _check_end(self) -> None:
        world = self._world
        ended_once = all(self._times_recorded[record.id] == 1 for record in world.records)
        require(ended_once, "a call did not end exactly once")
        world.bills.check_caps(store_has_failed=world.store_has_failed)
        for node in world.nodes:
            invariants.check_drained(node)
            await world.bills.check_balances(node)
        if world.server:
            require(abs(world.server.pots.held(virtual_time.now())) < 1e-6, "a budget is still reserved in the store")
        if self._ledger_path:
            check_ledger(world, self._ledger_path)
        self._check_outcomes()
        if world.prompts:
            gc.collect()
            require(not world.prompts, "a prompt is still in memory")
        for member in world.members:
            record = await self._traffic.plain_call(member)
            require(record.outcome == "ok", f"after the faults stopped, a new call ended as {record.outcome}")

    def _check_outcomes(self) -> None:
        """A score that is given while the store is away reaches the other nodes only with a later snapshot."""
        world = self._world
        if world.store_has_failed:
            return
        for group in {group_of(record) for record in world.records}:
            known = {frozenset(node.models.losses.outcomes_of(group)) for node in world.nodes}
            require(len(known) == 1, "the nodes disagree about outcomes")
