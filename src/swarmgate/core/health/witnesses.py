"""The callers that a trouble has struck. Until many have been, it may be theirs alone."""

from swarmgate.core.health.attempts import Origin
from swarmgate.core.priority import Priority

WITNESSES_TO_CONFIRM = 8  # Once this many agents or paths have been refused, the fault is taken to be none of theirs.


class Witnesses:
    """The origins of the refused attempts behind an outage or an inferred limit."""

    def __init__(self) -> None:
        self.origins: set[Origin] = set()  # Each of them brought a new agent, path or priority.
        self._agents: set[str] = set()
        self._paths: set[str] = set()

    def add(self, origin: Origin) -> None:
        if self.include(origin):
            return
        self.origins.add(origin)
        for names, name in ((self._agents, origin.agent), (self._paths, origin.path)):
            if len(names) < WITNESSES_TO_CONFIRM:
                names.add(name)

    def include(self, origin: Origin) -> bool:
        """Whether calls like this one have been refused. Any other call may show that the service is well."""
        return (
            (origin.agent in self._agents or len(self._agents) >= WITNESSES_TO_CONFIRM)
            and (origin.path in self._paths or len(self._paths) >= WITNESSES_TO_CONFIRM)
            and any(each.priority is origin.priority for each in self.origins)
        )

    def are_no_more_important(self, priority: Priority) -> bool:
        return bool(self.origins) and all(priority <= each.priority for each in self.origins)
