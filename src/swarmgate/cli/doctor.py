"""`swarmgate doctor`."""

import logging
from collections import Counter
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer

from swarmgate.cli.options import BAD_USAGE, AsJson, ConfigFile
from swarmgate.cli.output import fail, print_json, printable
from swarmgate.config import ConfigError, load
from swarmgate.doctor.findings import Finding, Verdict

_SECONDS_MAX = 600
_VERDICT_WIDTH = max(map(len, Verdict))


def doctor(
    file: Annotated[Path | None, typer.Argument(help="The same as --config.")] = None,
    config: ConfigFile = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="The most that each check may take.")] = 15,
    as_json: AsJson = False,
) -> None:
    """Check that a config's providers, store and ledger answer. It makes no call that costs money."""
    import asyncio

    from swarmgate.doctor.examination import examine

    if file and config:
        fail("Name the config once: as FILE, or with --config.", BAD_USAGE)
    if not 0 < timeout <= _SECONDS_MAX:
        fail(f"--timeout: expected more than 0 seconds, and at most {_SECONDS_MAX}.", BAD_USAGE)
    logging.disable()  # The clouds' libraries log their failures whole, and the findings tell them without secrets.
    # The findings are printed before the loop closes, since that waits for any name look-up that hangs.
    with asyncio.Runner() as runner:
        try:
            findings = runner.run(examine(load(file or config), timeout))
        except ConfigError as error:
            findings = [Finding("config", Verdict.FAILED, mistake) for mistake in error.mistakes]
        has_failed = any(finding.verdict is Verdict.FAILED for finding in findings)
        if as_json:
            print_json({"ok": not has_failed, "findings": [asdict(finding) for finding in findings]})
        else:
            _print(findings)
    raise typer.Exit(1 if has_failed else 0)


def _print(findings: list[Finding]) -> None:
    for subject, group in groupby(findings, lambda finding: finding.subject):
        print(printable(subject))
        for finding in group:
            print(f"  {finding.verdict:{_VERDICT_WIDTH}}  {printable(finding.message)}")
            if finding.remedy:
                print(f"  {'':{_VERDICT_WIDTH}}  {printable(finding.remedy)}")
    counts = Counter(finding.verdict for finding in findings)
    print("\n" + ", ".join(f"{verdict}: {counts[verdict]}" for verdict in Verdict), flush=True)
