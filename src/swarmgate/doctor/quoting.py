"""Makes text from a server or a library fit to print. Such text often repeats the credential that it is about."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, unquote

from swarmgate.config import Config
from swarmgate.config.sites import as_list

HIDDEN = "[hidden]"
_READ_CHARACTERS_MAX = 20_000
_SHOWN_CHARACTERS_MAX = 240
_PIECE_LENGTH = 10  # A word that shares this many characters in a row with a secret is taken for a part of it.
_WORD = re.compile(r"[\w+/=%~*.-]+")
# A key with its middle masked still shows its ends. A long run of letters and digits may be a token that we never saw.
_LOOKS_SECRET = re.compile(r"\w\*{3}|\*{3}\w|(?=[a-zA-Z]*[0-9])[a-zA-Z0-9]{24}")
_PASSWORD_IN_URL = re.compile(r"://[^:@/]*:([^@]+)@|password=([^&]+)")
_PATH_IN_URL = re.compile(r"://[^/]*/(.+)")
_SECRET_SEGMENT_LENGTH_MIN = 12  # Shorter parts of a path are words such as `v1` and `anthropic`.


class Quoter:
    """Knows a config's secrets, and hides them and all that looks like one."""

    def __init__(self, config: Config) -> None:
        self._secrets: set[str] = set()
        self._pieces: set[str] = set()
        self.hide(_secrets_in(config))

    def hide(self, secrets: Iterable[str]) -> None:
        for secret in filter(None, secrets):
            for spelling in (secret, unquote(secret), quote(secret, safe="")):
                self._secrets.add(spelling)
                self._pieces.update(_pieces_of(spelling))

    def quote(self, text: object) -> str:
        """One short line. It is cut only after its secrets are hidden, since half of one would not be recognised."""
        line = str(text)[:_READ_CHARACTERS_MAX]
        for secret in sorted(self._secrets, key=len, reverse=True):
            if secret in line:
                line = re.sub(rf"(?<![a-zA-Z0-9]){re.escape(secret)}(?![a-zA-Z0-9])", HIDDEN, line)
        line = _WORD.sub(lambda word: HIDDEN if self._is_secret(word[0]) else word[0], line)
        line = " ".join("".join(character if character.isprintable() else " " for character in line).split())
        return line if len(line) <= _SHOWN_CHARACTERS_MAX else f"{line[:_SHOWN_CHARACTERS_MAX]}..."

    def _is_secret(self, word: str) -> bool:
        return not self._pieces.isdisjoint(_pieces_of(word)) or _LOOKS_SECRET.search(word[:1000]) is not None


def _pieces_of(text: str) -> Iterator[str]:
    return (text[start : start + _PIECE_LENGTH] for start in range(len(text) - _PIECE_LENGTH + 1))


def _secrets_in(config: Config) -> Iterator[str]:
    urls = [config.store or "", config.ledger.url or ""]
    for provider in config.providers.values():
        yield from as_list(provider.api_key or [])
        for url in filter(None, as_list(provider.base_url)):
            urls.append(url)
            path = _PATH_IN_URL.search(url)
            segments = re.split(r"[/?&=]", path[1]) if path else []
            yield from (segment for segment in segments if len(segment) >= _SECRET_SEGMENT_LENGTH_MIN)
    for url in urls:
        for in_login, in_query in _PASSWORD_IN_URL.findall(url):
            yield in_login or in_query
