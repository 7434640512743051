"""Which nodes there are, and whether they run with the same config."""

import asyncio

from swarmgate.config import Config
from swarmgate.core.clock import Clock
from swarmgate.store.base import Store


class RollCall:
    """Tells the other nodes about this one, and hears about them."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._clock = clock

    def configure(self, config: Config) -> None:
        self._config = config

    async def run(self) -> None:
        await asyncio.Future()
