"""Which features meet in one seed. Each is drawn by itself, so that every combination turns up."""

import random
from dataclasses import dataclass
from typing import Literal

# `leases` has no address, `own server` takes its callers' keys, and the others list URLs or the gateway's keys.
Hosting = Literal["leases", "own server", "replicas", "keys", "clouds"]
Observing = Literal["never", "always", "at times"]

_HOSTINGS: tuple[Hosting, ...] = ("leases", "own server", "own server", "replicas", "keys", "clouds", "clouds")
_OBSERVING: tuple[Observing, ...] = ("never", "never", "never", "never", "always", "at times", "at times")


@dataclass(frozen=True)
class Features:
    """These stay the same for the whole seed. All else in the config may change with a reload."""

    nodes: int
    hosting: Hosting
    observing: Observing
    floor: float  # With zero, priority order has no exception.
    has_pool: bool
    has_teams: bool
    has_outcomes: bool
    has_ledger: bool
    # The checks on limits and budgets are exact only without these two.
    is_reloaded: bool
    store_fails: bool

    @classmethod
    def drawn(cls, rng: random.Random) -> "Features":
        nodes = rng.choice([1, 1, 1, 2, 2, 3])
        hosting = rng.choice(_HOSTINGS)
        observing = rng.choice(_OBSERVING)
        return cls(
            nodes=nodes,
            hosting=hosting,
            observing=observing,
            floor=rng.choice([0.0, 0.05]),
            has_pool=hosting == "clouds" or rng.random() < 0.4,
            has_teams=rng.random() < 0.5,
            has_outcomes=rng.random() < 0.5,
            has_ledger=rng.random() < 0.3,
            is_reloaded=observing == "at times" or rng.random() < 0.3,
            store_fails=nodes > 1 and rng.random() < 0.6,
        )

    def in_words(self) -> str:
        optional = {
            "a pool": self.has_pool,
            "teams": self.has_teams,
            "outcomes": self.has_outcomes,
            "a ledger": self.has_ledger,
            "reloads": self.is_reloaded,
            "a failing store": self.store_fails,
        }
        always = [f"nodes: {self.nodes}", f"hosting: {self.hosting}", f"observing: {self.observing}"]
        return ", ".join(always + [name for name, is_on in optional.items() if is_on])
