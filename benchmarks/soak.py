import argparse
import logging
import sys
from collections import Counter

import uvloop

from benchmarks.common import show
from tests import soak
from tests.soak import audit
from tests.soak.run import SURVIVOR, Soak


def show_endings(calls):
    endings = {kind: Counter() for kind in sorted({call.kind for call in calls})}
    for call in calls:
        endings[call.kind][call.reason or call.ending] += 1
    rows = {kind: {ending: f"{n:,}" for ending, n in counts.items()} for kind, counts in endings.items()}
    show(f"{len(calls):,} calls", rows)


def show_quarters(result):
    size = len(result.calls) // 4
    quarters = (result.calls[size * number :][:size] for number in range(4))
    figures = {
        "Megabytes of the survivor": audit.by_quarter(result.megabytes),
        "Its open files": audit.by_quarter(result.open_files),
        "Percent of calls answered": [100 * sum(call.ending == "answered" for call in q) / size for q in quarters],
    }
    show(
        "By quarter", {name: {str(n): f"{each:.0f}" for n, each in enumerate(row, 1)} for name, row in figures.items()}
    )


def show_bills(result):
    ours = [call.name for call in result.calls if call.node == SURVIVOR and call.kind in ("chat", "messages")]
    stayed = {name: result.rows[name][0] for name in ours if result.rows[name]}
    stayed = {name: row for name, row in stayed.items() if row.outcome != "left"}
    exact = {name: row for name, row in stayed.items() if not row.includes_a_lost_attempt}
    counted = {
        "Ledger": [(row.input_tokens, row.output_tokens) for row in exact.values() if row.outcome == "ok"],
        "Provider": [bill for name in exact for bill in result.billed.get(name, ())],
    }
    rows = {name: {"Answers": f"{len(b):,}", "Tokens": f"{sum(map(sum, b)):,}"} for name, b in counted.items()}
    show("Callers that stayed", rows)
    print(f"{len(stayed) - len(exact):,} more were also charged an estimate for an attempt that was lost.\n")


def main():
    parser = argparse.ArgumentParser(description=soak.__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.getLogger("a2a").setLevel(logging.CRITICAL)  # its agents fail on purpose
    result = uvloop.run(Soak(options.seed).run(options.minutes * 60, calm_seconds=15))
    show_endings(result.calls)
    show_quarters(result)
    show_bills(result)
    print("Troubles:", ", ".join(f"{name} ({count})" for name, count in Counter(result.troubles).items()))
    complaints = [
        *result.complaints,
        *audit.growth("memory", result.megabytes, slack=0),
        *audit.growth("open files", result.open_files, slack=10),
    ]
    print(*complaints[:30], f"{len(complaints):,} complaints.", sep="\n")
    sys.exit(bool(complaints))


main()
