"""Our bills for recorded real exchanges, beside those of genai-prices. The recordings lie under TEST_DATA_DIR."""

import asyncio
import sys
import tempfile
from collections import Counter

from benchmarks.common import show
from tests.support import exchanges
from tests.support.outside import DATA
from tests.support.reference_bills import DIFFERENCES, NO_USAGE, UNEXPLAINED, compare


def figures_of(replayed):
    answered = [each for each in replayed if each.exchange.is_answered]
    comparisons = [compare(each.exchange, each.record.dollars) for each in answered]
    differences = Counter(name for each in comparisons for name in each.differences)
    return {
        "exchanges": len(replayed),
        "passed unchanged": sum(not each.changes() for each in replayed),
        "only count tokens": sum(each.exchange.only_counts for each in replayed),
        "gated": sum(each.is_gated for each in replayed),
        "answered": len(answered),
        "usage read": sum(not each.record.usage.estimated for each in answered),
        "shown as unpriced": sum(each.record.unpriced for each in answered),
        "priced": sum(each.record.dollars is not None for each in answered),
        "equal to genai-prices": sum(each.is_equal for each in comparisons),
        **{f"differs: {name}": differences[name] for name in (*DIFFERENCES, NO_USAGE, UNEXPLAINED)},
    }


def main():
    rows = {}
    for name in exchanges.RECORDINGS:
        path = DATA / name
        if not path.exists():
            sys.exit(f"{path} is missing. Set TEST_DATA_DIR to the folder of the public data.")
        with tempfile.TemporaryDirectory() as data_dir:
            replayed = asyncio.run(exchanges.replay(exchanges.load(path), data_dir))
        for heading, figure in figures_of(replayed).items():
            rows.setdefault(heading, {})[path.name.partition(".")[0]] = figure
    show("Recorded exchanges", rows)


if __name__ == "__main__":
    main()
