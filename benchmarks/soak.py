import argparse
import logging
import sys
from collections import Counter

import uvloop

from benchmarks.common import show
from tests import soak
from tests.soak import audit
from tests.soak.run import Soak
from tests.soak.settings import FEATURES, drawn_features
from tests.soak.traffic import MODEL_KINDS

# Memory rises while the survivor's tables fill, and some keep an entry for ten minutes. The third quarter comes later.
MINUTES_TO_JUDGE_MEMORY = 20


def listed(counts):
    return ", ".join(f"{name} ({count:,})" for name, count in counts.most_common())


def show_endings(result):
    endings = [ending for ending, _ in Counter(call.reason or call.ending for call in result.calls).most_common()]
    counts = Counter((call.kind, call.reason or call.ending) for call in result.calls)
    kinds = sorted({call.kind for call in result.calls})
    show("Ending", {ending: {kind: f"{counts[kind, ending]:,}" for kind in kinds} for ending in endings})
    rows = [row for call in result.calls for row in result.rows[call.name]]
    print(f"{len(result.calls):,} calls: {listed(Counter(call.ending for call in result.calls))}.")
    print(f"{len(rows):,} rows in the ledger. {len(result.observed_calls):,} calls were made while observing.")
    deployments = Counter(row.deployment for row in rows if row.outcome == "ok" and row.deployment)
    print(f"Answers came from: {listed(deployments)}.\n")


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
    names = [call.name for call in result.calls if call.kind in MODEL_KINDS]
    answered = {name: row for name in names for row in result.rows[name] if row.outcome == "ok"}
    exact = {name: row for name, row in answered.items() if not row.includes_a_lost_attempt}
    counted = {
        "Ledger": [(row.input_tokens, row.output_tokens) for row in exact.values()],
        "Provider": [bill for name in exact for bill in result.billed.get(name, ())],
    }
    rows = {name: {"Answers": f"{len(b):,}", "Tokens": f"{sum(map(sum, b)):,}"} for name, b in counted.items()}
    show("Callers that stayed", rows)
    print(f"{len(answered) - len(exact):,} more were also charged an estimate for an attempt that was lost.\n")


def show_budgets(result):
    rows = {}
    for name, is_troubled in (("With the store, and no kill", False), ("Through an outage or a kill", True)):
        pots = [pot for pot in result.pots if pot.is_troubled == is_troubled]
        rows[name] = {
            "Pots": len(pots),
            "That refused": sum(pot.has_refused for pot in pots),
            "Over their cap": sum(pot.billed > 1 + 1e-9 for pot in pots),
            "Most billed, of the cap": f"{max((pot.billed for pot in pots), default=0):.0%}",
        }
    show("Small budgets", rows)
    print(f"A lasting budget has counted {result.counted_tokens:,.0f} tokens, and the ledger {result.ledger_tokens:,}.")


def show_the_rest(result):
    order = result.order
    print(f"Priority order was watched for {order['sent']:,} queued calls, in {order['rounds']:,} rounds.")
    print(f"Of the {order['calm']:,} that were sent in calm, {order['passed']:,} passed a call on the other node.")
    if seconds := result.seconds_let_in:
        print(f"{len(seconds):,} keys were made and revoked. None was taken more than {max(seconds):.2f} s after that.")
    if result.scores:
        statuses = listed(Counter(score.status for score in result.scores))
        print(f"Scores, by status: {statuses}. They gave {sum(score.outcomes for score in result.scores):,} outcomes.")
    print(f"Troubles: {listed(result.troubles)}.")


def run(seed, features, options):
    print(f"Seed {seed}, with {', '.join(features) or 'no features'}\n")
    result = uvloop.run(Soak(seed, features, options.callers).run(options.minutes * 60, options.calm_seconds))
    for show_part in (show_endings, show_quarters, show_bills, show_budgets, show_the_rest):
        show_part(result)
    complaints = result.complaints
    if options.minutes >= MINUTES_TO_JUDGE_MEMORY:
        complaints += audit.growth("memory", result.megabytes, slack=0)
        complaints += audit.growth("open files", result.open_files, slack=10)
    print(*complaints[:30], f"{len(complaints):,} complaints.\n", sep="\n", flush=True)
    return complaints


def main():
    parser = argparse.ArgumentParser(description=soak.__doc__.partition("\n")[0])
    parser.add_argument("--minutes", type=float, default=MINUTES_TO_JUDGE_MEMORY, help="for each run")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--callers", type=int, default=48)
    parser.add_argument("--calm-seconds", type=float, default=15, help="between troubles")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--features", nargs="*", choices=FEATURES, default=FEATURES, help="all of them by default")
    choice.add_argument("--mixes", type=int, help="run this many seeds, each with a random choice of the features")
    options = parser.parse_args()
    logging.getLogger("a2a").setLevel(logging.CRITICAL)  # its agents fail on purpose
    runs = {options.seed: options.features}
    if options.mixes:
        runs = {seed: drawn_features(seed) for seed in range(options.seed, options.seed + options.mixes)}
    complaints = [complaint for seed, features in runs.items() for complaint in run(seed, features, options)]
    sys.exit(bool(complaints))


if __name__ == "__main__":
    main()
