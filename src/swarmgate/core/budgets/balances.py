"""What has been spent and reserved of each pot."""

from msgspec import Struct

from swarmgate.core.budgets.pots import Claim, NoRoom, Pot
from swarmgate.core.refusal import Reason, Refusal

POTS_MAX = 200_000
# Once all pots are open, calls are refused. Pots that are only counted or listed must not bring that about.
UNRESERVED_POTS_MAX = POTS_MAX // 2
_SWEEP_SECONDS = 60.0


class PotBalance(Struct):
    """What has been spent of one pot, and what running attempts have reserved of it."""

    pot: Pot
    spent: float = 0.0
    reserved: float = 0.0


class Balances:
    """The balance of every open pot, and the reservations that make it up."""

    def __init__(self) -> None:
        self._balances: dict[str, PotBalance] = {}
        self._reservations: dict[str, list[tuple[PotBalance, float]]] = {}
        self._swept_at = 0.0

    def spent(self, pot: Pot) -> float:
        balance = self._balances.get(pot.key)
        return balance.spent if balance else 0.0

    def of(self, pot: Pot) -> PotBalance:
        return self._balances.get(pot.key) or self._balances.setdefault(pot.key, PotBalance(pot))

    def restore(self, pot: Pot, spent: float) -> None:
        balance = self.of(pot)
        balance.spent = max(balance.spent, spent)

    def check_room(self, claim: Claim) -> None:
        """Raises NoRoom if what has been spent leaves no room for the claim."""
        spent = self.spent(claim.pot)
        if not claim.pot.has_room(spent, claim.least):
            raise NoRoom(claim, spent, 0.0)

    def open(self, pot: Pot, pots_max: int, now: float) -> bool:
        """Give a balance to a pot in which nothing is reserved. Returns False if too many are open."""
        self._sweep_if_due(now)
        if pot.key not in self._balances and len(self._balances) >= pots_max:
            return False
        self.of(pot).pot = pot  # Its cap may have been changed.
        return True

    def reserve(self, reservation: str, claims: list[Claim], now: float) -> None:
        """Reserve all of the claims or none. Raises NoRoom, or Refusal if there are too many pots."""
        self._sweep_if_due(now)
        self.hold(reservation, [(claim.pot, self.amount_to_reserve(claim)) for claim in claims])

    def _sweep_if_due(self, now: float) -> None:
        if now - self._swept_at > _SWEEP_SECONDS:
            self.current(now)

    def amount_to_reserve(self, claim: Claim) -> float:
        # Forgetting a pot to make room would hand out its money again.
        if claim.pot.key not in self._balances and len(self._balances) >= POTS_MAX:
            raise Refusal(Reason.BUDGET, f"{POTS_MAX:,} budget pots are open. Use fewer agent or task names.")
        balance = self.of(claim.pot)
        spent = balance.spent + claim.withheld
        if not claim.pot.has_room(spent + balance.reserved, claim.least):
            raise NoRoom(claim, spent, balance.reserved)
        return min(claim.most, claim.pot.cap - spent - balance.reserved)

    def hold(self, reservation: str, amounts: list[tuple[Pot, float]]) -> None:
        """Note a reservation that is known to fit."""
        held = self._reservations[reservation] = []
        for pot, amount in amounts:
            balance = self.of(pot)
            balance.pot = pot  # Its cap may have been changed.
            balance.reserved += amount
            held.append((balance, amount))

    def settle(self, reservation: str, spent: list[tuple[Pot, float]]) -> list[Pot]:
        """Give up a reservation, and add what was spent. Returns the pots that it had reserved from."""
        held = self._reservations.pop(reservation, [])
        for balance, amount in held:
            balance.reserved -= amount
        for pot, amount in spent:
            self.of(pot).spent += amount
        return [balance.pot for balance, _ in held]

    def current(self, now: float) -> list[PotBalance]:
        """The balances whose period has not ended. The others are forgotten."""
        self._balances = {key: balance for key, balance in self._balances.items() if balance.pot.ends_at > now}
        self._swept_at = now
        return list(self._balances.values())
