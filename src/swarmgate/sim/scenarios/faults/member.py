"""One node of a seed, with its keys, and what its config promises a caller."""

import math
from dataclasses import dataclass

from swarmgate.assembly import Node
from swarmgate.config import Config, schema
from swarmgate.core.priority import BY_LABEL, Priority
from swarmgate.core.record import Caller
from swarmgate.runtime.keys.keyring import Keyring
from swarmgate.sim.kit import virtual_time
from swarmgate.sim.scenarios.faults.invariants import require
from swarmgate.sim.scenarios.faults.settings import BIG, MODEL_LISTS, SMALL, TWIN, secret_of


@dataclass(frozen=True)
class Allowance:
    """What a key may do, as read from the config with none of the keys' own code. A call keeps the one it came with."""

    models: frozenset[str] = frozenset({BIG, SMALL, TWIN})
    max_priority: Priority = Priority.CRITICAL


class Member:
    """Stands for the server in front of a node: it admits keys, and reloads."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.mode_began_at = -math.inf
        self._keyring = Keyring(node.config, node.clock)

    def has_observed_since(self, time: float) -> bool:
        return not self.node.scheduler.enforces and self.mode_began_at < time

    def has_enforced_since(self, time: float) -> bool:
        return self.node.scheduler.enforces and self.mode_began_at < time

    def reload(self, config: Config) -> None:
        if config.mode != self.node.config.mode:
            self.mode_began_at = virtual_time.now()
        self.node.configure(config)
        self._keyring.configure(config)

    def admit(self, caller: Caller) -> Allowance | None:
        """Gives the caller its key's rights. None if a reload has revoked that key."""
        if not caller.key:
            return Allowance()
        config = self.node.config
        key = next((each for each in config.keys if each.name == caller.key), None)
        rights = self._keyring.admit(secret_of(caller.key))
        require((rights is None) == (key is None), "the keyring differs from the config")
        if rights is None or key is None:
            return None
        rights.apply_to(caller)
        models = Allowance.models
        max_priority = Priority.CRITICAL
        sections: list[schema.Key | schema.Team] = [key, config.teams[key.team]] if key.team else [key]
        for section in sections:
            max_priority = max(max_priority, BY_LABEL[section.max_priority])
            if section.models is not None:
                models &= MODEL_LISTS[tuple(section.models)]
        return Allowance(models, max_priority)
