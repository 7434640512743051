"""Bounds the values of a label that callers or agents can make up, and lets the old ones go."""

from collections import OrderedDict
from collections.abc import Callable

IDLE_SECONDS = 900.0  # A value that has been unused for this long gives way to a new one.
GONE_SECONDS = 3_600.0  # One that names something that has gone expires after this long, even if there is room.
OTHER = "other"
EXPIRED = "(expired)"  # What the counts of all expired values are kept under. `Labels.shown` gives its public name.
_EXPIRED_PREFIX = "(expired "

Value = tuple[str, ...]  # Of one label, or of several that belong together.


class Labels:
    """The values that have series of their own. Any further one is counted as `other`.

    What an expired value has counted must stay somewhere, or the sum over all series would fall. Added to `other`, it
    would look to `rate()` like a burst of new calls. So it goes to a series `(expired 7)`, whose number changes
    whenever it takes more. No such series ever rises, and the sum never falls.
    """

    def __init__(
        self,
        values_max: int,
        now: Callable[[], float],
        on_expiry: Callable[[Value], None],
        is_gone: Callable[[Value], bool] | None = None,
    ) -> None:
        self._values_max = values_max
        self._now = now
        self._on_expiry = on_expiry
        self._is_gone = is_gone
        self._used_at: OrderedDict[Value, float] = OrderedDict()  # The longest unused first.
        self._expiries = 0

    def use(self, value: Value) -> Value:
        """The label under which to count something that happens now."""
        if value not in self._used_at and not self._make_room(takes_idle=True):
            return (OTHER,) * len(value)
        self._used_at[value] = self._now()
        self._used_at.move_to_end(value)
        return value

    def peek(self, value: Value) -> Value:
        """The label for something that is idle. It keeps no label alive, and takes none from another idle thing."""
        if value in self._used_at:
            return value
        is_gone = self._is_gone and self._is_gone(value)
        return self.use(value) if not is_gone and self._make_room(takes_idle=False) else (OTHER,) * len(value)

    def inherit(self, value: Value) -> Value:
        """The label under which to carry on what an earlier process has shown under this one."""
        number = value[0].removeprefix(_EXPIRED_PREFIX).removesuffix(")")
        if value[0].startswith(_EXPIRED_PREFIX) and number.isdecimal():
            self._expiries = max(self._expiries, int(number) + 1)
            return (EXPIRED,) * len(value)
        return value if set(value) == {OTHER} else self.use(value)

    def shown(self, value: Value) -> Value:
        return (f"{_EXPIRED_PREFIX}{self._expiries})",) * len(value) if value[0] == EXPIRED else value

    def expire_the_gone(self) -> None:
        unused_since = self._now() - GONE_SECONDS
        for value, used_at in list(self._used_at.items()):
            if used_at < unused_since and self._is_gone and self._is_gone(value):
                self._expire(value)

    def _make_room(self, *, takes_idle: bool) -> bool:
        if len(self._used_at) < self._values_max:
            return True
        leaving = next(filter(self._is_gone, self._used_at), None) if self._is_gone else None
        oldest, used_at = next(iter(self._used_at.items()))
        if leaving is None and takes_idle and self._now() - used_at >= IDLE_SECONDS:
            leaving = oldest
        if leaving is not None:
            self._expire(leaving)
        return leaving is not None

    def _expire(self, value: Value) -> None:
        del self._used_at[value]
        self._expiries += 1
        self._on_expiry(value)
