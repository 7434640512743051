"""What a worker says about its context, kept within what a gateway takes."""

import logging
import math
from contextlib import suppress
from typing import Any

from swarmgate.client.headers import ContextKeys, context_keys
from swarmgate.dialects.bodies import Json

WARM_KEYS_MAX = 256
KEY_LENGTH_MAX = 200

log = logging.getLogger("swarmgate")


class ContextReport:
    """A worker's latest report. Every renewal carries it, so a value that was refused would cost the registration."""

    def __init__(self, name: str) -> None:
        self.members: Json = {}
        self._name = name
        self._warned_of: set[str] = set()

    def update(self, used: object, size: object, warm: ContextKeys) -> None:
        known_used = _amount(used)
        if known_used is None:
            self._warn_once("`used` is not a finite number of 0 or more, so 0 is reported")
        known_size = _amount(size) or None
        if known_size is None and size is not None:
            self._warn_once("`max` is not a finite number above 0, so none is reported")
        keys = list(dict.fromkeys(context_keys(warm)))
        short_keys = [key for key in keys if len(key) <= KEY_LENGTH_MAX]
        if short_keys != keys:
            self._warn_once(f"warm keys of more than {KEY_LENGTH_MAX} characters, once escaped, are left out")
        if len(short_keys) > WARM_KEYS_MAX:
            self._warn_once(f"only the first {WARM_KEYS_MAX} warm keys are reported")
        self.members = {"used": known_used or 0, "max": known_size, "warm": short_keys[:WARM_KEYS_MAX]}

    def _warn_once(self, mending: str) -> None:
        """A worker may report after every job."""
        if mending not in self._warned_of:
            self._warned_of.add(mending)
            log.warning("In report_context of %s, %s.", self._name, mending)


def _amount(given: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= (amount := float(given)) < math.inf:
            return amount
    return None
