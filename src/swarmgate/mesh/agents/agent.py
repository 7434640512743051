"""An agent on the mesh: its listing, which all nodes share, and what this node knows of it."""

import math
from dataclasses import dataclass, field
from typing import Literal

from swarmgate.core import tuning
from swarmgate.core.expiring import ExpiringMap
from swarmgate.core.health.failure_rates import Reliability
from swarmgate.core.health.task_times import TaskTimes, orphan_seconds
from swarmgate.core.health.track_record import TrackRecord
from swarmgate.mesh.listings import Context, Listing, Profile
from swarmgate.runtime.live_gate import LiveGate

State = Literal["up", "failing", "context-full", "draining", "unreachable", "gone"]

CONTEXT_SHARE_MAX = 0.85  # An agent whose context window is this full gets no new tasks.
WARM_TTL_SECONDS = 600.0
_KEYS_SENT_MAX = 64


@dataclass(slots=True, eq=False)
class Agent:
    """One name at one address. The same name at a new address is another agent, although it takes over the gate."""

    listing: Listing
    gate: LiveGate
    record: TrackRecord
    expires_at: float = math.inf
    suspended: bool = False  # A connection to it failed, and it has not answered or renewed since.
    capabilities: frozenset[str] = frozenset()  # The ids and tags of its skills, in lower case.
    times: TaskTimes = field(default_factory=TaskTimes)
    tasks_sent: int = 0
    # For each context key that it was sent: the value of `tasks_sent` at that time.
    keys_sent: ExpiringMap[str, int] = field(default_factory=lambda: ExpiringMap(_KEYS_SENT_MAX, WARM_TTL_SECONDS))

    @property
    def name(self) -> str:
        return self.listing.name

    @property
    def profile(self) -> Profile:
        return self.listing.profile

    @property
    def context(self) -> Context:
        return self.listing.context

    def state(self, now: float, caller: str | None = None) -> State:
        """An agent that has failed only this `caller`'s tasks is failing for them, and up for everybody else."""
        if now >= self.expires_at:
            return "gone"
        if self.suspended:
            return "unreachable"
        if self.listing.draining:
            return "draining"
        if self.context.share_used >= CONTEXT_SHARE_MAX:
            return "context-full"
        return "failing" if self.record.is_failing(now, caller) else "up"

    def explain(self, now: float) -> str:
        """What is wrong with it, if anything is."""
        sentences = ["No connection to it could be made."] if self.suspended else self.record.explain(now)
        oldest_seconds = now - self.record.open[0].at if self.record.open else 0.0
        if oldest_seconds > orphan_seconds(self.times.usual_seconds or 0.0):
            sentences.append(f"Its oldest task has run for {oldest_seconds:.0f} s.")
        return " ".join(sentences)

    def load(self) -> float:
        """Its running and waiting tasks for each slot, and a part for how full its context is."""
        return self.gate.load() + tuning.FULL_CONTEXT_LOAD * self.context.share_used

    def warm_keys(self, now: float) -> list[str]:
        """Those that it reports, and then those that it was sent, the latest first."""
        sent = [key for key, _ in self.keys_sent.items(now)]
        return list(dict.fromkeys([*self.context.warm, *reversed(sent)]))

    def is_like(self, other: "Agent") -> bool:
        """Whether the two say the same of what they can do, as the replicas of one program do."""
        return (self.profile.description, self.profile.skills) == (other.profile.description, other.profile.skills)

    def resume(self) -> None:
        """It answers again. If it was away it has probably been restarted, so what went before no longer counts."""
        if self.suspended:
            self.suspended = False
            self.start_afresh()

    def start_afresh(self) -> None:
        self.record.forget()
        self.record.reliability = Reliability()
        self.times = TaskTimes()
