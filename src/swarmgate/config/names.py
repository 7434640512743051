"""What names and URLs in a config may look like."""

import re
from collections.abc import Iterator
from urllib.parse import urlsplit

# What a provider, a tool, an agent, a team or a key may be called.
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
NAME_HINT = "use letters, digits, '.', '_' and '-'"


def mistakes_about_url(path: str, url: str, schemes: tuple[str, ...] = ("http", "https")) -> Iterator[str]:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in schemes and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        beginnings = " or ".join(f"{scheme}://" for scheme in schemes)
        yield f"{path}: expected a URL that begins with {beginnings}"
