"""The config file: its schema, and what is said about its mistakes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec.structs import replace

from swarmgate.config.checks import complete, mistakes_in
from swarmgate.config.reader import ConfigError, read
from swarmgate.config.schema import Config

__all__ = ["DEFAULT_FILE", "Config", "ConfigError", "data_dir", "from_mapping", "json_schema", "load", "parse"]

DEFAULT_FILE = Path("swarmgate.yaml")
FILE_BYTES_MAX = 1_000_000


def parse(source: bytes | str) -> Config:
    if len(source) > FILE_BYTES_MAX:
        raise ConfigError([f"the file is larger than {FILE_BYTES_MAX:,} bytes"])
    config, mistakes = read(source, Config)
    config = complete(config)
    # A value that could not be read is missing from the config, and would be reported a second time.
    if mistakes or (mistakes := list(mistakes_in(config))):
        raise ConfigError(mistakes)
    return config


def from_mapping(settings: Mapping[str, object]) -> Config:
    return parse(yaml.safe_dump(dict(settings), sort_keys=False))


def load(path: Path | None) -> Config:
    """Read a file; with none, `./swarmgate.yaml` if it is there. `data_dir` is relative to the file."""
    if path is None and not DEFAULT_FILE.exists():
        return parse("")
    path = path or DEFAULT_FILE
    try:
        with path.open("rb") as file:
            config = parse(file.read(FILE_BYTES_MAX + 1))
    except OSError as error:
        raise ConfigError([f"{path}: {error.strerror}"]) from error
    except ConfigError as error:
        raise ConfigError([f"{path}: {mistake}" for mistake in error.mistakes]) from None
    return replace(config, data_dir=str(path.parent / Path(config.data_dir).expanduser()))


def data_dir(path: Path | None) -> Path:
    """Where the ledger is. Reading it needs none of the keys in the environment, so other mistakes are let be."""
    try:
        return Path(load(path).data_dir)
    except ConfigError as error:
        if not all("environment variable" in mistake and "data_dir" not in mistake for mistake in error.mistakes):
            raise
    path = path or DEFAULT_FILE
    return path.parent / Path(read(path.read_bytes(), Config)[0].data_dir).expanduser()


def json_schema() -> dict[str, Any]:
    """For editors. It knows each value's plain spelling only: the reader also takes `600,000`, `Yes` and `${NAME}`."""
    draft = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": draft, "title": "Swarmgate's config", **msgspec.json.schema(Config)}
