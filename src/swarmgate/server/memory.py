"""How the gateway's own process keeps its memory. A program that embeds Swarmgate is left to its own settings."""

import ctypes
import gc
import sys

_LARGEST_BLOCK_BYTES = 30_000_000
_M_ARENA_MAX = -8  # From glibc's malloc.h.


def share_one_heap() -> None:
    """Call this before any thread starts.

    glibc deals threads out over eight heaps for each core, and each heap stays as large as it ever was. So a job that
    needs a few megabytes for a moment would, over the hours, leave that much unused in every one of them.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):  # musl has none.
        mallopt(_M_ARENA_MAX, 1)


def tune_for_serving() -> None:
    gc.freeze()  # What has been loaded by this point is never freed.
    # glibc keeps free memory up to twice the size of the largest block that it has seen freed, so we free a large
    # one. Otherwise it returns each large body's pages to the system, and faulting them in doubles the next's cost.
    bytes(_LARGEST_BLOCK_BYTES)
