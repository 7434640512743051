"""The limits of each gate in a replay: those that the config states, and then those that the ledger has learned."""

from collections import defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from swarmgate.core.gate.policy import GatePolicy
from swarmgate.core.limits.limit import CONCURRENCY, PER_MINUTE, STAGGER, Limit, Room, per_minute, slots
from swarmgate.core.record import Kind
from swarmgate.store.ledger.learned_limits import LearnedLimit

CONFIG = "config"
_STATED_BY_THE_SERVICE = ("headers", "server")


class UsedLimit(NamedTuple):
    """One limit that a gate had in a replay."""

    name: str
    figure: float
    source: str  # CONFIG, or the `Source` that it was learned from.
    learned_at_gate: str | None = None  # It may be another key's or replica's gate of the same model.


class GateLimits:
    """Amends the policy of each gate as it is made, and remembers what it was given."""

    def __init__(self, learned: list[LearnedLimit]) -> None:
        """`learned` has the oldest first."""
        self.used: dict[tuple[Kind, str], list[UsedLimit]] = {}
        self._learned: dict[tuple[Kind, str], list[LearnedLimit]] = defaultdict(list)
        self._latest_gates: dict[tuple[Kind, str], str] = {}  # By model.
        for limit in learned:
            self._learned[limit.kind, limit.gate].append(limit)
            self._latest_gates[limit.kind, model_of(limit.gate)] = limit.gate

    def amend_policy(self, kind: Kind, gate: str, policy: GatePolicy) -> GatePolicy:
        learned = self._learned.get((kind, gate))
        if learned is None and not policy.limits:
            # The config may add a key or a replica, or hold the key that callers used to bring.
            learned = self._learned.get((kind, self._latest_gates.get((kind, model_of(gate)), "")))
        added = _limits_to_add(learned or [], policy)
        self.used[kind, gate] = [
            *(UsedLimit(limit.name, _as_configured(limit), CONFIG) for limit in policy.limits),
            *(UsedLimit(each.name, each.figure or 0, each.source, each.gate) for each in added),
        ]
        return replace(policy, limits=(*policy.limits, *map(_limit_of, added))) if added else policy


def model_of(gate: str) -> str:
    """A gate's name without the marks of its site and of a caller's own key."""
    return gate.partition("#")[0].partition("@")[0]


def _limits_to_add(learned: list[LearnedLimit], policy: GatePolicy) -> list[LearnedLimit]:
    """As at a live gate, a configured limit wins over a learned one of the same name.

    A limit that was only inferred is used where nothing is stated. The 429s that a quota of tokens causes look like
    a limit on calls, and that would go on binding after a step or a higher quota had made room.
    """
    taken = {limit.name for limit in policy.limits}
    if policy.slots_are_shared:
        taken.add(CONCURRENCY)
    usable = [each for each in learned if each.name not in taken]
    stated = [each for each in usable if each.source in _STATED_BY_THE_SERVICE]
    chosen = stated if stated or policy.limits else usable
    return list({each.name: each for each in chosen}.values())


def _limit_of(learned: LearnedLimit) -> Limit:
    figure = learned.figure or 0
    if learned.name in PER_MINUTE:
        return per_minute(learned.name, figure, learned.burst_seconds or 60, learned=True, room=Room(learned.room))
    return slots(int(figure), learned=learned.source == "latency")


def _as_configured(limit: Limit) -> float:
    return 1000 / limit.refill_per_second if limit.name == STAGGER else limit.figure
