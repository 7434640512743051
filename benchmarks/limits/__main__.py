"""Runs each case in a process of its own, and prints Markdown tables."""

import argparse
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import limits
from benchmarks.limits import connections, counts, growth, refusals  # noqa: F401 - They add their cases to CASES.
from benchmarks.limits.capped import CAP_MEGABYTES, Capped, cap_memory
from benchmarks.limits.cases import CASES
from benchmarks.limits.files import FILES
from swarmgate import config
from swarmgate.server import process
from tests.support.processes import swarmgate

GROWTH_MAX = 12  # for ten times the size: linear, and some noise
CPU_SECONDS_MIN = 0.5  # of a sample, since the clock ticks every 10 ms
CONFIG_GROWTH = "Models in a config"


def in_words(seconds):
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


async def past_in_gateway(case):
    async with Capped.started(**case.settings) as gateway:
        call = await case.prepare(gateway)
        began_at = time.perf_counter()
        got = await call
        seconds = time.perf_counter() - began_at
        is_expected = (
            case.expected.encode() in got.body if isinstance(case.expected, str) else got.status == case.expected
        )
        assert is_expected, f"{got.status} {got.body[:300]}"
        return case.answer, in_words(seconds), f"{gateway.peak_megabytes():.0f} MB"


def past_in_file(command, content, expected):
    with TemporaryDirectory() as folder:
        Path(folder, "file").write_bytes(content())
        began_at = time.perf_counter()
        ran = swarmgate(*command.split(), cwd=folder, preexec_fn=cap_memory)
        seconds = time.perf_counter() - began_at
    assert expected in " ".join(ran.stderr.split()), ran.stderr[-300:]
    return f"Exit {ran.returncode}", in_words(seconds), ""


async def cpu_seconds_at(prepare, size):
    async with Capped.started() as gateway:
        call = await prepare(gateway, size)
        assert (await call()).status == 200
        before, calls = gateway.cpu_seconds(), 0
        while calls < 5000 and (seconds := gateway.cpu_seconds() - before) < CPU_SECONDS_MIN:
            gateway.peer.seen.clear()
            await call()
            calls += 1
        return seconds / calls


def config_seconds(size):
    text, began_at = growth.config_of(size), time.process_time()
    config.parse(text)
    return time.process_time() - began_at


def grown(name):
    if name == CONFIG_GROWTH:
        size = 200
        usual, tenfold = (min(config_seconds(each) for _ in range(3)) for each in (size, 10 * size))
    else:
        prepare, size = growth.USUAL[name]
        usual, tenfold = (process.run(cpu_seconds_at(prepare, each)) for each in (size, 10 * size))
    assert tenfold <= GROWTH_MAX * usual, f"ten times the size takes {tenfold / usual:.1f} times the CPU"
    return f"{size:,}", f"{usual * 1000:.1f} ms", f"{tenfold / usual:.1f}"


def cells_of(name):
    """A case's figures, or None if it did not end as it should. Progress and causes go to standard error."""
    began_at = time.perf_counter()
    try:
        if name in CASES:
            cells = process.run(past_in_gateway(CASES[name]))
        elif name in FILES:
            cells = past_in_file(*FILES[name])
        else:
            cells = grown(name)
    except Exception:
        print(f"MISSED {name}: {traceback.format_exc(limit=-2)}", file=sys.stderr, flush=True)
        return None
    print(f"{name}: {', '.join(cells)} ({time.perf_counter() - began_at:.0f} s in all)", file=sys.stderr, flush=True)
    return cells


def run_all(names, at_once):
    waiting = [name for name in names if name in CASES and CASES[name].mostly_waits]
    working = [name for name in names if name not in waiting]
    # Each pool forks its processes at its first case, and they need the cases that have been registered here.
    with (
        ProcessPoolExecutor(max(1, len(waiting)), get_context("fork")) as for_waiting,
        ProcessPoolExecutor(at_once, get_context("fork")) as for_working,
    ):
        results = {name: for_waiting.submit(cells_of, name) for name in waiting}
        results |= {name: for_working.submit(cells_of, name) for name in working}
        return {name: results[name].result() for name in names}


def print_table(headings, names, results):
    rows = [(name, *(results[name] or ("MISSED", "", ""))) for name in names if name in results]
    if rows:
        print(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
        print(*(f"| {' | '.join(row)} |" for row in rows), "", sep="\n")


def main():
    parser = argparse.ArgumentParser(description=limits.__doc__)
    parser.add_argument("--only", action="append", help="words of the cases' names; it may be repeated")
    parser.add_argument("--at-once", type=int, default=1, help="cases that work at once; those that wait always do")
    options = parser.parse_args()
    past_limits = [*CASES, *FILES]
    growing = [*growth.USUAL, CONFIG_GROWTH]
    names = [name for name in past_limits + growing if any(words in name for words in options.only or [""])]
    if not names:
        parser.error("no case has those words in its name")
    results = run_all(names, options.at_once)
    print_table(
        (f"Past a limit, under a cap of {CAP_MEGABYTES} MB", "Answer", "In", "Peak memory"), past_limits, results
    )
    print_table(("Input", "Its usual size", "CPU a call", "At ten times the size, times that"), growing, results)
    misses = list(results.values()).count(None)
    print(f"{misses} misses.")
    sys.exit(bool(misses))


main()
