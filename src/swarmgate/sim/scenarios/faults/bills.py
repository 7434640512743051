"""The invariants of budgets. The bills are kept as a provider would keep them, with none of the budgets' own code."""

import math
from collections import defaultdict

from swarmgate.assembly import Node
from swarmgate.core.budgets import Pot
from swarmgate.core.cost import Usage
from swarmgate.core.record import Caller
from swarmgate.sim.scenarios.faults import settings
from swarmgate.sim.scenarios.faults.invariants import require


def is_billed(caller: Caller) -> bool:
    """Whether a budget of tokens or dollars covers the caller."""
    return caller.agent == settings.FEW_TOKENS_AGENT or caller.team.startswith(settings.THRIFTY)


class Bills:
    """What enforcing nodes have let through under each budget, and all that any node has charged to each pot."""

    def __init__(self) -> None:
        self._settled: dict[str, tuple[Pot, float]] = {}  # By the pot's key.
        self._billed: dict[tuple[str, float], dict[Node, float]] = defaultdict(dict)  # By budget and cap.

    def add_call(self, node: Node, caller: Caller) -> None:
        """One that a model has worked on, or that has reached a tool or an agent."""
        if caller.agent == settings.FEW_CALLS_AGENT:
            self._add(node, "in calls", settings.CALLS_BUDGET, 1)

    def add_usage(self, node: Node, caller: Caller, model: str, deployed_model: str, usage: Usage) -> None:
        tokens = usage.input + usage.output
        if caller.agent == settings.FEW_TOKENS_AGENT:
            self._add(node, "in tokens", settings.TOKENS_BUDGET, tokens)
        if not caller.team.startswith(settings.THRIFTY):
            return
        self._add(node, f"in tokens by {caller.team}", settings.EACH_TEAMS_TOKENS_BUDGET, tokens)
        if model == settings.SMALL:
            self._add(node, "in tokens at one model", settings.SMALL_MODELS_TOKENS_BUDGET, tokens)
        input_price, output_price = settings.PRICES.get(deployed_model, settings.PRICES["big"])
        dollars = (usage.input * input_price + usage.output * output_price) / 1e6
        self._add(node, "in dollars", settings.TEAMS_DOLLARS_BUDGET, dollars)

    def note_settled(self, spent: list[tuple[Pot, float]]) -> None:
        for pot, amount in spent:
            _, earlier = self._settled.get(pot.key, (pot, 0.0))
            self._settled[pot.key] = pot, earlier + amount

    def in_open_pots(self, now: float) -> list[tuple[Pot, float]]:
        return [(pot, amount) for pot, amount in self._settled.values() if pot.ends_at > now]

    def check_caps(self, *, store_has_failed: bool) -> None:
        """Nodes that cannot hear each other may overspend together, but no node may do so by itself."""
        for (budget, cap), by_node in self._billed.items():
            billed = max(by_node.values()) if store_has_failed else sum(by_node.values())
            require(billed <= cap * (1 + 1e-9), f"a budget was overspent {budget}: {billed:g} of {cap:g}")

    async def check_balances(self, node: Node) -> None:
        """Whatever the store has been through, it ends with all that was charged, and has nothing twice."""
        open_pots = self.in_open_pots(node.clock.wall())
        await node.store.read_balances([pot for pot, _ in open_pots])
        for pot, settled in open_pots:
            spent = node.store.balances.spent(pot)
            require(math.isclose(spent, settled), f"a node has {spent:g} spent of {pot.label}, and not {settled:g}")

    def _add(self, node: Node, budget: str, cap: float, amount: float) -> None:
        if node.scheduler.enforces:
            by_node = self._billed[budget, cap]
            by_node[node] = by_node.get(node, 0.0) + amount
