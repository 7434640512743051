import argparse
import logging
import sys
from collections import Counter

import uvloop

from benchmarks import soak
from benchmarks.common import show
from benchmarks.soak import audit
from benchmarks.soak.run import SURVIVOR, Soak


def report(result):
    endings = {kind: Counter() for kind in sorted({call.kind for call in result.calls})}
    for call in result.calls:
        endings[call.kind][call.ending] += 1
    show(
        f"{len(result.calls):,} calls",
        {kind: {e: f"{n:,}" for e, n in counts.items()} for kind, counts in endings.items()},
    )
    samples = {"Megabytes": result.megabytes, "Open files": result.open_files}
    quarters = {name: enumerate(audit.by_quarter(taken), 1) for name, taken in samples.items()}
    show(
        "The survivor, by quarter",
        {name: {str(n): f"{value:.0f}" for n, value in row} for name, row in quarters.items()},
    )
    ours = [call.name for call in result.calls if call.node == SURVIVOR and call.kind in ("chat", "messages")]
    counted = {
        "Ledger": [row[1:] for name in ours for row in result.rows[name] if row[0] == "ok"],
        "Provider": [
            bill for name in ours for bill in result.billed.get(name, ()) if result.rows[name][0][0] != "left"
        ],
    }
    totals = {
        name: {"Answers": f"{len(rows):,}", "Tokens": f"{sum(map(sum, rows)):,}"} for name, rows in counted.items()
    }
    show("Callers that stayed", totals)
    print("Troubles:", ", ".join(f"{name} ({count})" for name, count in Counter(result.troubles).items()))


def main():
    parser = argparse.ArgumentParser(description=soak.__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.getLogger("a2a").setLevel(logging.CRITICAL)  # its agents fail on purpose
    result = uvloop.run(Soak(options.seed).run(options.minutes * 60, calm_seconds=15))
    report(result)
    complaints = [
        *result.complaints,
        *audit.growth("memory", result.megabytes, slack=0),
        *audit.growth("open files", result.open_files, slack=10),
    ]
    print(*complaints[:30], f"{len(complaints):,} complaints.", sep="\n")
    sys.exit(bool(complaints))


main()
