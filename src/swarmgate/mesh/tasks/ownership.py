"""Whose each of an agent's own ids is, and what a caller's context is called at each agent.

An agent that restarts may number its tasks and contexts from 1 again. So each id that an agent gives out is
*claimed* for the task or the key that got it. The latest claim holds, and earlier owners no longer reach that id.

Release 0.1 passed agents' ids on unchanged, and noted their owners under `a2a-task:` and `a2a-context:`. Those notes
are still read, and count as claims that are older than all others.
"""

import hashlib
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from swarmgate.mesh.listings import Listing
from swarmgate.mesh.tasks.task_ids import digest, private_context_id
from swarmgate.mesh.tasks.task_records import TTL_SECONDS, TaskRecord
from swarmgate.store.base import Store

IdKind = Literal["task", "context"]
_AGENTS_OF_A_CONTEXT_MAX = 8


class ReleasedEntry(NamedTuple):
    """What release 0.1 stored of a task or a context, as a JSON array of these two."""

    key: str
    listing: Listing


class Conversation(Struct):
    """One key's context. Its fields are a stored format."""

    listing: Listing  # Of the agent that had its latest task.
    agents_ids: dict[str, str]  # By an agent's URL: what that agent calls it.


class _Claim(NamedTuple):
    key: str
    mesh_id: str


_released_decoder = msgspec.json.Decoder(ReleasedEntry)
_conversation_decoder = msgspec.json.Decoder(Conversation)
_claim_decoder = msgspec.json.Decoder(_Claim)


class Ownership:
    """Keeps the claims and the conversations in the store."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def released(self, kind: IdKind, a2a_id: str) -> ReleasedEntry | None:
        (value,) = await self._store.get([_released_key(kind, a2a_id)])
        return None if value is None else _released_decoder.decode(value)

    async def conversation(self, key: str, context_id: str) -> Conversation | None:
        (value,) = await self._store.get([_conversation_key(key, context_id)])
        if value is not None:
            return _conversation_decoder.decode(value)
        entry = await self.released("context", context_id)
        return Conversation(entry.listing, {entry.listing.url: context_id}) if entry and entry.key == key else None

    async def context_id_at(self, listing: Listing, record: TaskRecord, conversation: Conversation | None) -> str:
        """What to call a new task's context when the task is sent to this agent."""
        agents_id = conversation.agents_ids.get(listing.url) if conversation else None
        if agents_id:
            (claim,) = await self._claims("context", listing, [agents_id])
            if claim in (None, _Claim(record.key, record.context_id)):
                return agents_id
        return private_context_id(record.key, record.context_id)

    async def still_owns(self, record: TaskRecord) -> bool:
        """Whether the agent has given this task's id to no later task, as far as is known."""
        if record.listing is None or not record.agents_id:
            return False
        claim, bar = await self._store.get([_claim_key("task", record.listing, record.agents_id), _bar_key(record)])
        return not bar and (claim is None or _claim_decoder.decode(claim).mesh_id == record.id)

    def bar(self, record: TaskRecord) -> None:
        """The task no longer reaches its id, which a task that has made no claim yet may have."""
        self._store.put(_bar_key(record), b"1", TTL_SECONDS)

    def lift_bar(self, record: TaskRecord) -> None:
        self._store.put(_bar_key(record), b"", TTL_SECONDS)

    async def mesh_task_ids(self, key: str, listing: Listing, agents_ids: list[str]) -> dict[str, str]:
        """The mesh's id for each of these that is of one of this key's tasks."""
        claims = zip(agents_ids, await self._claims("task", listing, agents_ids), strict=True)
        return {agents_id: claim.mesh_id for agents_id, claim in claims if claim and claim.key == key}

    def claim_task(self, listing: Listing, record: TaskRecord) -> None:
        self._put(_claim_key("task", listing, record.agents_id), _Claim(record.key, record.id))

    def claim_context(self, listing: Listing, record: TaskRecord, earlier: Conversation | None) -> None:
        """The task's context goes on at this agent."""
        agents_ids = dict(list(earlier.agents_ids.items())[1 - _AGENTS_OF_A_CONTEXT_MAX :]) if earlier else {}
        if record.agents_context_id:
            agents_ids[listing.url] = record.agents_context_id
            self._put(_claim_key("context", listing, record.agents_context_id), _Claim(record.key, record.context_id))
        self._put(_conversation_key(record.key, record.context_id), Conversation(listing, agents_ids))

    async def _claims(self, kind: IdKind, listing: Listing, agents_ids: list[str]) -> list[_Claim | None]:
        values = await self._store.get([_claim_key(kind, listing, each) for each in agents_ids]) if agents_ids else []
        return [None if value is None else _claim_decoder.decode(value) for value in values]

    def _put(self, store_key: str, value: _Claim | Conversation) -> None:
        self._store.put(store_key, msgspec.json.encode(value), TTL_SECONDS)


def address_of(listing: Listing) -> Listing:
    """Only what it takes to reach the agent."""
    return Listing(listing.name, listing.owner, listing.url, replace(listing.profile, description="", skills=[]))


def _claim_key(kind: IdKind, listing: Listing, agents_id: str) -> str:
    """It goes by the endpoint, since one agent may be registered under several names."""
    return f"mesh-{kind}-claim:{digest(listing.profile.endpoint, listing.profile.tenant, agents_id)}"


def _bar_key(record: TaskRecord) -> str:
    return f"mesh-task-bar:{digest(record.id)}"


def _conversation_key(key: str, context_id: str) -> str:
    return f"mesh-context:{digest(key, context_id)}"


def _released_key(kind: IdKind, a2a_id: str) -> str:
    return f"a2a-{kind}:{hashlib.sha256(a2a_id.encode(errors='replace')).hexdigest()[:32]}"
