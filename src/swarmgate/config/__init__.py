"""The config file: how it is loaded, and how its mistakes are reported.

A config is loaded in three stages. `reader` turns YAML into the classes of `schema`, `defaults` fills in what depends
on a provider's name, and `checks` looks for mistakes that involve more than one key.
"""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec.structs import replace

from swarmgate.config.checks import mistakes_in
from swarmgate.config.defaults import with_defaults
from swarmgate.config.ledger_url import mistakes_about_ledger_url
from swarmgate.config.reader import ConfigError, read
from swarmgate.config.schema import Config

__all__ = ["DEFAULT_FILE", "Config", "ConfigError", "from_mapping", "json_schema", "load", "load_for_ledger", "parse"]

log = logging.getLogger("swarmgate")

DEFAULT_FILE = Path("swarmgate.yaml")
# The names under which people, and editors that add an ending, save the default file by mistake.
_MISNAMED_FILES = (Path("swarmgate.yml"), Path("swarmgate.yaml.txt"))
FILE_BYTES_MAX = 5_000_000
_UNSET_ELSEWHERE = re.compile(r"line \d+: (?!data_dir:|ledger\.).*environment variable")


def parse(source: bytes | str) -> Config:
    """Reads a config from YAML text. Raises ConfigError with every mistake that was found."""
    if len(source) > FILE_BYTES_MAX:
        raise ConfigError([f"the file is larger than {FILE_BYTES_MAX:,} bytes"])
    config, mistakes = read(source, Config)
    if mistakes:
        # A value that could not be read is missing from the config, so the checks would report it a second time.
        raise ConfigError(mistakes, config)
    config = with_defaults(config)
    if mistakes := list(mistakes_in(config)):
        raise ConfigError(mistakes, config)
    return config


def from_mapping(settings: Mapping[str, object]) -> Config:
    """Reads a config from plain Python values, with the same checks as a file gets."""
    return parse(yaml.safe_dump(dict(settings), sort_keys=False))


def load(path: Path | None) -> Config:
    """Reads a config file. Without a path it reads `./swarmgate.yaml`, or gives the defaults if there is none."""
    if path in (None, DEFAULT_FILE) and not DEFAULT_FILE.exists():
        _warn_of_misnamed_file()
        if path is None:
            return parse("")
    path = path or DEFAULT_FILE
    try:
        with path.open("rb") as file:
            config = parse(file.read(FILE_BYTES_MAX + 1))
    except OSError as error:
        raise ConfigError([f"{path}: {error.strerror}"]) from error
    except ConfigError as error:
        raise ConfigError([f"{path}: {mistake}" for mistake in error.mistakes], error.readable) from None
    return replace(config, data_dir=str(_data_dir_beside(path, config)))


def _warn_of_misnamed_file() -> None:
    """It is no error, because the file may be one that other commands are given with `--config`."""
    for file in _MISNAMED_FILES:
        if file.exists():
            log.warning("%s is not read under that name. Rename it to %s, or use --config.", file, DEFAULT_FILE)


def load_for_ledger(path: Path | None) -> Config:
    """Reads a config file of which only `data_dir` and `ledger` will be used.

    Reading a ledger needs no provider's key, so an environment variable that is not set is no mistake here, unless
    one of those two uses it.
    """
    try:
        return load(path)
    except ConfigError as error:
        if mistakes := [mistake for mistake in error.mistakes if not _UNSET_ELSEWHERE.search(mistake)]:
            raise ConfigError(mistakes) from None
    path = path or DEFAULT_FILE
    config, _mistakes = read(path.read_bytes(), Config)
    if config.ledger.url and (mistakes := list(mistakes_about_ledger_url(config.ledger.url))):
        raise ConfigError([f"{path}: {mistake}" for mistake in mistakes])
    return replace(config, data_dir=str(_data_dir_beside(path, config)))


def _data_dir_beside(config_file: Path, config: Config) -> Path:
    """A relative `data_dir` starts at the config file, so that every working directory finds the same ledger."""
    return config_file.parent / Path(config.data_dir).expanduser()


def json_schema() -> dict[str, Any]:
    """The JSON Schema of the config, for editors.

    It knows only the plain spelling of each value. The reader also takes `600,000`, `Yes` and `${NAME}`.
    """
    draft = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": draft, "title": "Swarmgate's config", **msgspec.json.schema(Config)}
