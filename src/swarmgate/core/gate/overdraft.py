"""What a gate that only observes has let through beyond its buckets.

Such a gate charges its calls as any other does, so that its levels are true when it begins to enforce. But nothing
bounds those charges, and a bucket in debt would then hold every call for up to a minute. So a bucket is only ever
charged down to empty, and the rest is kept here, where enforcing never sees it.
"""

from swarmgate.core.cost import Cost
from swarmgate.core.gate.sync import SyncRequest


class Overdraft:
    """For each bucket, the charges that did not fit. Refill and refunds go to those first."""

    def __init__(self) -> None:
        self._by_bucket: dict[str, float] = {}

    def keep_out_of_debt(self, request: SyncRequest, levels: list[float], held: Cost) -> None:
        """Change a request's settlement. `levels` do not include it yet, and `held` is the cost of all that runs."""
        earlier = self._by_bucket
        self._by_bucket = {}
        for index, limit in enumerate(request.limits):
            if limit.refill_per_second:
                refund = request.settled[index] - earlier.get(limit.name, 0.0)
                request.settled[index] = max(refund, -max(0.0, levels[index]))
                # Only running calls can still bring a refund of what was never charged, so the rest is forgiven.
                self._by_bucket[limit.name] = min(request.settled[index] - refund, getattr(held, limit.unit))
        request.ceilings = {name: max(0.0, level) for name, level in request.ceilings.items()}
