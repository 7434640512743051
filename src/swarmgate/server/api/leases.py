"""`/api/leases`: a place at a gate for a call that does not pass through the gateway."""

from aiohttp import web

from swarmgate.core.leases import LeaseRequest, Settlement
from swarmgate.core.refusal import Refusal
from swarmgate.runtime.calls.leases import Leases
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response, our_headers, refusal_response
from swarmgate.telemetry.tracing import Tracing


class LeaseRoutes:
    """Takes, renews and settles leases for the key that asks."""

    def __init__(self, leases: Leases, tracing: Tracing | None) -> None:
        self._leases = leases
        self._tracing = tracing

    async def take(self, inbound: Inbound) -> web.Response:
        """Wait at a gate for a call that you make yourself. Send your provider key as the call will, if it has one."""
        caller, headers = inbound.split_headers()
        lease = self._leases.open(caller, await inbound.json(LeaseRequest), inbound.provider_key())
        if self._tracing:
            self._tracing.begin(lease.record, headers)
        try:
            grant = await lease.wait_for_grant()
        except Refusal as refusal:
            return refusal_response(inbound, refusal, lease.record)
        return json_response(grant, 200, our_headers(lease.record))

    async def renew(self, inbound: Inbound, lease_id: str) -> web.Response:
        """Keep a lease for another time to live."""
        await self._leases.renew(inbound.key.name, lease_id)
        return json_response({})

    async def settle(self, inbound: Inbound, lease_id: str) -> web.Response:
        """End a lease, and say what its call used."""
        record = await self._leases.settle(inbound.key.name, lease_id, await inbound.json(Settlement))
        return json_response({}, 200, our_headers(record) if record else None)
