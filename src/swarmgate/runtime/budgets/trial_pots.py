"""The pots of budgets that are not enforced. They count what is spent, and say when they would have refused."""

import logging

from swarmgate.core.budgets import (
    LONGEST_PERIOD_SECONDS,
    UNRESERVED_POTS_MAX,
    Balances,
    NoPrice,
    NoRoom,
    Pot,
    claim_on,
)
from swarmgate.core.clock import Clock
from swarmgate.core.estimate import Estimate
from swarmgate.core.expiring import ExpiringMap

log = logging.getLogger(__name__)


class TrialPots:
    """Nothing is reserved in these, so a call never waits for the store on their account."""

    def __init__(self, balances: Balances, clock: Clock) -> None:
        self._balances = balances
        self._wall = clock.wall
        self._logged: ExpiringMap[tuple[str, float], bool] = ExpiringMap(UNRESERVED_POTS_MAX, LONGEST_PERIOD_SECONDS)

    def try_claim(self, pot: Pot, estimate: Estimate, served_by: str) -> None:
        """Log the first refusal that the pot would have made. A pot lasts for one period."""
        now = self._wall()
        if self._logged.get((pot.key, pot.cap), now):
            return
        try:
            self._balances.check_room(claim_on(pot, estimate, served_by))
        except (NoPrice, NoRoom) as failure:
            self._logged.put((pot.key, pot.cap), True, now)
            log.warning("A budget that is not enforced would have refused a call. %s", failure.in_words(pot.label))

    def add_to(self, spent: dict[str, tuple[Pot, float]], pot: Pot, amount: float) -> None:
        """`spent` goes by pots' keys. It has the enforced pots already, and one of those may have the same balance."""
        if pot.key not in spent and self._balances.open(pot, UNRESERVED_POTS_MAX, self._wall()):
            spent[pot.key] = pot, amount
