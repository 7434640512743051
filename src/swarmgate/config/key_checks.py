"""Mistakes in `keys` and `teams`."""

from collections.abc import Iterator, Mapping
from itertools import filterfalse, islice

from swarmgate.config.key_values import SHA256, hash_in, read_expiry, sha256_of
from swarmgate.config.names import NAME, NAME_HINT, mistakes_about_model_pattern
from swarmgate.config.schema import Config, Key, Team
from swarmgate.config.values import suggestion

MISTAKES_SHOWN_MAX = 50  # A program may have written thousands of keys, all with the same mistake.
_HASH_OF_NOTHING = sha256_of("")


def mistakes_about_keys(config: Config) -> Iterator[str]:
    mistakes = _all_mistakes(config)
    yield from islice(mistakes, MISTAKES_SHOWN_MAX)
    if next(mistakes, None):
        yield f"keys: only the first {MISTAKES_SHOWN_MAX} mistakes are shown"


def mistakes_about_team(path: str, team: str, teams: Mapping[str, Team]) -> Iterator[str]:
    """A config without `teams` takes any name for a team."""
    if not NAME.fullmatch(team):
        yield f"{path}: {NAME_HINT}"
    elif teams and team not in teams:
        yield f"{path}: {team!r} is not listed under `teams`; {suggestion(team, teams)}"


def _all_mistakes(config: Config) -> Iterator[str]:
    for name in filterfalse(NAME.fullmatch, config.teams):
        yield f"teams.{name}: {NAME_HINT}"
    for name, team in config.teams.items():
        yield from _mistakes_about_models(f"teams.{name}.models", team.models, config)
    names_by_hash: dict[str, str] = {}
    for index, entry in enumerate(config.keys):
        path = f"keys[{index}]"
        if not NAME.fullmatch(entry.name):
            yield f"{path}.name: {NAME_HINT}"
        if mistake := _mistake_about_secret(path, entry):
            yield mistake
        elif (sha256 := hash_in(entry)) in names_by_hash:
            yield f"{path}.{'key' if entry.key else 'key_sha256'}: is the same as that of {names_by_hash[sha256]!r}"
        else:
            names_by_hash[sha256] = entry.name
        if entry.team is not None:
            yield from mistakes_about_team(f"{path}.team", entry.team, config.teams)
        yield from _mistakes_about_models(f"{path}.models", entry.models, config)
        if entry.expires is not None:
            try:
                read_expiry(entry.expires)
            except ValueError as cause:
                yield f"{path}.expires: {cause}"


def _mistakes_about_models(path: str, patterns: list[str] | None, config: Config) -> Iterator[str]:
    for pattern in patterns or ():
        yield from mistakes_about_model_pattern(path, pattern, config.providers)


def _mistake_about_secret(path: str, entry: Key) -> str | None:
    if entry.key_sha256 is None:
        return None if entry.key else f"{path}.key: is empty or missing; give key or key_sha256"
    if entry.key:
        return f"{path}: has both key and key_sha256; remove one"
    if not SHA256.fullmatch(entry.key_sha256):
        return f"{path}.key_sha256: expected the key's SHA-256 as 64 hexadecimal digits, as `swarmgate key` prints it"
    if hash_in(entry) == _HASH_OF_NOTHING:
        return f"{path}.key_sha256: is the hash of an empty key, with which anyone could call"
    return None
