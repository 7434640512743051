"""Reads and writes the ledger's keys, their last uses, and the probes of sharing. Every function here blocks."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypedDict

from msgspec import Struct
from msgspec.structs import astuple, replace

from swarmgate.config.schema import Scope
from swarmgate.core.priority import PriorityName
from swarmgate.store.ledger.connection import Connection

LIVE_KEYS_MAX = 20_000
KEPT_KEYS_MAX = 50_000  # With those that have ended. Each node holds them all in memory.
_PROBE_KEPT_SECONDS = 3_600
_USES_PER_STATEMENT = 400
_IS_LIVE = "revoked_at IS NULL AND (expires_at IS NULL OR expires_at >= ?)"

State = Literal["live", "expired", "revoked"]


class KeyRecord(Struct, frozen=True, gc=False):
    """All that is known of one key, but not its secret. The fields are the columns of `gateway_keys`."""

    sha256: str
    name: str
    team: str = ""
    max_priority: PriorityName = "critical"
    expires_at: float | None = None
    made_at: float | None = None  # None for a key of the config.
    made_by: str | None = None
    revoked_at: float | None = None
    revoked_by: str | None = None
    team_was_listed: bool = False  # Under `teams`, when the key was made.
    scopes: Sequence[Scope] = ("call",)
    models: Sequence[str] | None = None
    agents: Sequence[str] | None = None

    @property
    def is_of_config(self) -> bool:
        return self.made_at is None

    def state(self, now: float) -> State:
        if self.revoked_at is not None:
            return "revoked"
        return "expired" if self.expires_at is not None and self.expires_at < now else "live"


_COLUMNS = ", ".join(KeyRecord.__struct_fields__)
_JSON_COLUMNS = 3  # They come last.


class Changes(NamedTuple):
    """The keys that were made or revoked after some revision. If `is_whole`, they are all the keys that there are."""

    keys: list[KeyRecord]
    revision: int
    is_whole: bool


class KeyChange(TypedDict):
    """A key was made or revoked. `by` is the name of the admin key that did it."""

    at: float
    action: Literal["made", "revoked"]
    name: str
    team: str
    by: str


class NameIsTaken(Exception):
    """A live key has the name."""


class TooManyKeys(Exception):
    """The ledger has as many live keys as it takes."""


def changes_since(database: Connection, revision: int | None) -> Changes:
    """Gives all the keys for a revision of None, or for one that this ledger never reached."""
    latest = _latest_revision(database)
    if latest == revision:
        return Changes([], latest, is_whole=False)
    is_whole = revision is None or revision > latest
    rows = database.execute(f"SELECT {_COLUMNS} FROM gateway_keys WHERE revision > ?", [0 if is_whole else revision])
    return Changes([_record_of(row) for row in rows.fetchall()], latest, is_whole)


def count_keys(database: Connection) -> int:
    count: int = database.execute("SELECT count(*) FROM gateway_keys").fetchone()[0]
    return count


def add_key(database: Connection, key: KeyRecord) -> None:
    """Raises NameIsTaken or TooManyKeys. One transaction is open at a time, so of two nodes that race, one wins."""
    values = astuple(key)
    row = [*values[:-_JSON_COLUMNS], *map(json.dumps, values[-_JSON_COLUMNS:])]
    with database.transaction():
        if database.execute(
            f"SELECT 1 FROM gateway_keys WHERE name = ? AND {_IS_LIVE}", [key.name, key.made_at]
        ).fetchall():
            raise NameIsTaken
        revision = _latest_revision(database) + 1
        if (kept := count_keys(database)) >= LIVE_KEYS_MAX:
            _make_room(database, kept, key.made_at)
        insert = f"INSERT INTO gateway_keys ({_COLUMNS}, revision) VALUES ({'?, ' * len(row)}?)"
        database.execute(insert, [*row, revision])


def revoke_keys(database: Connection, name: str, by: str, now: float) -> list[KeyRecord]:
    """Gives the keys that were revoked. Only ledgers that were copied into one can have several live keys of a name."""
    with database.transaction():
        condition = f"name = ? AND {_IS_LIVE}"
        rows = database.execute(f"SELECT {_COLUMNS} FROM gateway_keys WHERE {condition}", [name, now]).fetchall()
        update = f"UPDATE gateway_keys SET revoked_at = ?, revoked_by = ?, revision = ? WHERE {condition}"
        database.execute(update, [now, by, _latest_revision(database) + 1, name, now])
    return [replace(_record_of(row), revoked_at=now, revoked_by=by) for row in rows]


def audit(database: Connection, name: str, limit: int, offset: int) -> tuple[list[KeyChange], int]:
    """One page of the changes to keys, the newest first, and how many there are. An empty name stands for all."""
    source = f"""(
        SELECT made_at AS at, 'made' AS action, name, team, made_by AS admin FROM gateway_keys UNION ALL
        SELECT revoked_at, 'revoked', name, team, revoked_by FROM gateway_keys WHERE revoked_at IS NOT NULL
    ) AS changes {"WHERE name = ?" if name else ""}"""
    names = [name] if name else []
    page = f"SELECT * FROM {source} ORDER BY at DESC, action DESC, name LIMIT ? OFFSET ?"
    changes = [
        KeyChange(at=at, action=action, name=key_name, team=team, by=admin)
        for at, action, key_name, team, admin in database.execute(page, [*names, limit, offset])
    ]
    return changes, database.execute(f"SELECT count(*) FROM {source}", names).fetchone()[0]


def note_uses(database: Connection, used_at_by_id: Mapping[str, float]) -> None:
    """Keeps the later of each time and the one that another node has written."""
    uses = list(used_at_by_id.items())
    with database.transaction():
        for start in range(0, len(uses), _USES_PER_STATEMENT):
            batch = uses[start : start + _USES_PER_STATEMENT]
            statement = f"""
                INSERT INTO key_uses (key_id, used_at) VALUES {", ".join(["(?, ?)"] * len(batch))}
                ON CONFLICT (key_id) DO UPDATE SET used_at = excluded.used_at WHERE excluded.used_at > key_uses.used_at
            """
            database.execute(statement, [value for use in batch for value in use])


def last_uses(database: Connection, key_ids: Sequence[str]) -> dict[str, float]:
    if not key_ids:
        return {}
    query = f"SELECT key_id, used_at FROM key_uses WHERE key_id IN ({', '.join('?' * len(key_ids))})"
    return dict(database.execute(query, key_ids).fetchall())


def add_probe(database: Connection, probe: str, now: float) -> None:
    with database.transaction():
        database.execute("DELETE FROM sharing_probes WHERE at < ?", [now - _PROBE_KEPT_SECONDS])
        database.execute("INSERT INTO sharing_probes (probe, at) VALUES (?, ?)", [probe, now])


def has_probe(database: Connection, probe: str) -> bool:
    return bool(database.execute("SELECT 1 FROM sharing_probes WHERE probe = ?", [probe]).fetchall())


def _make_room(database: Connection, kept: int, now: float | None) -> None:
    """Forgets the keys that ended longest ago. Each node then reads all the keys anew, so many go at once."""
    if database.execute(f"SELECT count(*) FROM gateway_keys WHERE {_IS_LIVE}", [now]).fetchone()[0] >= LIVE_KEYS_MAX:
        raise TooManyKeys
    if kept >= KEPT_KEYS_MAX:
        oldest = f"""
            SELECT sha256 FROM gateway_keys WHERE NOT ({_IS_LIVE})
            ORDER BY coalesce(revoked_at, expires_at), sha256 LIMIT ?
        """
        parameters = [now, KEPT_KEYS_MAX // 50 + 1]
        database.execute(f"DELETE FROM key_uses WHERE key_id IN ({oldest})", parameters)
        database.execute(f"DELETE FROM gateway_keys WHERE sha256 IN ({oldest})", parameters)


def _latest_revision(database: Connection) -> int:
    revision: int = database.execute("SELECT coalesce(max(revision), 0) FROM gateway_keys").fetchone()[0]
    return revision


def _record_of(row: Sequence[Any]) -> KeyRecord:
    return KeyRecord(*row[:-_JSON_COLUMNS], *map(json.loads, row[-_JSON_COLUMNS:]))
