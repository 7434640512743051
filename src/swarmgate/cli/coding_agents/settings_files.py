"""Reads the coding agents' own settings."""

import json
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from swarmgate.cli.destinations import CannotCapture, Environment

Settings = dict[str, Any]

_STRING = r'("(?:[^"\\]|\\.)*")'
_STRING_OR_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_STRING_OR_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[}}\]])", re.DOTALL)


def home(environment: Environment) -> Path:
    return Path(environment.get("HOME") or Path("~").expanduser())


def folders_upwards() -> list[Path]:
    """The working folder, and then each one above it."""
    return [Path.cwd(), *Path.cwd().parents]


def parse_json(text: str) -> Any:
    """It takes comments and trailing commas, as the agents do."""
    for pattern in (_STRING_OR_COMMENT, _STRING_OR_LAST_COMMA):
        text = pattern.sub(lambda match: match[1] or "", text)
    return json.loads(text) if text.strip() else {}


def parse_dotenv(text: str) -> Settings:
    pairs = re.findall(r"^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*[\"']?([^\"'#\n]*)", text, re.MULTILINE)
    return {name: value.strip() for name, value in pairs}


def read(path: Path, parse: Callable[[str], Any] = parse_json) -> Settings:
    """A file that is not there has no settings. Raises CannotCapture if it cannot be read."""
    try:
        settings = parse(path.read_text(encoding="utf-8-sig")) if path.is_file() else {}
    except (OSError, ValueError, RecursionError):
        settings = None
    if not isinstance(settings, dict):
        raise CannotCapture(f"{path} cannot be read, so it is not known where its calls should go.")
    return settings


def read_toml(path: Path) -> Settings:
    return read(path, tomllib.loads)


def text_at(settings: Settings, *keys: str) -> str:
    """The text under these nested keys, or an empty one."""
    value: Any = settings
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, str) else ""


def merged(earlier: Settings, later: Settings) -> Settings:
    result = dict(earlier)
    for key, value in later.items():
        both_nest = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if both_nest else value
    return result
