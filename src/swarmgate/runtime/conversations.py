"""Finds the turn that a call continues: by its prefix, by a signature, or by the caller's name for the conversation."""

import msgspec
from xxhash import xxh3_64_intdigest

from swarmgate.core.clock import Clock
from swarmgate.core.conversations import Prompt, PromptAddition, Turn
from swarmgate.core.cost import NO_USAGE
from swarmgate.core.expiring import ExpiringMap
from swarmgate.core.record import Caller
from swarmgate.store.base import Store

TURNS_MAX = 50_000
TURN_TTL_SECONDS = 6 * 3600.0  # In a store, unless its prompt is cached for longer.
TURN_TTL_SECONDS_MAX = 12 * 3600.0  # The longest life of any provider's cache.
LATEST_TURN = 0  # In place of a hash: the latest turn of a conversation that its caller has named.
_HISTORY = 0x9E3779B97F4A7C15  # It is mixed into the hash of a history, to keep that apart from a whole prompt's.
_HISTORY_MESSAGES_MIN = 2  # One alone may be a system prompt, which many conversations share.

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Turn).decode


def scope_of(caller: Caller, provider: str, account: str) -> int:
    """Hashes are looked up only within this scope, so that no caller can join another key's conversation."""
    return xxh3_64_intdigest(f"{caller.key}\n{provider}\n{account}\n{caller.conversation}".encode())


def history_hashes(prompt: Prompt) -> list[int]:
    """What `find_by_history` finds a turn under: its prompt without the last message."""
    return [_HISTORY ^ prompt.prefix_hash(prompt.length - 1)] if prompt.length > _HISTORY_MESSAGES_MIN else []


class Conversations:
    """Recent turns, each under the hash of its prompt and the hashes of the signatures in its answer."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._now = clock.now
        self._turns: ExpiringMap[int, Turn] = ExpiringMap(TURNS_MAX, TURN_TTL_SECONDS_MAX)

    async def find(self, scope: int, prompt: Prompt, *, named: bool) -> tuple[Turn | None, PromptAddition]:
        """The last turn, and what the prompt has gained since."""
        last = None
        for length in prompt.earlier_lengths():
            last = await self._get(scope ^ prompt.prefix_hash(length))
            if last:
                break
        addition = prompt.addition(last.length if last else 0)
        # Two agents may open with the very same call and get different steps. A signature tells them apart.
        if addition.signature_hash is not None and (signer := await self._get(scope ^ addition.signature_hash)):
            continues_its_prompt = last is not None or prompt.history_on_server
            return (signer if continues_its_prompt else _without_sizes(signer)), addition
        if last is None and named and (latest := await self._get(scope ^ LATEST_TURN, may_be_outdated=True)):
            last = _without_sizes(latest)
        return last, addition

    async def find_by_history(self, scope: int, prompt: Prompt) -> Turn | None:
        """For an agent that drops or rewrites its last message in each call, as with a note of its current state.

        Other conversations may match too, so this is good only for finding a cache.
        """
        length = next(iter(prompt.earlier_lengths()), 0)
        if not _HISTORY_MESSAGES_MIN <= length < prompt.length - 1:
            return None
        dropped, rewritten = (_HISTORY ^ prompt.prefix_hash(each) for each in (length, length - 1))
        return await self._get(scope ^ dropped) or await self._get(scope ^ rewritten)

    def remember(self, scope: int, hashes: list[int], turn: Turn) -> None:
        now = self._now()
        seconds = min(max(TURN_TTL_SECONDS, turn.cache_seconds), TURN_TTL_SECONDS_MAX)
        for each in hashes:
            self._turns.put(scope ^ each, turn, now)
            if self._store.shared:
                self._store.put_for_others(f"turn:{scope ^ each:x}", _encode(turn), seconds)

    async def _get(self, key: int, *, may_be_outdated: bool = False) -> Turn | None:
        turn = self._turns.get(key, self._now())
        if self._store.shared and (turn is None or may_be_outdated):
            (stored,) = await self._store.get([f"turn:{key:x}"])
            if stored:
                return _decode(stored)
        return turn


def _without_sizes(turn: Turn) -> Turn:
    """For the same conversation with another prefix. Its step still holds, but its sizes say nothing."""
    return msgspec.structs.replace(turn, length=0, text_bytes=0, media_bytes=0, usage=NO_USAGE)
