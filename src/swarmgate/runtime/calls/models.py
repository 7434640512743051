"""What all the model calls of a node share."""

import random
from collections.abc import Awaitable, Callable, Hashable

from swarmgate.core.expiring import ExpiringMap
from swarmgate.core.priority import Priority
from swarmgate.core.quality.learning import LearnedLosses
from swarmgate.core.steps.step import Step
from swarmgate.runtime.calls.kept_places import KeptPlaces
from swarmgate.runtime.calls.model_stances import StepChooser
from swarmgate.runtime.calls.whereabouts import Locator
from swarmgate.runtime.catalog import Catalog
from swarmgate.runtime.conversations import Conversations
from swarmgate.runtime.holders import Holders
from swarmgate.runtime.scheduler import Scheduler
from swarmgate.runtime.ungated_posts import UngatedPosts

LESSONS_MAX = 10_000
LESSON_TTL_SECONDS = 3600.0
FLEX_REST_SECONDS = 10.0


class Models:
    """The catalog, the conversations, and what earlier calls have taught."""

    def __init__(self, scheduler: Scheduler, rng: random.Random) -> None:
        self.scheduler = scheduler
        self.rng = rng
        self.catalog = Catalog(scheduler)
        self.conversations = Conversations(scheduler.store, scheduler.clock)
        self.holders = Holders(scheduler.store, scheduler.clock)
        self.locator = Locator(self.catalog, self.conversations, self.holders)
        # By agent and model: the least cap that a step may set, since a lower one has truncated an answer.
        self.cap_floors: ExpiringMap[str, int] = ExpiringMap(LESSONS_MAX, LESSON_TTL_SECONDS)
        # By kind of call: the steps after which it was called invalid, although it was answered as it came.
        self.refused_steps: ExpiringMap[Hashable, frozenset[Step]] = ExpiringMap(LESSONS_MAX, LESSON_TTL_SECONDS)
        # By model: its flex tier has lately refused a call while others were waiting.
        self.flex_rests: ExpiringMap[str, bool] = ExpiringMap(LESSONS_MAX, FLEX_REST_SECONDS)
        self.losses = LearnedLosses()
        self.step_chooser = StepChooser(self.losses)
        self.kept_places = KeptPlaces()
        self.ungated_posts = UngatedPosts(scheduler.clock.now)
        self.classify: Callable[[str], Awaitable[Priority | None]] | None = None
