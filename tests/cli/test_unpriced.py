"""What the commands say of calls that could not be priced, POSTs that passed no gate, and failing credentials."""

import asyncio
import csv
import json
import sqlite3
import time
from contextlib import closing

from swarmgate.cli.run_summary import RunSummary
from swarmgate.core.cost import Usage
from swarmgate.core.record import Caller, CallRecord
from swarmgate.store.ledger import reports, total_tables
from swarmgate.store.ledger.sqlite import FILE_NAME
from tests.cli.test_deployment_tables import ledger_in
from tests.support.processes import swarmgate
from tests.support.running import until


def call(name, dollars, *, unpriced):
    model = f"a/{name}"
    fields = {"served_by": model, "deployment": model, "usage": Usage(100, 10), "outcome": "ok"}
    return CallRecord("model", Caller(agent=name), model, time.time(), dollars=dollars, unpriced=unpriced, **fields)


CALLS = [call("partly", 0.5, unpriced=True), *[call("new", None, unpriced=True)] * 2, call("free", 0, unpriced=False)]


def row_of(name, printed):
    return next(line.split() for line in printed.splitlines() if line.startswith(name))


def test_every_form_of_a_report_tells_unpriced_calls_from_free_ones(tmp_path):
    ledger_in(tmp_path, *CALLS)
    lines = json.loads(swarmgate("report", tmp_path, "--json").stdout)
    assert [(line["dollars"], line["unpriced_calls"]) for line in lines] == [(0.5, 1), (None, 2), (0, 0)]
    rows = csv.DictReader(swarmgate("report", tmp_path, "--csv").stdout.splitlines())
    assert [row["dollars"] for row in rows] == ["0.5", "", "0.0"]
    printed = swarmgate("report", tmp_path).stdout
    assert row_of("new", printed)[-3:] == ["unknown", "0.0000", "2"]
    assert "3 calls could not be priced" in printed
    assert row_of("a/partly", swarmgate("report", tmp_path, "--by", "deployment").stdout)[-2:] == ["0.5000", "1"]


def test_a_row_of_format_1_is_unpriced_if_it_has_tokens_and_no_dollars(tmp_path):
    ledger_in(tmp_path, *CALLS, CallRecord("model", Caller(agent="refused"), "a/m", time.time(), outcome="budget"))
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as database:
        database.executescript("ALTER TABLE calls DROP COLUMN unpriced; PRAGMA user_version = 1")
        for table in total_tables.TABLES:
            database.execute(f"DROP TABLE {table}")
    unpriced = {line.name: line.unpriced_calls for line in reports.report([tmp_path], "agent")}
    assert unpriced == {"partly": 0, "new": 2, "free": 0, "refused": 0}


def test_the_summary_of_a_run_counts_them_and_adds_up_the_rarer_ungated_paths(capsys):
    summary = RunSummary()
    for record in CALLS:
        summary.add(record)
    summary.print([{"provider": "a", "path": f"/[red]{number}\x1b", "calls": 2} for number in range(13)])
    printed = capsys.readouterr().err
    assert row_of("a/new", printed)[-2:] == ["unknown", "2"]
    assert row_of("a/free", printed)[-1] == "0.0000"
    assert row_of("a /[red]0", printed)[-1] == "2"
    assert row_of("(3 more)", printed)[-1] == "6"
    assert "\x1b" not in printed


async def test_status_shows_all_three(start, provider):
    aws = {"api": "bedrock", "region": "us-east-1", "base_url": provider.url, "auth": "cloud"}
    gateway = await start({}, providers={"aws": aws})
    assert (await gateway.status())["spend"] == {"dollars": 0, "unpriced_calls": 0}
    await gateway.chat(provider="local")
    await gateway.post("/openai/v1/batches", {})
    await until(lambda: gateway.node.cloud_credentials.of(gateway.node.config.providers["aws"]).error)
    assert (await gateway.status())["spend"] == {"dollars": None, "unpriced_calls": 1}
    printed = (await asyncio.to_thread(swarmgate, "status", "--url", gateway.url)).stdout
    assert "1 call could not be priced" in printed
    assert "The cloud credential for aws cannot be had: NoCredentialsError" in printed
    assert row_of("openai /batches", printed)[-1] == "1"


def test_a_replay_does_not_call_them_free(tmp_path):
    (tmp_path / "calls.csv").write_text("timestamp,input_tokens,output_tokens\n0,100,10\n1,100,10\n")
    (tmp_path / "swarmgate.yaml").write_text("providers: {sim: {api: external, models: {m: {}}}}")
    ran = swarmgate("replay", "calls.csv", "--html", "page.html", cwd=tmp_path)
    assert row_of("This folder", ran.stdout)[-4:-2] == ["unknown", "2"]
    assert '"Dollars">unknown</td><td data-heading="Unpriced calls">2</td>' in (tmp_path / "page.html").read_text()
    (row,) = json.loads(swarmgate("replay", "calls.csv", "--json", cwd=tmp_path).stdout)["rows"].values()
    assert row["dollars"] is None
    assert row["unpriced_calls"] == 2
