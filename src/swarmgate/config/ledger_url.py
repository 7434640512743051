"""The URL of a ledger in PostgreSQL."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import urlsplit

SCHEMES = ("postgresql", "postgres")


@dataclass(frozen=True)
class PostgresUrl:
    """Prints without its password."""

    url: str = field(repr=False)

    def __str__(self) -> str:
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def mistakes_about_ledger_url(url: str) -> Iterator[str]:
    if url.partition("://")[0] not in SCHEMES:
        yield "ledger.url: expected a URL that begins with postgresql://"
