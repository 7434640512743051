"""`python -m benchmarks.upgrade OLD_PYTHON [PART]...`, where OLD_PYTHON is that of an environment with the old release.

The parts are `restart`, `going_back`, `together`, `libraries`, `quotas` and `rolling`. All of them take about six
minutes. The exit status is 1 if something that should hold does not.
"""

import sys
from contextlib import AsyncExitStack

import uvloop

from benchmarks.upgrade.libraries import libraries
from benchmarks.upgrade.load import quotas, rolling
from benchmarks.upgrade.restart import going_back, restart
from benchmarks.upgrade.together import together
from benchmarks.upgrade.trial import Trial

PARTS = {part.__name__: part for part in (restart, going_back, together, libraries, quotas, rolling)}


async def main(old_python, *names):
    failures = 0
    for name in names or PARTS:
        async with AsyncExitStack() as stack:
            trial = Trial(stack, old_python)
            await PARTS[name](trial)
            trial.check_logs()
            failures += trial.failures
    print(f"{failures} checks failed.")
    return min(1, failures)


if __name__ == "__main__":
    sys.exit(uvloop.run(main(*sys.argv[1:])) if sys.argv[1:] else __doc__)
