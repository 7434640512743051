"""Which agent has an A2A task or context, and for which key. It is kept in the store, so every node knows."""

import hashlib
from typing import Literal

import msgspec
from msgspec.structs import replace

from swarmgate.dialects import a2a
from swarmgate.dialects.jsonrpc import RpcError
from swarmgate.mesh.listings import Listing
from swarmgate.mesh.registry import Agent, Registry
from swarmgate.store.base import Store

TTL_SECONDS = 86_400.0
Kind = Literal["task", "context"]
_decode = msgspec.json.Decoder(tuple[str, Listing]).decode


class Ownership:
    def __init__(self, store: Store, registry: Registry) -> None:
        self._store, self._registry = store, registry

    async def agent_with(self, key: str, kind: Kind, name: str) -> Agent | None:
        """Raises RpcError if it is another key's."""
        if (note := await self._read(kind, name)) is None:
            return None
        if note[0] != key:
            raise RpcError(a2a.TASK_NOT_FOUND, f"There is no such {kind}.")
        return self._registry.agent_of(note[1])

    async def note(self, key: str, agent: Agent, progress: a2a.Progress) -> None:
        # The agent's address goes in too: its tasks can still be read after it has left the registry.
        profile = replace(agent.listing.profile, description="", skills=[])
        value = msgspec.json.encode((key, Listing(agent.name, agent.listing.owner, agent.listing.url, profile)))
        names: dict[Kind, str] = {"task": progress.task_id, "context": progress.context_id}
        for kind, name in names.items():
            # Agents choose their own ids. One that repeats another's must not take that task from its key.
            if name and ((known := await self._read(kind, name)) is None or known[0] == key):
                self._store.put(_note_name(kind, name), value, TTL_SECONDS)

    async def _read(self, kind: Kind, name: str) -> tuple[str, Listing] | None:
        (note,) = await self._store.get([_note_name(kind, name)])
        return None if note is None else _decode(note)


def _note_name(kind: Kind, name: str) -> str:
    return f"a2a-{kind}:{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:32]}"
