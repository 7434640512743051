"""All the budgets of a config, indexed so that finding those of a call or a pot does not grow with their number."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial

from swarmgate.core.budgets.budget import Budget, Spender, is_pattern
from swarmgate.core.budgets.pots import Pot

_REMEMBERED_MAX = 32_768  # Of each kind of look-up.
_KEY_BEGINNING_BARS_MIN = 3

_ByPlainName = dict[tuple[str, str], list[Budget]]


class BudgetBook:
    """Finds the budgets that cover a spender, and those that own a pot. It never changes."""

    def __init__(self, budgets: Sequence[Budget] = ()) -> None:
        self.budgets = tuple(budgets)
        self.goes_by_model = any(budget.model is not None for budget in budgets)
        self.enforces_all = all(budget.enforce for budget in budgets)
        self.warns = any(budget.warn_at is not None for budget in budgets)
        self._places = {budget: place for place, budget in enumerate(budgets)}
        self._with_agents_name = [budget for budget in budgets if _plain_name_of(budget)[0] == "agent"]
        by_plain_name: _ByPlainName = {}
        self._by_key_beginning: dict[str, list[Budget]] = {}
        for budget in budgets:
            by_plain_name.setdefault(_plain_name_of(budget), []).append(budget)
            self._by_key_beginning.setdefault(budget.key_beginning, []).append(budget)
        self._key_beginning_bars_max = max((each.count("|") for each in self._by_key_beginning), default=0)
        # A cache of a method would be a cycle. Each reload would then leave a full book for the collector to find.
        self.of_key = lru_cache(_REMEMBERED_MAX)(partial(_of_key, by_plain_name))
        self.of_spender = lru_cache(_REMEMBERED_MAX)(partial(_of_spender, by_plain_name, self.of_key, self._places))

    def sharers_of(self, pot: Pot) -> list[Budget]:
        """The budgets that count in a pot's balance. They differ at most in their caps, marks and being enforced."""
        alike = [budget for budget in self._beginning_like(pot.key) if budget.may_own(pot)]
        return alike if len(alike) < 2 else [budget for budget in alike if not budget.each] or alike

    def owners_of(self, pot: Pot) -> list[Budget]:
        """The budgets that a pot stands for. Its own cap may have been changed since it was made."""
        sharers = self.sharers_of(pot)
        return [budget for budget in sharers if budget.cap == pot.cap] or sharers

    def binding(self, team: str, key: str) -> list[Budget]:
        """All that cover any of a key's calls, in the config's order."""
        by_agent = [budget for budget in self._with_agents_name if budget.covers_key(team, key)]
        return sorted([*self.of_key(team, key), *by_agent], key=self._places.__getitem__)

    def _beginning_like(self, pot_key: str) -> Iterator[Budget]:
        """A pattern may itself hold a bar, so a key's beginning may end at any of several."""
        end = 0
        for bars in range(1, self._key_beginning_bars_max + 1):
            end = pot_key.find("|", end) + 1
            if not end:
                return
            if bars >= _KEY_BEGINNING_BARS_MIN:
                yield from self._by_key_beginning.get(pot_key[:end], ())


def _of_key(by_plain_name: _ByPlainName, team: str, key: str) -> tuple[Budget, ...]:
    """Those that cover some of a key's calls, apart from the ones that are found by an agent's name."""
    candidates = (budget for name in (("team", team), ("key", key), ("", "")) for budget in by_plain_name.get(name, ()))
    return tuple(budget for budget in candidates if budget.covers_key(team, key))


def _of_spender(
    by_plain_name: _ByPlainName,
    of_key: Callable[[str, str], tuple[Budget, ...]],
    places: dict[Budget, int],
    spender: Spender,
) -> tuple[Budget, ...]:
    """Those that cover it, in the config's order.

    Before it has a model, the budgets of models are left out, apart from those that its task has to remember.
    """
    team, agent, key, model = spender
    by_agent = [budget for budget in by_plain_name.get(("agent", agent), ()) if budget.covers_key(team, key)]
    covering = [
        budget
        for budget in (*of_key(team, key), *by_agent)
        if budget.covers_agent(agent) and (budget.covers_model(model) or (not model and budget.per == "task"))
    ]
    return tuple(sorted(covering, key=places.__getitem__))


def _plain_name_of(budget: Budget) -> tuple[str, str]:
    """A name that every spender whom it covers must have. It is empty if the budget has only patterns."""
    for kind, name in (("key", budget.key), ("team", budget.team), ("agent", budget.agent)):
        if name is not None and not is_pattern(name):
            return kind, name
    return "", ""
