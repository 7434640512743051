"""The open leases of a node, and the way to those of other nodes."""

import asyncio
import secrets
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from swarmgate.core.leases import LeaseRequest, Settlement
from swarmgate.core.priority import Priority
from swarmgate.core.record import Caller, CallRecord
from swarmgate.core.refusal import BadCall, Reason, Refusal
from swarmgate.runtime.calls.lease import OpenLease
from swarmgate.runtime.calls.models import Models

LEASES_MAX = 50_000
_TOPIC = "lease"
_CANCELLED_TOPIC = "lease-cancelled"  # Nodes of release 0.1 do not listen to it.


class Leases:
    """Opens leases, and finds them again by their ids. Only the key that took a lease can renew or settle it."""

    def __init__(self, models: Models) -> None:
        scheduler = models.scheduler
        self._models = models
        self._store = scheduler.store
        self._wall = scheduler.clock.wall
        self._node_id = secrets.token_hex(4)
        self._open: dict[str, OpenLease] = {}
        self._store.subscribe(_TOPIC, self._on_forwarded)
        self._store.subscribe(_CANCELLED_TOPIC, self._on_forwarded)

    def open(self, caller: Caller, request: LeaseRequest, callers_key: str = "") -> OpenLease:
        """`callers_key` is the provider key that the holder will use, if it says. Raises BadCall or Refusal."""
        provider, _, model = (request.model or "").partition("/")
        if (request.model is None) == (request.tool is None) or (request.model is not None and not model):
            raise BadCall("A lease names either a `model`, as provider/model, or a `tool`.")
        if len(self._open) >= LEASES_MAX:
            raise Refusal(Reason.QUEUE_FULL, f"{LEASES_MAX:,} leases are open. Settle some, and retry.", 1)
        _take_priority(caller, request)
        if request.id in self._open:
            raise BadCall("A lease with that id is open.", 409)
        lease_id = request.id or f"{self._node_id}-{secrets.token_hex(16)}"
        record = CallRecord("model" if model else "tool", caller, request.model or request.tool or "", self._wall())
        account = self._models.catalog.account_of(provider, callers_key)
        lease = OpenLease(self._models, lease_id, record, request, account)
        self._open[lease_id] = lease
        lease.running.add_done_callback(lambda _: self._open.pop(lease_id))
        return lease

    async def renew(self, key: str, lease_id: str) -> None:
        """Raises BadCall."""
        if self._may_be_elsewhere(lease_id):
            self._forward(key, lease_id, None)
        else:
            self._find(key, lease_id).renew()

    async def settle(self, key: str, lease_id: str, settlement: Settlement) -> CallRecord | None:
        """Returns the finished record, unless the lease is another node's. Raises BadCall."""
        if self._may_be_elsewhere(lease_id):
            self._forward(key, lease_id, settlement)
            return None
        lease = self._find(key, lease_id)
        lease.settle(settlement)
        await asyncio.wait([lease.running])
        return lease.record

    async def close(self) -> None:
        running = [lease.running for lease in self._open.values()]
        for each in running:
            each.cancel()
        await asyncio.gather(*running, return_exceptions=True)

    def _may_be_elsewhere(self, lease_id: str) -> bool:
        """Behind a load balancer, word of a lease may reach any node. Only the one that granted it can check it."""
        return self._store.shared and lease_id not in self._open and not lease_id.startswith(self._node_id)

    def _forward(self, key: str, lease_id: str, settlement: Settlement | None) -> None:
        """Without a settlement it is a renewal."""
        name = lease_id[:100]
        if settlement and settlement.outcome == "cancelled":
            # A node of release 0.1 cannot read this outcome. It takes the second message, and others the first.
            self._store.publish(_CANCELLED_TOPIC, name, msgspec.json.encode((key, settlement)))
            settlement = replace(settlement, outcome="rejected")
        self._store.publish(_TOPIC, name, msgspec.json.encode((key, settlement)))

    def _on_forwarded(self, lease_id: str, value: bytes, seconds_left: float) -> None:
        key, settlement = msgspec.json.decode(value, type=tuple[str, Settlement | None])
        with suppress(BadCall):  # Every node gets the message, and at most one has the lease.
            lease = self._find(key, lease_id)
            if settlement is None:
                lease.renew()
            else:
                lease.settle(settlement)

    def _find(self, key: str, lease_id: str) -> OpenLease:
        lease = self._open.get(lease_id)
        if lease is None or lease.owner != key or lease.is_settled:
            raise BadCall("There is no such lease: it has expired, or was settled or cancelled.", 404)
        return lease


def _take_priority(caller: Caller, request: LeaseRequest) -> None:
    """A header comes before the lease's own word, as it does for any call."""
    if request.priority is None or caller.priority_source == "header":
        return
    try:
        caller.priority = Priority.parse(request.priority)
    except ValueError as cause:
        raise BadCall(str(cause)) from None
    caller.priority_source = "lease"
