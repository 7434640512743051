"""Which agent has an A2A task or context, and which gateway key it belongs to."""

import hashlib
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from swarmgate.dialects import a2a
from swarmgate.dialects.jsonrpc import RpcError
from swarmgate.mesh.listings import Listing
from swarmgate.mesh.registry import Agent, Registry
from swarmgate.store.base import Store

TTL_SECONDS = 86_400.0
IdKind = Literal["task", "context"]


class _Entry(NamedTuple):
    """It is stored as a JSON array of these two."""

    key: str  # The name of the gateway key that sent the task.
    listing: Listing


_entry_decoder = msgspec.json.Decoder(_Entry)


class Ownership:
    """Keeps an entry in the store for each task and context, so that a follow-up may arrive at any node."""

    def __init__(self, store: Store, registry: Registry) -> None:
        self._store = store
        self._registry = registry

    async def agent_with(self, key: str, kind: IdKind, a2a_id: str) -> Agent | None:
        """The agent that has this task or context, if it is known. Raises RpcError if it belongs to another key."""
        entry = await self._read(kind, a2a_id)
        if entry is None:
            return None
        if entry.key != key:
            raise RpcError(a2a.TASK_NOT_FOUND, f"There is no such {kind}.")
        return self._registry.agent_of(entry.listing)

    async def note(self, key: str, agent: Agent, progress: a2a.Progress) -> None:
        """Record that `agent` has the task and the context that `progress` names, and that they belong to `key`."""
        # The entry includes the agent's address, so that its tasks can be read after it has left the registry.
        listing = agent.listing
        profile = replace(listing.profile, description="", skills=[])
        value = msgspec.json.encode(_Entry(key, Listing(agent.name, listing.owner, listing.url, profile)))
        ids: dict[IdKind, str] = {"task": progress.task_id, "context": progress.context_id}
        for kind, a2a_id in ids.items():
            if not a2a_id:
                continue
            # Agents choose their own ids. An agent that repeats an id must not take that task away from its key.
            known = await self._read(kind, a2a_id)
            if known is None or known.key == key:
                self._store.put(_store_key(kind, a2a_id), value, TTL_SECONDS)

    async def _read(self, kind: IdKind, a2a_id: str) -> _Entry | None:
        (value,) = await self._store.get([_store_key(kind, a2a_id)])
        return None if value is None else _entry_decoder.decode(value)


def _store_key(kind: IdKind, a2a_id: str) -> str:
    return f"a2a-{kind}:{hashlib.sha256(a2a_id.encode(errors='replace')).hexdigest()[:32]}"
