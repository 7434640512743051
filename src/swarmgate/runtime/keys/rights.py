"""What the holder of a gateway key may do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from swarmgate.config import schema
from swarmgate.core.priority import BY_LABEL, PriorityName
from swarmgate.core.record import Caller
from swarmgate.store.ledger.keys import KeyRecord

_NO_TEAM = schema.Team()


@dataclass(frozen=True, slots=True)
class Rights:
    """A key's name and its settings, narrowed by those of its team. It holds no secret."""

    name: str
    scopes: Sequence[schema.Scope]
    team: str = ""
    max_priority: PriorityName = "critical"  # The lower of the key's and the team's.
    agents: Sequence[str] | None = None
    model_lists: tuple[Sequence[str], ...] = ()

    def apply_to(self, caller: Caller) -> None:
        caller.team = self.team
        caller.max_priority = BY_LABEL[self.max_priority]
        caller.model_lists = self.model_lists


def rights_of(key: schema.Key | KeyRecord, teams: Mapping[str, schema.Team]) -> Rights:
    team = teams.get(key.team or "", _NO_TEAM)
    return Rights(
        name=key.name,
        scopes=key.scopes,
        team=key.team or "",
        # A lower priority has a higher number.
        max_priority=max(key.max_priority, team.max_priority, key=BY_LABEL.__getitem__),
        agents=key.agents,
        model_lists=tuple(models for models in (key.models, team.models) if models is not None),
    )
