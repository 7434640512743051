"""Finds the agents and paths that keep failing while others get through. Their errors then count for nothing."""

from typing import NamedTuple

from swarmgate.core import tuning
from swarmgate.core.health.attempts import Origin, SentAttempt

SUSPECTS_MAX = 256
_FORGET_SECONDS = 600.0


class _Record(NamedTuple):
    """One suspect's refusals since it last had a call accepted."""

    refusals: int
    strikes: int
    since: float  # When its first refused attempt was sent, or the one that gave its last strike.
    refused_at: float


class Suspects:
    """A strike is a refusal after which somebody else was accepted, and the suspect was refused again.

    So an outage or a closed window gives nobody a strike, however long it lasts. One acceptance clears a suspect.
    """

    def __init__(self) -> None:
        self._records: dict[str, _Record] = {}  # By name, the least lately refused first.

    def note_refusal(self, sent: SentAttempt, latest_accepted: SentAttempt | None, now: float) -> None:
        for name in _names_of(sent.origin):
            before = self._records.pop(name, None)
            if before is None or now - before.refused_at > _FORGET_SECONDS:
                record = _Record(1, 0, sent.at, now)
            elif latest_accepted is None or latest_accepted.at <= before.since:
                record = before._replace(refusals=before.refusals + 1, refused_at=now)
            elif name in _names_of(latest_accepted.origin):
                record = _Record(1, 0, sent.at, now)
            else:
                record = _Record(before.refusals + 1, before.strikes + 1, sent.at, now)
            self._records[name] = record
        while len(self._records) > SUSPECTS_MAX:
            del self._records[next(iter(self._records))]

    def note_accepted(self, origin: Origin) -> None:
        if self._records:
            for name in _names_of(origin):
                self._records.pop(name, None)

    def refusals(self, origin: Origin) -> int:
        return max((record.refusals for record in self._records_of(origin)), default=0)

    def strikes(self, origin: Origin) -> int:
        return max((record.strikes for record in self._records_of(origin)), default=0)

    def is_held_apart(self, origin: Origin) -> bool:
        return self.strikes(origin) >= tuning.STRIKES_TO_HOLD_APART

    def held_apart(self, now: float) -> list[str]:
        """The most lately refused first."""
        return [
            name
            for name, record in reversed(self._records.items())
            if record.strikes >= tuning.STRIKES_TO_HOLD_APART and now - record.refused_at <= _FORGET_SECONDS
        ]

    def _records_of(self, origin: Origin) -> list[_Record]:
        return [self._records[name] for name in _names_of(origin) if name in self._records]


def _names_of(origin: Origin) -> list[str]:
    return [name for name in (origin.agent, origin.path) if name]
