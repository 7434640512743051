"""What a store does. It holds all that several nodes may have to share: levels, budgets, notes and messages."""

from collections.abc import Callable
from typing import Protocol

from swarmgate.core.budgets import Balances, Claim, Pot
from swarmgate.core.gate.sync import SyncReply, SyncRequest
from swarmgate.store.indexes import IndexEntry

Listener = Callable[[str, bytes, float], None]  # It gets a message's name, its value, and the seconds that it holds.
OnSyncReply = Callable[[SyncReply], None]


class Store(Protocol):
    """In memory for a single process, or in Valkey or Redis for several."""

    balances: Balances  # As this node last knew them.

    @property
    def shared(self) -> bool:
        """Whether other nodes may be using it."""

    @property
    def healthy(self) -> bool: ...

    @property
    def nodes(self) -> int: ...

    @property
    def node_lost_at(self) -> float:
        """When a node was last seen to drop out of `nodes`, by `Clock.now`."""

    @property
    def is_recounting(self) -> bool:
        """Whether the store has come back so lately that `nodes` may lack some that have yet to find it."""

    async def start(self) -> None: ...

    async def stop(self) -> None: ...

    def exchange(self, gate: str, request: SyncRequest, on_reply: OnSyncReply) -> None:
        """Calls `on_reply` exactly once, at once or later. It never fails."""

    def forget(self, gate: str) -> None:
        """This node has no more use for the gate."""

    async def reserve(self, reservation: str, claims: list[Claim]) -> None:
        """Hold all of the claims or none. Raises NoRoom or Refusal."""

    def settle(self, reservation: str, spent: list[tuple[Pot, float]]) -> None:
        """Give up a reservation, if it was made, and add what was spent."""

    def restore_spend(self, pot: Pot, spent: float) -> None:
        """Raise a pot's spend to what the ledger has."""

    async def read_balances(self, pots: list[Pot]) -> None:
        """Bring `balances` up to date with what other nodes have spent of these pots, if the store answers."""

    async def is_first(self, key: str, ttl_seconds: float) -> bool:
        """Whether no node has asked about this key within the time. It is True if the store does not answer."""

    async def get(self, keys: list[str]) -> list[bytes | None]:
        """Notes that any node has put. One that cannot be read in time is missing."""

    def put(self, key: str, value: bytes, ttl_seconds: float) -> None:
        """Store a note. This node can get it back even while the store is away."""

    def put_for_others(self, key: str, value: bytes, ttl_seconds: float) -> None:
        """Store a note on something that this node remembers by itself, and need not hold twice."""

    def put_in_index(self, index: str, entry: IndexEntry) -> None:
        """An index lasts for a day from its last write."""

    async def read_index(self, index: str) -> list[bytes]:
        """The values that any node has put, in no order. While the store is away, only those of this node."""

    def publish(self, topic: str, name: str, value: bytes, keep_seconds: float = 0) -> None:
        """Tell the other nodes. The last message of each name is kept this long, for nodes that join later."""

    def subscribe(self, topic: str, listener: Listener) -> None: ...


async def wait_for_earlier_replies(store: Store) -> None:
    """Returns once the store has answered all that this node has sent so far, or has failed to.

    The store answers in order, so any read will do. No note has this name.
    """
    await store.get(["nothing"])
