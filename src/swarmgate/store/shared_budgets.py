"""Budgets that several nodes draw on. `lua/budgets.lua` is the store's side.

With each batch a node reports on the pots that it has touched, and asks for its new reservations. It reports
totals and not changes, so a report that is repeated, or that meets an emptied store, does no harm.

A store that comes back from an outage may have lost spend. Each node then raises a pot to the total that it last knew,
and the highest of those would hide whatever another node had added before it. So for a few seconds after an outage, a
node reports its new spend as reserved. That binds the others just as well, and is added once they have all been back.

A shared ledger has spend that a node which is cut off from the store has yet to report. If another node read that
there and reported it first, it would count twice. So a figure from the ledger holds on this node at once, but is
withheld from the store until the other nodes have had time to report.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_128_hexdigest

from swarmgate.core.budgets import Balances, Claim, NoRoom, Pot
from swarmgate.core.refusal import Refusal
from swarmgate.store.pipeline import FAILED, PREFIX, RETURN_SECONDS, UNUSED_KEY, Command, Pipeline, script

FOLLOWED_MAX = 200  # The newest pots are read again every second, although this node holds nothing of them.
RESTORING_SECONDS = 3.0  # Nodes find a store that is back within about a second of each other.
WITHHELD_SECONDS = RETURN_SECONDS + RESTORING_SECONDS
_POTS_READ_AT_ONCE = 500  # The store does nothing else meanwhile.

_decode = msgspec.msgpack.Decoder(tuple[list[float], list[tuple[int, list[float]]]]).decode
_decode_totals = msgspec.msgpack.Decoder(list[float]).decode

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _OwnSpend:
    """What this node has spent of one pot since it started, and how much of that the store has confirmed."""

    pot: Pot
    total: float = 0.0
    acknowledged: float = 0.0

    @property
    def unacknowledged(self) -> float:
        return self.total - self.acknowledged


class _PotReport(NamedTuple):
    """In the order in which the script reads it."""

    known_spend: float  # By all nodes, as the store last said.
    own_acknowledged: float
    own_spend: float
    own_reserved: float
    ends_at: float
    opening_spend: float  # What the pot begins with, if the store lacks it.


@dataclass(slots=True)
class _PendingReservation:
    """A reservation on which the store has yet to decide."""

    name: str
    claims: list[Claim]
    decided: "asyncio.Future[None]"


class SharedBudgets:
    """This node's view of the balances, and the reports and reservations that wait for the next batch."""

    def __init__(self, pipeline: Pipeline, node: str, wall: Callable[[], float], nodes: Callable[[], int]) -> None:
        self.balances = Balances()
        self._pipeline = pipeline
        self._node = node
        self._wall = wall
        self._nodes = nodes
        self._own_spend: dict[str, _OwnSpend] = {}
        self._pots_to_report: dict[str, Pot] = {}
        self._pending: list[_PendingReservation] = []
        self._outages_seen = 0
        self._restoring_until = 0.0
        self._restored_at: dict[str, float] = {}  # By the keys of the pots whose spend is withheld.

    async def reserve(self, reservation: str, claims: list[Claim]) -> None:
        pending = _PendingReservation(reservation, claims, asyncio.get_running_loop().create_future())
        self._pending.append(pending)
        self._report_later([claim.pot for claim in claims])
        self._pipeline.wake()
        await pending.decided

    def settle(self, reservation: str, spent: list[tuple[Pot, float]]) -> None:
        self._report_later(self.balances.settle(reservation, spent))
        for pot, amount in spent:
            self._own_spend_of(pot).total += amount
            self._pots_to_report[pot.key] = pot  # Nothing is reserved in a budget that is not enforced.
        self._pipeline.wake()

    def restore(self, pot: Pot, spent: float) -> None:
        if spent > self.balances.spent(pot):
            self._restored_at[pot.key] = time.monotonic()
        self.balances.restore(pot, spent)

    async def read(self, pots: list[Pot]) -> None:
        """This writes nothing, so it costs far less than a report. A pot with no spend is given no balance."""
        self._send_reads(pots)
        await self._pipeline.ask(("GET", UNUSED_KEY))  # The store answers in order.

    def renew(self) -> None:
        """A reservation lasts in the store for as long as its node keeps reporting it."""
        self._stop_withholding()
        now = self._wall()
        balances = self.balances.current(now)
        self._own_spend = {key: own for key, own in self._own_spend.items() if own.pot.ends_at > now}
        self._report_later([balance.pot for balance in balances if balance.reserved > 1e-12])
        self._report_later([own.pot for own in self._own_spend.values() if own.unacknowledged > 0])
        self._send_reads([balance.pot for balance in balances[-FOLLOWED_MAX:]])

    def report_before_stopping(self) -> None:
        """What is only reported as reserved would be forgotten soon after this node has gone."""
        self._outages_seen = self._pipeline.outages
        self._restoring_until = 0.0
        self._report_later([own.pot for own in self._own_spend.values() if own.unacknowledged > 0])

    def add_to_batch(self) -> None:
        pending = self._pending
        self._pending = []
        if not self._pipeline.healthy:
            self._decide_within_share(pending)
            return
        if self._outages_seen != self._pipeline.outages:
            self._outages_seen = self._pipeline.outages
            self._restoring_until = self._wall() + RESTORING_SECONDS
        if self._pots_to_report:
            is_restoring = self._wall() < self._restoring_until
            pots = list(self._pots_to_report.values())
            self._pots_to_report = {}
            try:
                reports = [self._report_on(pot, is_restoring=is_restoring) for pot in pots]
                command = self._command(pots, reports, pending)
            except Exception:
                log.exception("Budgets could not be sent to the store. This node decides within its share.")
                self._decide_within_share(pending)
                return
            self._pipeline.send(command, partial(self._on_reply, pots, reports, pending, was_restoring=is_restoring))

    def _stop_withholding(self) -> None:
        """The next read of such a pot finds whether the store's figure is still too low, and has it reported."""
        due = time.monotonic() - WITHHELD_SECONDS
        if self._restored_at and self._pipeline.healthy and self._pipeline.connected_at < due:
            self._restored_at = {key: moment for key, moment in self._restored_at.items() if moment > due}

    def _send_reads(self, pots: list[Pot]) -> None:
        for start in range(0, len(pots), _POTS_READ_AT_ONCE):
            some = pots[start : start + _POTS_READ_AT_ONCE]
            self._pipeline.send(script("budgets", _store_keys(some)), partial(self._on_totals, some))

    def _report_later(self, pots: list[Pot]) -> None:
        self._pots_to_report |= {pot.key: pot for pot in pots}

    def _own_spend_of(self, pot: Pot) -> _OwnSpend:
        return self._own_spend.setdefault(pot.key, _OwnSpend(pot))

    def _known_spend(self, pot: Pot) -> float:
        """What the store last said had been spent."""
        own = self._own_spend.get(pot.key)
        return self.balances.spent(pot) - (own.unacknowledged if own else 0.0)

    def _report_on(self, pot: Pot, *, is_restoring: bool) -> _PotReport:
        own = self._own_spend_of(pot)
        reserved = max(0.0, self.balances.of(pot).reserved)
        own_spend = own.total
        if is_restoring:
            own_spend = own.acknowledged
            reserved += own.unacknowledged
        known = self._known_spend(pot)
        opening = 0.0
        if pot.key in self._restored_at:
            # Nodes that start together on an empty store need the ledger's figure there at once.
            opening = 0.0 if self._pipeline.has_been_away else known
            known = 0.0
        return _PotReport(known, own.acknowledged, own_spend, reserved, pot.ends_at, opening)

    def _command(self, pots: list[Pot], reports: list[_PotReport], pending: list[_PendingReservation]) -> Command:
        pot_numbers = {pot.key: number for number, pot in enumerate(pots, 1)}  # Lua counts from 1.
        claims = [
            [(pot_numbers[claim.pot.key], claim.pot.cap, claim.least, claim.most) for claim in reservation.claims]
            for reservation in pending
        ]
        return script("budgets", _store_keys(pots), msgspec.msgpack.encode((self._node, reports, claims)))

    def _on_totals(self, pots: list[Pot], reply: Any) -> None:
        if reply is FAILED:
            return
        for pot, total in zip(pots, _decode_totals(reply), strict=True):
            known = self._known_spend(pot)
            if total < known * (1 - 1e-9):  # The store has been emptied.
                self._pots_to_report[pot.key] = pot
            # The total may hold spend whose acknowledgement was lost. The reply to the next report is exact.
            elif total > known and not self._has_unacknowledged(pot):
                self.balances.restore(pot, total)

    def _has_unacknowledged(self, pot: Pot) -> bool:
        own = self._own_spend.get(pot.key)
        return own is not None and own.unacknowledged > 0

    def _on_reply(
        self,
        pots: list[Pot],
        reports: list[_PotReport],
        pending: list[_PendingReservation],
        reply: Any,
        *,
        was_restoring: bool,
    ) -> None:
        if reply is FAILED:  # The next batch finds the store away, and decides these within this node's share.
            self._report_later(pots)
            self._pending += pending
            return
        try:
            totals, decisions = _decode(reply)
            for pot, report, total in zip(pots, reports, totals, strict=True):
                own = self._own_spend_of(pot)
                own.acknowledged = report.own_spend
                # While spend is kept back, the total may hold a part of it whose acknowledgement was lost.
                not_in_total = 0.0 if was_restoring else own.unacknowledged
                self.balances.restore(pot, total + not_in_total)  # The ledger may have raised it meanwhile.
            for reservation, (failed_claim_number, amounts) in zip(pending, decisions, strict=True):
                self._apply_decision(reservation, failed_claim_number, amounts)
        except Exception:
            log.exception("The store's reply about budgets could not be read. This node decides within its share.")
            self._decide_within_share(pending)

    def _apply_decision(self, reservation: _PendingReservation, failed_claim_number: int, amounts: list[float]) -> None:
        """`amounts` has what was reserved of each pot; or if a claim failed, how much of that one's pot is in use."""
        pots = [claim.pot for claim in reservation.claims]
        if reservation.decided.cancelled():
            self._report_later(pots)  # The store holds it until we report without it.
        elif failed_claim_number:
            claim = reservation.claims[failed_claim_number - 1]
            spent = self._known_spend(claim.pot)
            reservation.decided.set_exception(NoRoom(claim, spent, max(0.0, amounts[0] - spent)))
        else:
            self.balances.hold(reservation.name, list(zip(pots, amounts, strict=True)))
            reservation.decided.set_result(None)

    def _decide_within_share(self, pending: list[_PendingReservation]) -> None:
        """Each node may take an equal part of what it last knew to be left."""
        for reservation in pending:
            if reservation.decided.done():
                continue
            claims = [replace(claim, withheld=self._other_nodes_parts(claim.pot)) for claim in reservation.claims]
            try:
                self.balances.reserve(reservation.name, claims, self._wall())
            except (NoRoom, Refusal) as error:
                reservation.decided.set_exception(error)
            else:
                reservation.decided.set_result(None)

    def _other_nodes_parts(self, pot: Pot) -> float:
        return max(0.0, pot.cap - self._known_spend(pot)) * (1 - 1 / self._nodes())


def _store_keys(pots: list[Pot]) -> list[str]:
    """All pots have one hash tag, since a call reserves from several at once."""
    return [f"{PREFIX}{{budgets}}:{xxh3_128_hexdigest(pot.key.encode())}" for pot in pots]
