"""What an admin asks for in a new key, and the checks of that."""

from collections.abc import Mapping, Sequence
from typing import TypeVar, get_args

from msgspec import Struct

from swarmgate.config import schema
from swarmgate.config.key_checks import mistakes_about_team
from swarmgate.config.key_values import moment_in_words, read_expiry_or_duration
from swarmgate.config.names import NAME, NAME_HINT
from swarmgate.config.values import UnreadableValue, read_name, suggestion
from swarmgate.core.priority import PriorityName
from swarmgate.core.refusal import BadCall
from swarmgate.store.ledger.keys import KeyRecord

Word = TypeVar("Word", bound=str)

PATTERNS_MAX = 100
PATTERN_CHARACTERS_MAX = 200


# An unknown field is refused, since `model` for `models` would otherwise give a key that may use every model.
class KeyOrder(Struct, forbid_unknown_fields=True):
    """A key to make. `expires` is a date, a date and time, or a time from now such as `30d`."""

    name: str
    team: str | None = None
    scopes: list[str] | str | None = None
    max_priority: str | None = None
    models: list[str] | str | None = None
    agents: list[str] | str | None = None
    expires: str | None = None


def record_for(order: KeyOrder, sha256: str, by: str, teams: Mapping[str, schema.Team], now: float) -> KeyRecord:
    """Raises BadCall for a mistake in the order."""
    name = order.name.strip()
    if not NAME.fullmatch(name):
        raise BadCall(f"name: {NAME_HINT}, up to 100 of them, and begin with a letter or a digit.")
    for field, written in (("team", order.team), ("expires", order.expires), ("max_priority", order.max_priority)):
        if written is not None and not written.strip():  # A script's unset variable must not give a key more rights.
            raise BadCall(f"{field}: is blank; give a value, or leave it out.")
    team = (order.team or "").strip()
    if team and (mistake := next(mistakes_about_team("team", team, teams), None)):
        raise BadCall(mistake)
    scopes = ["call"] if order.scopes is None else _as_list(order.scopes)
    if not scopes:
        raise BadCall("scopes: is empty; leave it out for a key that makes calls.")
    return KeyRecord(
        sha256=sha256,
        name=name,
        team=team,
        max_priority=_choice("max_priority", order.max_priority or "critical", get_args(PriorityName)),
        expires_at=_expiry(order.expires or "", now),
        made_at=now,
        made_by=by,
        team_was_listed=team in teams,
        scopes=list(dict.fromkeys(_choice("scopes", scope, get_args(schema.Scope)) for scope in scopes)),
        models=_patterns("models", order.models),
        agents=_patterns("agents", order.agents),
    )


def _as_list(written: list[str] | str) -> list[str]:
    """People also separate the items with commas."""
    items = [written] if isinstance(written, str) else written
    return [part.strip() for item in items for part in item.split(",") if part.strip()]


def _choice(field: str, written: str, choices: Sequence[Word]) -> Word:
    for choice in choices:
        if choice == written.strip().lower():
            return choice
    raise BadCall(f"{field}: {written[:100]!r} is not a choice here; {suggestion(written[:100], choices)}")


def _patterns(field: str, written: list[str] | str | None) -> list[str] | None:
    if written is None:
        return None
    patterns = _as_list(written)
    if not patterns and written != []:
        raise BadCall(f"{field}: is blank; leave it out to allow all, or give [] to allow none.")
    if len(patterns) > PATTERNS_MAX or any(len(pattern) > PATTERN_CHARACTERS_MAX for pattern in patterns):
        raise BadCall(f"{field}: takes at most {PATTERNS_MAX} patterns, of {PATTERN_CHARACTERS_MAX} characters each.")
    try:
        return list(map(read_name, patterns))
    except UnreadableValue as cause:
        raise BadCall(f"{field}: {cause}") from None


def _expiry(written: str, now: float) -> float | None:
    if not written:
        return None
    try:
        expires_at = read_expiry_or_duration(written, now)
    except ValueError as cause:
        raise BadCall(f"expires: {cause}.") from None
    if expires_at <= now:
        raise BadCall(f"expires: that has passed, for it is now {moment_in_words(now)}.")
    return expires_at
