"""Mistakes in `keys` and `teams`."""

from collections.abc import Iterator

from swarmgate.config.names import NAME
from swarmgate.config.schema import Config


def mistakes_about_keys(config: Config) -> Iterator[str]:
    names_by_secret: dict[str, str] = {}
    for index, entry in enumerate(config.keys):
        if not NAME.fullmatch(entry.name):
            yield f"keys[{index}].name: use letters, digits, '.', '_' and '-'"
        if not entry.key:
            yield f"keys[{index}].key: is empty"
        elif entry.key in names_by_secret:
            yield f"keys[{index}].key: is the same as that of {names_by_secret[entry.key]!r}"
        names_by_secret.setdefault(entry.key, entry.name)
