"""What names and URLs in a config may look like."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from swarmgate.config.schema import Provider
from swarmgate.config.values import suggestion

# What a provider, a tool, an agent, a team or a key may be called.
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
NAME_HINT = "use letters, digits, '.', '_' and '-'"


def mistakes_about_model_pattern(
    path: str, pattern: str, providers: Mapping[str, Provider], *, is_in_list: bool = True
) -> Iterator[str]:
    """Slips that would make a pattern match no model. One that is not in a list is a budget's."""
    provider, slash, model = pattern.partition("/")
    if "," in pattern:
        remedy = "write several as a list, such as [openai/big, openai/small]" if is_in_list else "give each a budget"
        yield f"{path}: expected one pattern; {remedy}"
    elif pattern.lower() in ("all", "any"):
        yield f"{path}: this would be the name of one model; for all models, leave the key out"
    elif provider in providers and not model and not any(pattern in each.models for each in providers.values()):
        yield f"{path}: {provider!r} is a provider; for all its models, write {provider}/*"
    elif slash and not any(fnmatchcase(name, provider) for name in providers):
        # A budget's pattern also matches a model's own name, such as meta-llama/x, so only a near miss is a slip.
        is_near_miss = bool(get_close_matches(provider.lower(), map(str.lower, providers), cutoff=0.85))
        if is_in_list or is_near_miss:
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
