"""The ways in which a simulated provider counts against a limit. They share no code with the gates that they test."""

import math
from abc import ABC, abstractmethod
from collections import deque


class Meter(ABC):
    """A limit of `size` in each `seconds`. `advance` must be called before anything else is asked at a new time."""

    def __init__(self, size: float, seconds: float) -> None:
        self.size = size
        self.seconds = seconds
        self.used = 0.0
        self._now = 0.0

    @property
    def remaining(self) -> float:
        return max(0.0, self.size - self.used)

    @abstractmethod
    def advance(self, now: float) -> None: ...

    @abstractmethod
    def seconds_until_left(self, amount: float) -> float:
        """Until this much is left, if nothing more is charged."""

    def charge(self, amount: float) -> None:
        self.used += amount


class Bucket(Meter):
    """It refills steadily."""

    def advance(self, now: float) -> None:
        self.used = max(0.0, min(self.size, self.used) - (now - self._now) * self.size / self.seconds)
        self._now = now

    def seconds_until_left(self, amount: float) -> float:
        return max(0.0, amount - self.remaining) * self.seconds / self.size


class FixedWindow(Meter):
    """It is emptied all at once, by the clock."""

    def __init__(self, size: float, seconds: float, offset_seconds: float) -> None:
        super().__init__(size, seconds)
        self._ends_at = offset_seconds

    def advance(self, now: float) -> None:
        if now >= self._ends_at:
            self._ends_at += self.seconds * (1 + math.floor((now - self._ends_at) / self.seconds))
            self.used = 0.0
        self._now = now

    def seconds_until_left(self, amount: float) -> float:
        return 0.0 if amount <= self.remaining else self._ends_at - self._now


class SlidingWindow(Meter):
    """Each charge counts for exactly `seconds`."""

    def __init__(self, size: float, seconds: float) -> None:
        super().__init__(size, seconds)
        self._charges: deque[tuple[float, float]] = deque()  # When each one lapses, and its amount.

    def advance(self, now: float) -> None:
        while self._charges and self._charges[0][0] <= now:
            _, amount = self._charges.popleft()
            self.used = self.used - amount if self._charges else 0.0
        self._now = now

    def charge(self, amount: float) -> None:
        super().charge(amount)
        self._charges.append((self._now + self.seconds, amount))

    def seconds_until_left(self, amount: float) -> float:
        if amount <= self.remaining:
            return 0.0
        # Only the newest charges can stay, and they are few even when refusals have piled up.
        staying = 0.0
        for lapses_at, charged in reversed(self._charges):
            staying += charged
            if staying > self.size - amount:
                return lapses_at - self._now
        return 0.0
