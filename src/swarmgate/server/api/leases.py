"""`/api/leases`: a place at a gate for a call that does not pass through the gateway."""

from typing import TYPE_CHECKING

from aiohttp import web

from swarmgate.core.leases import LeaseRequest, Settlement
from swarmgate.core.refusal import Refusal
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response, our_headers, refusal_response

if TYPE_CHECKING:
    from swarmgate.server.gateway import Gateway


async def take(gateway: "Gateway", inbound: Inbound, _: str) -> web.Response:
    """Wait at a gate for a call that you make yourself."""
    (caller, headers), leases = inbound.split_headers(), inbound.node.leases
    lease = leases.open(caller, await inbound.json(LeaseRequest))
    if inbound.node.tracing:
        inbound.node.tracing.begin(lease.record, headers)
    try:
        return json_response(await leases.granted(lease), 200, our_headers(lease.record))
    except Refusal as refusal:
        return refusal_response(inbound.errors_like, refusal, lease.record)


async def renew(gateway: "Gateway", inbound: Inbound, lease_id: str) -> web.Response:
    """Keep a lease for another time to live."""
    await inbound.node.leases.renew(inbound.key.name, lease_id)
    return json_response({})


async def settle(gateway: "Gateway", inbound: Inbound, lease_id: str) -> web.Response:
    """End a lease, with what it used."""
    record = await inbound.node.leases.settle(inbound.key.name, lease_id, await inbound.json(Settlement))
    return json_response({}, 200, our_headers(record) if record else None)
