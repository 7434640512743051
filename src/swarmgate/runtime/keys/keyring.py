"""The keys that one node knows, and its verdict on a secret that a caller presents."""

from collections.abc import Iterable

from msgspec.structs import replace

from swarmgate.config import Config, schema
from swarmgate.config.key_values import GENERATED_SECRET, hash_in, moment_in_words, read_expiry, sha256_of
from swarmgate.core.clock import Clock
from swarmgate.core.refusal import BadCall
from swarmgate.runtime.keys.rights import Rights, rights_of
from swarmgate.store.ledger.keys import Changes, KeyRecord


class Keyring:
    """The config's keys and this node's copy of the ledger's, each found by its hash.

    The time that a search takes can tell a caller something about a hash, but that is of no help in finding a secret.
    Keys that have ended stay on the ring, so that their holders are told why, and so that none is passed on.
    """

    def __init__(self, config: Config, clock: Clock) -> None:
        self.has_read_ledger = False
        self._wall = clock.wall
        self._of_ledger: dict[str, KeyRecord] = {}
        self._of_config: dict[str, KeyRecord] = {}
        self._names_removed: set[str] = set()  # From the config, by reloads.
        self._by_name: dict[str, list[str]] | None = None  # The hashes of each name. It is made when it is needed.
        self._used_at: dict[str, float] = {}  # by hash, since `take_uses` was last called
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.asks_for_keys = bool(config.keys)  # Only the config decides this.
        self._teams = config.teams
        self._names_removed |= {record.name for record in self._of_config.values()}
        self._names_removed -= {key.name for key in config.keys}
        self._by_name = None
        self._of_config = {record.sha256: record for record in map(_record_of, config.keys)}
        self._rights: dict[str, Rights] = {}  # by hash, for the keys that have been used

    @property
    def is_empty(self) -> bool:
        return not (self._of_config or self._of_ledger)

    @property
    def ledger_keys(self) -> int:
        return len(self._of_ledger)

    def of_config(self) -> list[KeyRecord]:
        return list(self._of_config.values())

    def all(self) -> list[KeyRecord]:
        return [*self._of_config.values(), *self._of_ledger.values()]

    def admit(self, secret: str) -> Rights | None:
        """Gives None for a secret that is not known. Raises BadCall for a key that may no longer be used."""
        sha256 = sha256_of(secret.strip())
        record = self._find(sha256)
        if record is None:
            return None
        now = self._wall()
        if record.state(now) != "live":
            raise BadCall(how_it_ended(record), 401)
        rights = self._rights.get(sha256)
        if rights is None:
            if problem := self.problem_of(record):
                raise BadCall(problem, 403)
            rights = self._rights[sha256] = rights_of(record, self._teams)
        self._used_at[sha256] = now
        return rights

    def is_gateway_key(self, secret: str) -> bool:
        """Whether it is one or was one. Until the ledger has been read, all that looks like one counts."""
        if self.is_empty:
            return False
        secret = secret.strip()
        if not self.has_read_ledger and GENERATED_SECRET.fullmatch(secret):
            return True
        return self._find(sha256_of(secret)) is not None

    def has_ended(self, name: str) -> bool:
        """Whether there was a key of this name, and none is live. A name that is not known may be another node's."""
        if self._by_name is None:
            self._by_name = {}
            for record in self.all():
                self._by_name.setdefault(record.name, []).append(record.sha256)
        records = list(filter(None, map(self._find, self._by_name.get(name, ()))))
        if not records:
            return name in self._names_removed
        now = self._wall()
        return all(record.state(now) != "live" for record in records)

    def problem_of(self, record: KeyRecord) -> str | None:
        """Without its team, a key would be free of that team's list of models and highest priority."""
        if record.team and (self._teams or record.team_was_listed) and record.team not in self._teams:
            return f"The key {record.name!r} belongs to the team {record.team!r}, which the config no longer lists."
        return None

    def apply(self, changes: Changes) -> None:
        """A key that this node knows to be revoked stays so, even if the ledger was read just before that."""
        known = self._of_ledger
        if changes.is_whole:
            self._of_ledger = {}
            self._rights = {}
            self.has_read_ledger = True
        for record in changes.keys:
            self._by_name = None
            earlier = known.get(record.sha256)
            self._of_ledger[record.sha256] = earlier if earlier and earlier.revoked_at is not None else record

    def add(self, record: KeyRecord) -> None:
        self._of_ledger.setdefault(record.sha256, record)
        self._by_name = None

    def note_revoked(self, sha256: str, at: float | None, by: str | None) -> None:
        if record := self._of_ledger.get(sha256):
            self._of_ledger[sha256] = replace(record, revoked_at=at, revoked_by=by)

    def withdraw_all_but(self, entries: Iterable[schema.Key]) -> list[KeyRecord]:
        """Ends the config's keys that are not among these, until the next `configure`. Gives all that are so ended."""
        listed = set(map(hash_in, entries))
        for sha256, record in self._of_config.items():
            if sha256 not in listed and record.revoked_at is None:
                self._of_config[sha256] = replace(record, revoked_at=self._wall())
        return [record for record in self._of_config.values() if record.revoked_at is not None]

    def take_uses(self) -> dict[str, float]:
        """The last use of each key that has been used since the previous call, by its `id_of`."""
        used_at, self._used_at = self._used_at, {}
        return {id_of(record): at for sha256, at in used_at.items() if (record := self._find(sha256))}

    def _find(self, sha256: str) -> KeyRecord | None:
        return self._of_config.get(sha256) or self._of_ledger.get(sha256)


def id_of(record: KeyRecord) -> str:
    """What the ledger calls a key.

    A person may have chosen the secret of a config's key, and its hash would let others guess that at leisure. So the
    ledger gets only enough of the hash to tell apart two keys that share a name.
    """
    return f"{record.name}#{record.sha256[:3]}" if record.is_of_config else record.sha256


def how_it_ended(record: KeyRecord) -> str:
    if record.revoked_at is None:
        assert record.expires_at is not None
        return f"The key {record.name!r} expired at {moment_in_words(record.expires_at)}."
    ending = "removed from the config, and so revoked," if record.is_of_config else "revoked"
    return f"The key {record.name!r} was {ending} at {moment_in_words(record.revoked_at)}."


def _record_of(entry: schema.Key) -> KeyRecord:
    return KeyRecord(
        sha256=hash_in(entry),
        name=entry.name,
        team=entry.team or "",
        max_priority=entry.max_priority,
        expires_at=None if entry.expires is None else read_expiry(entry.expires),
        scopes=entry.scopes,
        models=entry.models,
        agents=entry.agents,
    )
