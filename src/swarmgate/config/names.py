"""What names and URLs in a config may look like."""

import re
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from swarmgate.config.values import suggestion

# What a provider, a tool, an agent, a team or a key may be called.
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
NAME_HINT = "use letters, digits, '.', '_' and '-'"


def mistakes_about_model_pattern(path: str, pattern: str, providers: Collection[str]) -> Iterator[str]:
    """Slips that would make a pattern match no model."""
    provider, slash, _ = pattern.partition("/")
    if "," in pattern:
        yield f"{path}: expected one pattern; write several as a list, such as [openai/big, openai/small]"
    elif pattern.lower() in ("all", "any"):
        yield f"{path}: this would be the name of one model; for all models, leave the key out"
    elif slash and not any(fnmatchcase(name, provider) for name in providers):
        yield f"{path}: no provider is named {provider!r}; {suggestion(provider, providers)}"


def mistakes_about_url(path: str, url: str, schemes: tuple[str, ...] = ("http", "https")) -> Iterator[str]:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in schemes and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        beginnings = " or ".join(f"{scheme}://" for scheme in schemes)
        yield f"{path}: expected a URL that begins with {beginnings}"
