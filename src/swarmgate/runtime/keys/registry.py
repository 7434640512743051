"""Makes and revokes keys at run time, and keeps their last uses."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import msgspec

from swarmgate.background import keep_running
from swarmgate.config import Config, ConfigError
from swarmgate.config.key_values import new_secret, sha256_of
from swarmgate.core.clock import Clock
from swarmgate.core.refusal import BadCall
from swarmgate.runtime.keys.follower import KeyFollower
from swarmgate.runtime.keys.keyring import Keyring, how_it_ended, id_of
from swarmgate.runtime.keys.order import KeyOrder, record_for
from swarmgate.runtime.keys.sharing import SharingCheck
from swarmgate.store.base import Store
from swarmgate.store.ledger import keys as ledger_keys
from swarmgate.store.ledger.connection import LedgerError
from swarmgate.store.ledger.database import address_in
from swarmgate.store.ledger.keys import KeyChange, KeyRecord
from swarmgate.store.ledger.session import LedgerSession

USES_SECONDS = 10.0  # How often a node writes the last uses of its keys.
_READ_SECONDS = 3.0
_STOP_SECONDS = 2.0
_REVOKED = "keys-revoked"
_REVOCATION_KEPT_SECONDS = 3_600.0
_NO_ADMIN_KEY = (
    "Keys are made at run time only where the config lists a key with the admin scope. "
    "Make one with `swarmgate key`, and add it to the config with `scopes: [admin]`."
)
_HOW_TO_END_CONFIG_KEY = "Remove it from the config file, and reload every node."


class KeyRegistry:
    """One node's keys, from `start` until `stop`.

    The ledger decides which run-time keys there are. Calls are checked against `keyring`, and never wait for it.
    """

    def __init__(self, config: Config, store: Store, clock: Clock, *, keeps_ledger: bool) -> None:
        self.keyring = Keyring(config, clock)
        self.clock = clock
        self._config = config
        self._store = store
        self._keeps_ledger = keeps_ledger
        # A write may wait for the ledger's lock, and news of a revocation must not wait behind it.
        self._reader = LedgerSession(address_in(config), _READ_SECONDS)
        self._writer = LedgerSession(address_in(config))
        self.follower = KeyFollower(self.keyring, self._reader)
        self._sharing = SharingCheck(store, clock, self._reader, self._writer)
        self._unwritten_uses: dict[str, float] = {}
        self._background_tasks: list[asyncio.Task[None]] = []
        store.subscribe(_REVOKED, self._on_revoked_elsewhere)

    async def start(self) -> None:
        if not self._keeps_ledger:
            self.keyring.has_read_ledger = True
            return
        self._background_tasks = [
            keep_running("Following the ledger's keys", self.follower.run),
            keep_running("Writing the last uses of keys", self._keep_writing_uses),
        ]
        if self._store.shared:
            self._background_tasks += [
                keep_running("Saying whether the ledger is shared", self._sharing.keep_answering),
                keep_running("Asking whether the ledger is shared", self._watch_sharing),
            ]
        await self.follower.wait_for_first_read()

    async def stop(self) -> None:
        for task in self._background_tasks:
            task.cancel()
        if self._background_tasks:
            await asyncio.wait(self._background_tasks, timeout=_STOP_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(_STOP_SECONDS):
                    await self._write_uses()
        await asyncio.gather(self._reader.close(), self._writer.close())

    def require_keys_in(self, config: Config) -> None:
        """Raises ConfigError. A file that was saved only in part must not let in those whose keys were revoked."""
        if self.keyring.asks_for_keys and self.keyring.ledger_keys and not config.keys:
            cause = "none is listed, but keys were made at run time; only a restart stops the asking for keys"
            raise ConfigError([f"keys: {cause}"], config)

    def configure(self, config: Config) -> None:
        self._collect_uses()
        self._config = config
        self.keyring.configure(config)
        self.follower.read_soon()

    async def catch_up(self) -> bool:
        """Takes in what other nodes have made or revoked up to now. Gives False if the ledger is slow or away.

        It tries even if the last read failed, since the ledger may have come back and taken a new key meanwhile.
        """
        return await self.follower.catch_up() if self._keeps_ledger else True

    @property
    def cannot_make(self) -> str | None:
        """Why this node's config rules out making keys, or None."""
        if not any("admin" in key.scopes for key in self._config.keys):
            return _NO_ADMIN_KEY
        return None if self._keeps_ledger else "This gateway keeps no ledger, and so no keys."

    async def make(self, order: KeyOrder, by: str) -> tuple[str, KeyRecord]:
        """Gives the new key's secret, once its hash is committed. Raises BadCall."""
        if cause := self.cannot_make:
            raise BadCall(cause, 403)
        secret = new_secret()
        record = record_for(order, sha256_of(secret), by, self._config.teams, self.clock.wall())
        if self._is_live_in_config(record.name):
            raise BadCall(f"The config has a key named {record.name!r}. Choose another name.", 409)
        with _needing_ledger("No key was given out"):
            if obstacle := await self._sharing.obstacle():
                raise BadCall(f"No key was made. {obstacle}", 409)
            await self._add(record)
        self.keyring.add(record)
        return secret, record

    async def revoke(self, name: str, by: str) -> tuple[KeyRecord, str | None]:
        """Gives the revoked key, and a warning if its name is still in use. Raises BadCall."""
        revoked = []
        if self._keeps_ledger:
            with _needing_ledger("The key may still work"):
                revoked = await self._writer.run(ledger_keys.revoke_keys, name, by, self.clock.wall())
        if not revoked:
            raise self._why_not_revoked(name)
        for record in revoked:
            self.keyring.note_revoked(record.sha256, record.revoked_at, by)
            # This reaches a node that has the key but is cut off from the ledger, or has only a copy of it.
            news = msgspec.json.encode((record.revoked_at, by))
            self._store.publish(_REVOKED, record.sha256, news, _REVOCATION_KEPT_SECONDS)
        if self._is_live_in_config(name):
            return revoked[0], f"The config also has a key named {name!r}, which still works. {_HOW_TO_END_CONFIG_KEY}"
        return revoked[0], None

    async def audit(self, name: str, limit: int, offset: int) -> tuple[list[KeyChange], int]:
        """Raises BadCall."""
        if not self._keeps_ledger:
            return [], 0
        with _needing_ledger("The audit cannot be read"):
            return await self._reader.run(ledger_keys.audit, name, limit, offset)

    async def last_uses(self, records: Sequence[KeyRecord]) -> list[float | None]:
        """Over all nodes. While the ledger is away, only this node's latest uses are known."""
        key_ids = list(map(id_of, records))
        self._collect_uses()
        own = {key_id: self._unwritten_uses[key_id] for key_id in key_ids if key_id in self._unwritten_uses}
        written: dict[str, float] = {}
        if self._keeps_ledger and self.follower.error is None:
            with suppress(LedgerError):
                written = await self._reader.run(ledger_keys.last_uses, key_ids)
        return [max(own.get(key_id, 0), written.get(key_id, 0)) or None for key_id in key_ids]

    async def _add(self, record: KeyRecord) -> None:
        try:
            await self._writer.run(ledger_keys.add_key, record)
        except ledger_keys.NameIsTaken:
            raise BadCall(f"A live key is named {record.name!r}. Revoke it, or choose another name.", 409) from None
        except ledger_keys.TooManyKeys:
            cause = f"There are {ledger_keys.LIVE_KEYS_MAX:,} live run-time keys, which is the limit."
            raise BadCall(f"{cause} Revoke those that are not used.", 409) from None

    def _why_not_revoked(self, name: str) -> BadCall:
        if self._is_live_in_config(name):
            return BadCall(f"The key {name!r} is in the config, and still works. {_HOW_TO_END_CONFIG_KEY}", 409)
        now = self.clock.wall()
        ended = [record for record in self.keyring.all() if record.name == name and record.state(now) != "live"]
        latest = max(ended, key=lambda record: record.made_at or 0, default=None)
        return BadCall(f"No live key is named {name!r}. {how_it_ended(latest) if latest else ''}".strip(), 404)

    def _is_live_in_config(self, name: str) -> bool:
        now = self.clock.wall()
        return any(record.name == name and record.state(now) == "live" for record in self.keyring.of_config())

    def _on_revoked_elsewhere(self, sha256: str, value: bytes, seconds: float) -> None:
        self.keyring.note_revoked(sha256, *msgspec.json.decode(value, type=tuple[float, str]))

    async def _watch_sharing(self) -> None:
        while self.cannot_make:  # A reload may add an admin key.
            await asyncio.sleep(1)
        await self._sharing.watch()

    async def _keep_writing_uses(self) -> None:
        while True:
            await asyncio.sleep(USES_SECONDS)
            await self._write_uses()

    def _collect_uses(self) -> None:
        self._unwritten_uses.update(self.keyring.take_uses())

    async def _write_uses(self) -> None:
        self._collect_uses()
        if uses := dict(self._unwritten_uses):
            with suppress(LedgerError):  # They are kept for the next round.
                await self._writer.run(ledger_keys.note_uses, uses)
                self._unwritten_uses = {key: at for key, at in self._unwritten_uses.items() if at != uses.get(key)}


@contextmanager
def _needing_ledger(consequence: str) -> Iterator[None]:
    try:
        yield
    except LedgerError as error:
        raise BadCall(f"{consequence}, because the ledger is away. Try again. The error was: {error}", 503) from None
