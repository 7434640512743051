"""Budgets that several nodes draw on."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_128_hexdigest

from swarmgate.core.budgets import Accounts, Claim, Pot
from swarmgate.core.refusal import Refusal
from swarmgate.store.pipeline import FAILED, PREFIX, Pipeline, script

FOLLOWED_MAX = 200  # pots that are read again every second although this node holds nothing of them

_decode = msgspec.msgpack.Decoder(tuple[list[float], list[tuple[int, list[float]]]]).decode


@dataclass(slots=True)
class _Own:
    pot: Pot
    spent: float = 0.0  # by this node, since it started
    acknowledged: float = 0.0


@dataclass(slots=True)
class _Reservation:
    call: str
    claims: list[Claim]
    done: "asyncio.Future[None]"


class SharedBudgets:
    def __init__(self, pipeline: Pipeline, node: str, wall: Callable[[], float], nodes: Callable[[], int]) -> None:
        self.accounts = Accounts()
        self._pipeline, self._node, self._wall, self._nodes = pipeline, node, wall, nodes
        self._own: dict[str, _Own] = {}
        self._to_tell: dict[str, Pot] = {}
        self._reservations: list[_Reservation] = []

    async def reserve(self, call: str, claims: list[Claim]) -> None:
        reservation = _Reservation(call, claims, asyncio.get_running_loop().create_future())
        self._reservations.append(reservation)
        self._to_tell |= {claim.pot.key: claim.pot for claim in claims}
        self._pipeline.wake()
        await reservation.done

    def settle(self, call: str, spent: list[tuple[Pot, float]]) -> None:
        self._to_tell |= {pot.key: pot for pot in self.accounts.settle(call, spent)}
        for pot, amount in spent:
            self._own.setdefault(pot.key, _Own(pot)).spent += amount
        self._pipeline.wake()

    def beat(self) -> None:
        """A reservation lasts for as long as its node keeps saying that it holds it."""
        accounts, now = self.accounts.current(self._wall()), self._wall()
        self._own = {key: own for key, own in self._own.items() if own.pot.ends_at > now}
        held = [account for account in accounts if account.reserved > 1e-12]
        self._to_tell |= {account.pot.key: account.pot for account in accounts[-FOLLOWED_MAX:] + held}

    def add_to_batch(self) -> None:
        reservations, self._reservations = self._reservations, []
        if not self._pipeline.healthy:
            for reservation in reservations:
                self._reserve_within_share(reservation)
        elif self._to_tell:
            pots, self._to_tell = list(self._to_tell.values()), {}
            numbers = {pot.key: number for number, pot in enumerate(pots, 1)}
            words = [self._word_on(pot) for pot in pots]
            claims = [[(numbers[c.pot.key], c.pot.cap, c.least, c.most) for c in each.claims] for each in reservations]
            # One hash tag for all, since a call reserves from several pots at once.
            keys = [f"{PREFIX}{{budgets}}:{xxh3_128_hexdigest(pot.key.encode())}" for pot in pots]
            command = script("budgets", keys, msgspec.msgpack.encode((self._node, words, claims)))
            self._pipeline.send(command, lambda reply: self._heard(pots, words, reservations, reply))

    def _word_on(self, pot: Pot) -> tuple[float, ...]:
        own, account = self._own.setdefault(pot.key, _Own(pot)), self.accounts.of(pot)
        return self._known(pot), own.acknowledged, own.spent, max(0.0, account.reserved), pot.ends_at

    def _known(self, pot: Pot) -> float:
        """What the store last said had been spent."""
        own = self._own.get(pot.key)
        return self.accounts.spent(pot) - (own.spent - own.acknowledged if own else 0.0)

    def _heard(
        self, pots: list[Pot], words: list[tuple[float, ...]], reservations: list[_Reservation], reply: Any
    ) -> None:
        if reply is FAILED:
            self._to_tell |= {pot.key: pot for pot in pots}
            self._reservations += reservations
            return
        totals, outcomes = _decode(reply)
        for pot, word, total in zip(pots, words, totals, strict=True):
            own = self._own.setdefault(pot.key, _Own(pot))
            own.acknowledged = word[2]
            self.accounts.of(pot).spent = total + own.spent - own.acknowledged
        for reservation, (failed, amounts) in zip(reservations, outcomes, strict=True):
            if reservation.done.cancelled():
                self._to_tell |= {claim.pot.key: claim.pot for claim in reservation.claims}
            elif failed:
                claim = reservation.claims[failed - 1]
                reservation.done.set_exception(claim.pot.refusal(amounts[0], claim.least))
            else:
                claimed = [claim.pot for claim in reservation.claims]
                self.accounts.hold(reservation.call, list(zip(claimed, amounts, strict=True)))
                reservation.done.set_result(None)

    def _reserve_within_share(self, reservation: _Reservation) -> None:
        """Each node may take an equal part of what it last knew to be left."""
        if reservation.done.cancelled():
            return
        claims = []
        for claim in reservation.claims:
            known = self._known(claim.pot)
            others_parts = max(0.0, claim.pot.cap - known) * (1 - 1 / self._nodes())
            claims.append(replace(claim, withheld=others_parts))
        try:
            self.accounts.reserve(reservation.call, claims, self._wall())
        except Refusal as refusal:
            reservation.done.set_exception(refusal)
        else:
            reservation.done.set_result(None)
