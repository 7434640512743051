import argparse
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import limits
from benchmarks.common import show
from benchmarks.limits import growth, refusals
from benchmarks.limits.capped import CAP_MEGABYTES, Capped, cap_memory
from swarmgate import config
from swarmgate.server import process
from tests.support.processes import swarmgate

GROWTH_MAX = 12  # for ten times the size: linear, and some noise
CPU_SECONDS_MIN = 0.5  # of a sample, since the clock ticks every 10 ms
misses = []


async def past(name):
    prepare, expected, settings = refusals.CASES[name]
    async with Capped.started(**settings) as gateway:
        call = await prepare(gateway)
        began_at = time.perf_counter()
        got = await call
        seconds = time.perf_counter() - began_at
        if not (got.status == expected or (isinstance(expected, str) and expected.encode() in got.body)):
            misses.append(f"{name}: {got.status} {got.body[:200]}")
        answer = str(got.status) if isinstance(expected, int) else "A2A error"
        return {
            "Answer": answer,
            "In": f"{seconds * 1000:,.0f} ms",
            "Peak memory": f"{gateway.peak_megabytes():.0f} MB",
        }


def past_in_file(name):
    command, content, expected = refusals.FILES[name]
    with TemporaryDirectory() as folder:
        Path(folder, "file").write_bytes(content)
        began_at = time.perf_counter()
        ran = swarmgate(command, "file", cwd=folder, preexec_fn=cap_memory)
    if expected not in ran.stderr:
        misses.append(f"{name}: {ran.stderr[-200:]}")
    return {"Answer": f"exit {ran.returncode}", "In": f"{(time.perf_counter() - began_at) * 1000:,.0f} ms"}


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


def grown(name, size, usual, tenfold):
    if tenfold > GROWTH_MAX * usual:
        misses.append(f"{name}: worse than linear")
    return {"Usual": f"{size:,}", "CPU": f"{usual * 1000:.1f} ms", "At ten times": f"{tenfold / usual:.1f} times"}


def main():
    parser = argparse.ArgumentParser(description=limits.__doc__)
    parser.add_argument("--only", default="", help="words of the cases' names")
    only = parser.parse_args().only
    rows = {name: process.run(past(name)) for name in refusals.CASES if only in name}
    rows |= {name: past_in_file(name) for name in refusals.FILES if only in name}
    show(f"Under a cap of {CAP_MEGABYTES} MB", rows)
    rows = {
        name: grown(name, size, *(process.run(cpu_seconds_at(prepare, each)) for each in (size, 10 * size)))
        for name, (prepare, size) in growth.USUAL.items()
        if only in name
    }
    if only in (name := "Models in a config"):
        rows[name] = grown(name, 200, *(min(config_seconds(size) for _ in range(3)) for size in (200, 2000)))
    show("Growth", rows)
    print(*misses, f"{len(misses)} misses.", sep="\n")
    sys.exit(bool(misses))


main()
