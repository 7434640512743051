"""How a process's file descriptors are divided, so that the queue is full before they run out.

Every connection takes one. Of a limit of 1,024:

     48   the process itself: the event loop, the ledger, the store, the embedder's files and name look-ups
     96   idle connections to other servers, in three pools
    704   352 calls, each with its caller's connection and one to its model, tool or agent
    176   callers that have no call open: they are idle, or still sending, or about to be refused

A call that waits uses only its caller's connection. Its second descriptor is kept for it all the same, because
a gate may grant all its waiting calls at once, as it does when a pause ends.
"""

import sys
from dataclasses import dataclass
from functools import cached_property

_WHERE_UNLIMITED = 1_048_576
_FOR_THE_PROCESS = 48
_POOLS = 3  # One is for models and tools, and two are for agents.
_SPARE_CALLERS_MAX = 1024
_CALLS_MIN = 4


@dataclass(frozen=True)
class DescriptorBudget:
    """The most that a gateway may have open of each kind, under a limit on descriptors."""

    limit: int

    @cached_property
    def idle_per_pool(self) -> int:
        return self.limit // 32

    @cached_property
    def spare_callers(self) -> int:
        return max(1, min(self._for_calls_and_callers // 5, _SPARE_CALLERS_MAX))

    @cached_property
    def calls(self) -> int:
        return max(_CALLS_MIN, (self._for_calls_and_callers - self.spare_callers) // 2)

    @cached_property
    def callers(self) -> int:
        return self.calls + self.spare_callers

    @cached_property
    def _for_calls_and_callers(self) -> int:
        return self.limit - _FOR_THE_PROCESS - _POOLS * self.idle_per_pool


def budget_of_this_process() -> DescriptorBudget:
    if sys.platform == "win32":
        return DescriptorBudget(_WHERE_UNLIMITED)
    import resource

    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return DescriptorBudget(_WHERE_UNLIMITED if soft == resource.RLIM_INFINITY else soft)
