import csv
import json
import time

from swarmgate.cli.run_summary import RunSummary
from swarmgate.config import schema
from swarmgate.core.cost import Usage
from swarmgate.core.record import Caller, CallRecord
from swarmgate.store.ledger.sqlite import FILE_NAME
from swarmgate.store.ledger.writer import Ledger
from tests.support.processes import swarmgate


def call(model, deployment, cached=0):
    fields = {"served_by": model, "deployment": deployment, "usage": Usage(100, 10, cached), "dollars": 0.01}
    return CallRecord("model", Caller(), model, time.time(), outcome="ok", **fields)


# The pool has the name of one of its deployments.
POOLED = [*[call("a/m", "a/m", 80)] * 3, call("a/m", "=west/m")]
REFUSED = CallRecord("model", Caller(), "a/m", time.time(), outcome="queue-full")
PLAIN = call("b/plain", "b/plain", 50)
TOOL = CallRecord("tool", Caller(), "db", time.time(), served_by="db", outcome="ok")


def ledger_in(folder, *records):
    ledger = Ledger(folder / FILE_NAME, schema.Ledger())
    ledger.start()
    for record in records:
        ledger.add(record)
    ledger.stop()
    return folder


def deployment_rows(printed):
    return [row.split() for row in printed.partition("Model and deployments")[2].splitlines()[2:]]


def test_a_report_by_deployment_adds_up_several_ledgers(tmp_path):
    folders = ledger_in(tmp_path / "one", *POOLED[:2], PLAIN, TOOL), ledger_in(tmp_path / "two", *POOLED[2:], REFUSED)
    lines = json.loads(swarmgate("report", *folders, "--by", "deployment", "--json").stdout)
    names = ("model", "deployment", "calls", "failed", "calls_share", "cached_share")
    assert [tuple(line[name] for name in names) for line in lines] == [
        ("a/m", "=west/m", 1, 0, 0.25, 0),
        ("a/m", "a/m", 3, 0, 0.75, 0.8),
        ("a/m", "", 1, 1, None, None),
        ("b/plain", "b/plain", 1, 0, 1, 0.5),
    ]
    headings, first, *_ = csv.reader(swarmgate("report", *folders, "--by", "deployment", "--csv").stdout.splitlines())
    assert headings == list(lines[0])
    assert first[:3] == ["a/m", "'=west/m", "1"]
    rows = deployment_rows(swarmgate("report", *folders, "--by", "deployment").stdout)
    assert [row[0] for row in rows] == ["a/m", "=west/m", "a/m", "(never", "b/plain"]


def test_the_default_report_shows_deployments_only_if_there_are_pools(tmp_path):
    assert "deployments" not in swarmgate("report", ledger_in(tmp_path, PLAIN, REFUSED, TOOL)).stdout
    printed = swarmgate("report", ledger_in(tmp_path, *POOLED)).stdout
    assert printed.startswith("Agent")
    assert [(*row[:2], row[-2]) for row in deployment_rows(printed)[:3]] == [
        ("a/m", "5", "60%"),
        ("=west/m", "1", "0%"),
        ("a/m", "3", "80%"),
    ]
    assert "b/plain" not in printed
    assert [line["agent"] for line in json.loads(swarmgate("report", tmp_path, "--json").stdout)] == [""]


def test_the_summary_of_a_run_shows_its_pools(capsys):
    summary = RunSummary()
    for record in (*POOLED, REFUSED, PLAIN, TOOL):
        summary.add(record)
    summary.print()
    assert deployment_rows(capsys.readouterr().err) == [
        ["a/m", "4", "60%"],
        ["=west/m", "1", "25%", "0%"],
        ["a/m", "3", "75%", "80%"],
    ]
