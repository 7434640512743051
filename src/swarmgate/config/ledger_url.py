"""The URL of a ledger in PostgreSQL.

A slip in a URL can put a piece of its password in any other part, and libpq's errors quote those parts. So the URL is
read here, strictly, and libpq gets only the parts of one that is sound. No message here quotes any of it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec
from urllib.parse import unquote

from swarmgate.config.values import suggestion

_SCHEMES = ("postgresql", "postgres")
_FORM = "postgresql://user:password@host:5432/database"
_ESCAPING = "In a password, write @ / ? & and % as %40 %2F %3F %26 and %25"
_AFTER_SCHEME = re.compile(
    r"((?P<user>[^:@/?]*)(:(?P<password>[^@/?]*))?@)?"
    r"(?P<hosts>[^@/?]*)"
    r"(/(?P<dbname>[^@/?&=:;#\s]*))?"
    r"(\?(?P<query>.*))?"
)
_HOST = re.compile(r"(\[(?P<ipv6>[\w:.%]+)\]|(?P<name>[\w.%-]*))(:(?P<port>[0-9]{1,5}))?")
_SEARCH_PATH = re.compile(r"search_path=([^\s,]+)")


@dataclass(frozen=True)
class PostgresUrl:
    """Prints without its user, password and options."""

    url: str = field(repr=False)

    @property
    def parameters(self) -> dict[str, str]:
        """By libpq's names. Raises ValueError."""
        scheme, _, rest = self.url.strip().partition("://")
        if scheme.lower() not in _SCHEMES:
            raise ValueError(f"expected a URL such as {_FORM}")
        parts = _AFTER_SCHEME.fullmatch(rest)
        # With no path before it, an '@' in the query may as well end a password that has a '?' in it.
        if parts is None or (parts["dbname"] is None and "@" in (parts["query"] or "")):
            raise ValueError(f"expected {_FORM}. {_ESCAPING}")
        found = {name: parts[name] for name in ("user", "password", "dbname")}
        found |= _read_hosts(parts["hosts"]) | _read_query(parts["query"] or "")
        return {name: unquote(value) for name, value in found.items() if value}

    def __str__(self) -> str:
        try:
            parameters = self.parameters
        except ValueError:
            return "a malformed PostgreSQL URL"
        hosts = [f"[{host}]" if ":" in host else host for host in parameters.get("host", "").split(",")]
        ports = parameters.get("port", "").split(",")
        places = [f"{host}:{port}" if port else host for host, port in zip(hosts, ports * len(hosts), strict=False)]
        schema = _SEARCH_PATH.search(parameters.get("options", ""))
        database = f"postgresql://{','.join(places)}/{parameters.get('dbname', '')}"
        return f"{database} (schema {schema[1]})" if schema else database


def is_meant_as_url(text: str) -> bool:
    """Such a text must never be taken for a file's name, since messages quote those."""
    return "://" in text or "password=" in text or re.match(r"postgres(ql)?:", text, re.IGNORECASE) is not None


def mistakes_about_ledger_url(url: str, path: str = "ledger.url") -> Iterator[str]:
    try:
        parameters = PostgresUrl(url).parameters
    except ValueError as cause:
        yield f"{path}: {cause}"
        return
    if find_spec("psycopg") is None:
        yield f"{path}: needs a library that is not installed. Run: pip install 'swarmgate[postgres]'"
        return
    try:
        from psycopg.pq import Conninfo
    except ImportError:  # It is there, but without the libpq that its `binary` extra brings.
        yield f"{path}: needs libpq, which is not installed. Run: pip install 'swarmgate[postgres]'"
        return
    known = [option.keyword.decode() for option in Conninfo.get_defaults()]
    for name in parameters.keys() - known:
        yield f"{path}: has an option that PostgreSQL does not know; {suggestion(name, known)}"


def _read_hosts(text: str) -> dict[str, str]:
    hosts = []
    ports = []
    for place in text.split(","):
        parts = _HOST.fullmatch(place)
        if parts is None or not 0 < int(parts["port"] or 1) < 65_536:
            raise ValueError(f"a host is not written as host or host:port, as in {_FORM}. {_ESCAPING}")
        hosts.append(parts["ipv6"] or parts["name"])
        ports.append(parts["port"] or "")
    return {"host": ",".join(hosts), "port": ",".join(ports)}


def _read_query(query: str) -> dict[str, str]:
    options = {}
    for pair in filter(None, query.split("&")):
        name, equals, value = pair.partition("=")
        if not equals or "password=" in value:
            raise ValueError(f"expected its options as ?name=value&name=value. {_ESCAPING}")
        options[name] = value
    return options
