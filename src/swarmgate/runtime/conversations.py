"""Finds the turn that a call continues: by the caller's name for it, by a signature, or by its prefix."""

import msgspec
from xxhash import xxh3_64_intdigest

from swarmgate.core.clock import Clock
from swarmgate.core.conversations import Prompt, PromptAddition, Turn
from swarmgate.core.expiring import ExpiringMap
from swarmgate.core.record import NO_USAGE, Caller
from swarmgate.store.base import Store

TURNS_MAX = 50_000
TURN_TTL_SECONDS = 6 * 3600.0

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Turn).decode


def scope_of(caller: Caller, provider: str, account: str) -> int:
    """Marks count only within this, so that no caller can join another key's conversation."""
    return xxh3_64_intdigest(f"{caller.key}\n{provider}\n{account}\n{caller.conversation}".encode())


class Conversations:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._now = clock.now
        self._turns: ExpiringMap[int, Turn] = ExpiringMap(TURNS_MAX, TURN_TTL_SECONDS)

    async def find(self, scope: int, prompt: Prompt, *, named: bool) -> tuple[Turn | None, PromptAddition]:
        """The last turn, and what the prompt has gained since."""
        last = None
        for length in prompt.earlier_lengths():
            if last := await self._get(scope ^ prompt.prefix_hash(length)):
                break
        addition = prompt.addition(last.length if last else 0)
        # Two agents may open with the very same call and get different steps. A signature tells them apart.
        if addition.signature_hash is not None and (sealed := await self._get(scope ^ addition.signature_hash)):
            return (sealed if last or prompt.history_on_server else _detached(sealed)), addition
        if last is None and named and (latest := await self._get(scope, changes=True)):
            last = _detached(latest)
        return last, addition

    def remember(self, scope: int, marks: list[int], turn: Turn) -> None:
        now = self._now()
        for mark in marks:
            self._turns.put(scope ^ mark, turn, now)
            if self._store.shared:
                self._store.put_for_others(f"turn:{scope ^ mark:x}", _encode(turn), TURN_TTL_SECONDS)

    async def _get(self, key: int, *, changes: bool = False) -> Turn | None:
        turn = self._turns.get(key, self._now())
        if self._store.shared and (turn is None or changes):
            (found,) = await self._store.get([f"turn:{key:x}"])
            return _decode(found) if found else turn
        return turn


def _detached(turn: Turn) -> Turn:
    """The same conversation with another prefix: its step holds, but its sizes say nothing."""
    return msgspec.structs.replace(turn, length=0, text_bytes=0, media_bytes=0, usage=NO_USAGE)
