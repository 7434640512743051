"""The samples of all the workers of one `serve`, so that whichever of them is scraped can give them all.

They are kept in shared memory, which needs neither the store nor a disk, and outlives a worker that dies.
"""

import mmap
import os
import zlib
from collections.abc import Container, Iterator
from contextlib import suppress

import msgspec
from msgspec import Struct

# A metric's name, the values of its labels, and its value.
Sample = tuple[str, tuple[str, ...], float]

_HALF_BYTES = 4_000_000  # Several times what the bounds on labels allow. Pages that are never written take no memory.
_LENGTH_BYTES = 4
_READS_MAX = 5


class _Report(Struct):
    """All that the workers in one seat have counted, and the gauges of the latest."""

    process: str
    counts: list[Sample]
    gauges: list[Sample]


class Seat:
    """The memory of one worker, and of those that replace it. Make it before the workers are forked.

    A worker writes the half that is not in use, and then names that half in the first byte. So one that is killed
    as it writes leaves its last report whole.
    """

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 1 + 2 * _HALF_BYTES)

    def write(self, report: _Report) -> None:
        packed = zlib.compress(msgspec.msgpack.encode(report), 1)
        if _LENGTH_BYTES + len(packed) > _HALF_BYTES:
            raise ValueError(f"A worker's metrics take more than {_HALF_BYTES:,} bytes.")
        half = 1 - self._memory[0]
        start = 1 + half * _HALF_BYTES
        self._memory[start : start + _LENGTH_BYTES + len(packed)] = len(packed).to_bytes(_LENGTH_BYTES) + packed
        self._memory[0] = half

    def read(self) -> _Report | None:
        """None until a worker has written."""
        for _ in range(_READS_MAX):
            start = 1 + self._memory[0] * _HALF_BYTES + _LENGTH_BYTES
            length = int.from_bytes(self._memory[start - _LENGTH_BYTES : start])
            if not length:
                return None
            with suppress(zlib.error):  # Its worker has written twice while we read, which the checksum shows.
                return msgspec.msgpack.decode(zlib.decompress(self._memory[start : start + length]), type=_Report)
        return None


class Worker:
    """One worker's part in the metrics. It carries on the counts, and the label `process`, of the one it replaces."""

    def __init__(self, seats: list[Seat], number: int) -> None:
        self._seat = seats[number]
        self._other_seats = [seat for seat in seats if seat is not self._seat]
        inherited = self._seat.read() or _Report(str(os.getpid()), [], [])
        self.process = inherited.process
        self.inherited_counts = inherited.counts

    def share(self, counts: list[Sample], gauges: list[Sample]) -> None:
        """Share before any scrape is answered. The next scrape may reach another worker, which must not show less."""
        self._seat.write(_Report(self.process, counts, gauges))

    def with_other_workers(
        self, counts: list[Sample], gauges: list[Sample], of_one_node: Container[str]
    ) -> list[Sample]:
        """Of the gauges `of_one_node` the lowest is given. Others speak for all nodes, so its own are the freshest."""
        self.share(counts, gauges)
        samples = list(counts)
        levels = {(name, labels): value for name, labels, value in gauges}
        for report in self._other_reports():
            samples += report.counts
            for name, labels, value in report.gauges:
                known = levels.setdefault((name, labels), value)
                if name in of_one_node:
                    levels[name, labels] = min(known, value)
        return samples + _samples_in(levels)

    def _other_reports(self) -> Iterator[_Report]:
        return filter(None, (seat.read() for seat in self._other_seats))


def _samples_in(values: dict[tuple[str, tuple[str, ...]], float]) -> list[Sample]:
    return [(name, labels, value) for (name, labels), value in values.items()]
