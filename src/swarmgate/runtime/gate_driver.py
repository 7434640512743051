"""Runs a gate's exchanges with its store, at once when there is something to say and otherwise on a timer."""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from swarmgate.core.cost import NOTHING
from swarmgate.core.gate.gate import Gate
from swarmgate.core.gate.sync import Strain, SyncReply, SyncRequest
from swarmgate.core.gate.ticket import Ticket
from swarmgate.store.base import Store

# Another node's slots come free without a word to this one, so a gate on a shared store keeps asking.
POLL_SECONDS_FOR_SLOTS = 0.02
POLL_SECONDS_WAITING = 0.1
POLL_SECONDS_RUNNING = 1.0
SETTLE_SECONDS = 0.02  # When nobody waits, a settlement is given this long to ride on the next call's exchange.
_TIMER_SECONDS_MIN = 0.001
# A slot that passes to another node is idle until that node asks, so a gate of short calls asks more often.
_POLL_SHARE_OF_CALL = 0.25
_POLL_SECONDS_MIN = 0.005


class GateOwner(Protocol):
    """What the driver needs from whoever owns the gate."""

    def own_strain(self, now: float) -> Strain: ...

    def before_change(self, now: float) -> None: ...

    def on_grant(self, ticket: Ticket) -> None: ...


class GateDriver:
    """Keeps at most one exchange under way for a gate, and makes sure that a waiting ticket always has one coming."""

    def __init__(self, gate: Gate, owner: GateOwner, store: Store, store_key: str, now: Callable[[], float]) -> None:
        self.is_stopped = False
        self._gate = gate
        self._owner = owner
        self._store = store
        self._store_key = store_key
        self._now = now
        self._request: SyncRequest | None = None  # Of the exchange that is under way.
        self._is_held = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf

    @property
    def will_sync_again(self) -> bool:
        return self._timer is not None or self._request is not None

    def sync_if_needed(self) -> None:
        """Exchange until the gate has nothing to say, or until a store that answers later has been asked."""
        if self._is_held:
            return
        gate = self._gate
        if not gate.policy.is_enforced:
            for ticket in gate.grant_all(self._now()):
                self._owner.on_grant(ticket)
        # A store in this process answers within the call, and that answer must not begin the next exchange itself.
        self._is_held = True
        try:
            while gate.needs_sync and self._request is None:
                now = self._now()
                self._request = gate.build_request(now, self._owner.own_strain(now) if self._store.shared else None)
                self._store.exchange(self._store_key, self._request, self._apply_reply)
        finally:
            self._is_held = False

    def sync(self) -> None:
        self._gate.needs_sync = True
        self.sync_if_needed()

    def sync_after_close(self, ticket: Ticket, now: float) -> None:
        """At once if anybody is affected: a ticket waits on some node, or the other nodes must hear of a refusal."""
        gate = self._gate
        if gate.lanes.waiting or ticket.was_turned_away or gate.peers.any_waiting():
            self.sync_if_needed()
        else:
            self.sync_soon(now)

    def sync_soon(self, now: float) -> None:
        if now + SETTLE_SECONDS < self._timer_at:
            self._wake_by(now + SETTLE_SECONDS, now)

    @contextmanager
    def held(self) -> Iterator[None]:
        """No exchange begins within the block, so no ticket is granted."""
        was_held = self._is_held
        self._is_held = True
        try:
            yield
        finally:
            self._is_held = was_held
        self.sync_if_needed()

    def stop(self) -> None:
        self.sync_if_needed()
        self.is_stopped = True
        self._store.forget(self._store_key)
        if self._timer:
            self._timer.cancel()
        self._timer = None
        self._timer_at = math.inf

    def _apply_reply(self, reply: SyncReply) -> None:
        request = self._request
        assert request is not None
        self._request = None
        now = self._now()
        self._owner.before_change(now)
        granted = self._gate.apply_reply(request, reply, now)
        for ticket in granted:
            self._owner.on_grant(ticket)
        wake_at = self._next_poll_at(bool(granted), now) if self._store.shared else self._gate.retry_at
        if wake_at is not None and not self.is_stopped:
            self._wake_by(wake_at, now)
        self.sync_if_needed()

    def _next_poll_at(self, has_granted: bool, now: float) -> float | None:
        gate = self._gate
        holds_advance = gate.advance.amount is not NOTHING
        if gate.is_idle and not holds_advance:
            return None
        seconds = POLL_SECONDS_RUNNING
        if gate.lanes.waiting:
            seconds = POLL_SECONDS_WAITING
            if gate.waits_for_other_nodes:
                seconds = min(POLL_SECONDS_FOR_SLOTS, max(_POLL_SECONDS_MIN, gate.call_seconds * _POLL_SHARE_OF_CALL))
        if gate.retry_at is not None:
            seconds = min(seconds, gate.retry_at - now)
        # The other nodes last heard that those tickets were waiting, and that the advance's slots are taken.
        if has_granted or holds_advance:
            seconds = min(seconds, SETTLE_SECONDS)
        return now + seconds

    def _wake_by(self, wake_at: float, now: float) -> None:
        if wake_at >= self._timer_at:
            return
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(max(_TIMER_SECONDS_MIN, wake_at - now), self._on_timer)
        self._timer_at = wake_at

    def _on_timer(self) -> None:
        self._timer = None
        self._timer_at = math.inf
        self.sync()
