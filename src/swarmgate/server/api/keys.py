"""`/api/keys`: makes, lists and revokes gateway keys, and tells who did so."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict, get_args

from aiohttp import web

from swarmgate.config.names import NAME, NAME_HINT
from swarmgate.config.schema import Scope
from swarmgate.core.priority import PriorityName
from swarmgate.core.refusal import BadCall
from swarmgate.runtime.keys.order import KeyOrder
from swarmgate.runtime.keys.registry import KeyRegistry
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response
from swarmgate.server.http.route import Route
from swarmgate.store.ledger.keys import KeyChange, KeyRecord, State

PAGE_ROWS = 100
PAGE_ROWS_MAX = 1_000
_OFFSET_MAX = 1_000_000

log = logging.getLogger(__name__)


class KeyStatus(TypedDict):
    """A key, without its secret or its hash. Times are in seconds since the epoch. `models` of null allows all."""

    name: str
    team: str
    source: Literal["config", "api"]
    state: State
    scopes: Sequence[Scope]
    max_priority: PriorityName
    models: Sequence[str] | None
    agents: Sequence[str] | None
    expires_at: float | None
    last_used_at: float | None
    made_at: float | None
    made_by: str | None
    revoked_at: float | None
    revoked_by: str | None
    problem: str | None


class NewKey(KeyStatus):
    """`key` is the secret. It is given this once, and is stored nowhere."""

    key: str


class RevokedKey(KeyStatus):
    """`note` is a warning that a key of this name still works."""

    note: str | None


class KeyList(TypedDict):
    """One page of the `total` keys that match. With a `ledger_error` it shows what this node last knew."""

    keys: list[KeyStatus]
    total: int
    cannot_make: str | None
    ledger_error: str | None


class KeyAudit(TypedDict):
    """One page of the `total` changes, the newest first."""

    changes: list[KeyChange]
    total: int


class KeyRoutes:
    """Lets an admin look after the keys."""

    def __init__(self, registry: KeyRegistry) -> None:
        self._registry = registry

    async def make(self, inbound: Inbound) -> web.Response:
        """Make a key. The reply is the only place where its secret ever appears."""
        secret, record = await self._registry.make(await inbound.json(KeyOrder), inbound.key.name)
        log.info("The key %r was made by %r.", record.name, inbound.key.name)
        return json_response(NewKey(key=secret, **self._status(record, None)), 200, {"cache-control": "no-store"})

    async def list_page(self, inbound: Inbound) -> web.Response:
        """List the keys of the config and those made at run time: the live ones first, and then by name."""
        registry = self._registry
        query = inbound.request.query
        limit, offset = _page_in(query)
        await registry.catch_up()
        matching = await asyncio.to_thread(_matching, registry.keyring.all(), query, registry.clock.wall())
        page = matching[offset : offset + limit]
        keys = list(map(self._status, page, await registry.last_uses(page)))
        return json_response(
            KeyList(
                keys=keys, total=len(matching), cannot_make=registry.cannot_make, ledger_error=registry.follower.error
            )
        )

    async def revoke(self, inbound: Inbound, name: str) -> web.Response:
        """Revoke a key that was made at run time. Calls that it has already begun go on."""
        record, note = await self._registry.revoke(_checked_name(name.removesuffix("/")), inbound.key.name)
        log.info("The key %r was revoked by %r.", record.name, inbound.key.name)
        (last_used_at,) = await self._registry.last_uses([record])
        return json_response(RevokedKey(note=note, **self._status(record, last_used_at)))

    async def audit(self, inbound: Inbound) -> web.Response:
        """Show who made or revoked which key, and when."""
        query = inbound.request.query
        name = query.get("name", "").strip()
        changes, total = await self._registry.audit(name and _checked_name(name), *_page_in(query))
        return json_response(KeyAudit(changes=changes, total=total))

    def _status(self, record: KeyRecord, last_used_at: float | None) -> KeyStatus:
        state = record.state(self._registry.clock.wall())
        return KeyStatus(
            name=record.name,
            team=record.team,
            source="config" if record.is_of_config else "api",
            state=state,
            scopes=record.scopes,
            max_priority=record.max_priority,
            models=record.models,
            agents=record.agents,
            expires_at=record.expires_at,
            last_used_at=last_used_at,
            made_at=record.made_at,
            made_by=record.made_by,
            revoked_at=record.revoked_at,
            revoked_by=record.revoked_by,
            problem=self._registry.keyring.problem_of(record) if state == "live" else None,
        )


def _matching(records: list[KeyRecord], query: Mapping[str, str], now: float) -> list[KeyRecord]:
    search, team, state = (query.get(name, "").strip().lower() for name in ("search", "team", "state"))
    if state and state not in get_args(State):
        raise BadCall(f"state: use one of: {', '.join(get_args(State))}.")
    matching = [
        record
        for record in records
        if search in f"{record.name}\n{record.team}\n{record.made_by or ''}".lower()
        and team in ("", record.team.lower())
        and state in ("", record.state(now))
    ]
    return sorted(matching, key=lambda key: (key.state(now) != "live", key.name.lower(), -(key.made_at or 0)))


def _checked_name(written: str) -> str:
    name = written.strip()
    if not NAME.fullmatch(name):
        raise BadCall(f"That is no key's name: {NAME_HINT}.")
    return name


def _page_in(query: Mapping[str, str]) -> tuple[int, int]:
    return _number_in(query, "limit", PAGE_ROWS, PAGE_ROWS_MAX), _number_in(query, "offset", 0, _OFFSET_MAX)


def _number_in(query: Mapping[str, str], name: str, default: int, largest: int) -> int:
    written = query.get(name, "").strip() or str(default)
    if not written.isdecimal() or len(written) > len(str(largest)) or int(written) > largest:
        raise BadCall(f"{name}: expected a whole number from 0 to {largest}.")
    return int(written)


_PAGE = {"limit": f"How many rows: {PAGE_ROWS}, or up to {PAGE_ROWS_MAX}.", "offset": "How many rows to skip."}
_FILTERS = {
    "search": "A part of the name of the key, of its team or of its maker, in any case.",
    "team": "A team's name.",
    "state": "live, expired or revoked.",
}
ROUTES = [
    Route("POST", "/api/keys", "admin", KeyRoutes.make, KeyOrder, NewKey),
    Route("GET", "/api/keys", "admin", KeyRoutes.list_page, reply=KeyList, query=_FILTERS | _PAGE),
    Route("DELETE", "/api/keys/{name}", "admin", KeyRoutes.revoke, reply=RevokedKey),
    Route("GET", "/api/key-audit", "admin", KeyRoutes.audit, reply=KeyAudit, query={"name": "A key's name."} | _PAGE),
]
