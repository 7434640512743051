"""Counts the POSTs that have gone to a provider without passing a gate, since any of them may have cost money."""

import logging
import re
from collections import Counter
from collections.abc import Callable

from swarmgate.telemetry.labels import OTHER, Labels, Value

PATHS_MAX = 100
_PATH_LENGTH_MAX = 120
# A segment with a digit in it is an id or a name, unless it is a version. What follows a colon is a method.
_ID = re.compile(r"(?<=/)(?!v\d\w{0,6}(?:/|$))[^/:]*\d[^/:]*(?::\d[^/:]*)?")

log = logging.getLogger(__name__)


class UngatedPosts:
    """Since the node started, by provider and path. All the things that one path can name are counted together.

    When there are too many paths, one that has long been idle gives way, and its count goes to `other`.
    """

    def __init__(self, now: Callable[[], float]) -> None:
        self.observers: list[Callable[[str, str], None]] = []  # Each is told the provider and the path of every POST.
        self._paths = Labels(PATHS_MAX, now, self._count_as_other)
        self.counts: Counter[tuple[str, str]] = Counter()

    def add(self, provider: str, raw_path: str, *, is_harmless: bool) -> None:
        """`raw_path` is still encoded, and so holds nothing that could forge a line of the log."""
        path = _ID.sub("{id}", f"/{raw_path[: 4 * _PATH_LENGTH_MAX]}")[:_PATH_LENGTH_MAX]
        for observer in self.observers:
            observer(provider, path)
        _, path = self._paths.use((provider, path))
        if (provider, path) not in self.counts and not is_harmless:
            log.warning("POST %s at %s passes no gate, so no limit, budget or ledger counts it.", path, provider)
        self.counts[provider, path] += 1

    def _count_as_other(self, expired: Value) -> None:
        provider, path = expired
        self.counts[provider, OTHER] += self.counts.pop((provider, path))
