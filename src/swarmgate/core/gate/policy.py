"""What the config says about one gate."""

from msgspec import Struct

from swarmgate.core import tuning
from swarmgate.core.cost import Cost
from swarmgate.core.limits.holdback import KeptRoom
from swarmgate.core.limits.limit import Limit


class PressureScale(Struct, frozen=True):
    """The values at which each signal of pressure reads 1.0."""

    max_wait_seconds: float = tuning.MODEL_SATURATED_WAIT_SECONDS  # It applies where no latency is given.
    max_latency_seconds: float | None = None
    max_queue_depth: float | None = None
    weights: tuple[float, float] | None = None  # Of the queue and the latency. Their sum then replaces the worst.


class GatePolicy(Struct, frozen=True):
    """A gate's configured limits, and its other settings."""

    limits: tuple[Limit, ...] = ()
    burst_seconds: float = 60.0
    floors: tuple[float, float, float] = (0.0, 0.05, 0.05)  # The least share of each priority, while it waits.
    scale: PressureScale = PressureScale()
    learns_from_latency: bool = False
    # It is one key's gate at a self-hosted server, and its calls go on to a gate that counts the slots of all keys.
    slots_are_shared: bool = False
    # It is that second gate. Only the keys' gates are told how calls end, so it knows nothing of the server's health.
    only_counts_slots: bool = False
    reserve: tuple[float, float, float] | None = None  # The share of each limit that each priority must leave.
    is_enforced: bool = True  # If not, the gate only observes.

    def room_left_by(self, priority: int, demand_above: Cost, *, has_seen_critical: bool) -> KeptRoom:
        reserve = self.reserve[priority] if self.reserve else None
        return KeptRoom(priority, demand_above, self.burst_seconds, reserve, has_seen_critical)
