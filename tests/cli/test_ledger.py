"""The commands and messages about a ledger in PostgreSQL."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from swarmgate import config
from swarmgate.cli import build_app
from swarmgate.config.ledger_url import PostgresUrl
from swarmgate.store.ledger.sqlite import FILE_NAME
from tests.support.ledgers import agents_in, running
from tests.support.outside import free_port
from tests.support.postgres import new_database
from tests.support.replays import answered

FORMAT_1 = Path(__file__).parents[1] / "formats" / "1" / FILE_NAME
PROVIDERS = "providers: {sim: {api: external, models: {big: {price: {input: 2}}}}}\n"


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    return CliRunner().invoke(build_app(), list(arguments), catch_exceptions=False)


def configure(url, more=""):
    Path("swarmgate.yaml").write_text(f"ledger: {{url: {json.dumps(url)}}}\n{more}")


@pytest.mark.parametrize(
    ("url", "shown", "parameters"),
    [
        ("postgres://u:p%40s:s@db/x", "db/x", {"user": "u", "password": "p@s:s"}),
        (" PostgreSQL://u:a b#c&d=100%@db:6432/x\n", "db:6432/x", {"password": "a b#c&d=100%"}),
        ("postgresql://a,[::1]:2/x?sslmode=require", "a,[::1]:2/x", {"host": "a,::1", "port": ",2"}),
        ("postgresql:///x?host=a&port=1&user=u@corp&password=p+q", "a:1/x", {"user": "u@corp", "password": "p+q"}),
        ("postgresql://db/x?options=-c%20search_path%3Dgate", "db/x (schema gate)", {"options": "-c search_path=gate"}),
    ],
)
def test_check_says_where_the_ledger_is(url, shown, parameters):
    assert PostgresUrl(url).parameters.items() >= parameters.items()
    configure(url)
    assert f"The ledger is in PostgreSQL, at postgresql://{shown}. " in run("check").stdout


def test_check_names_the_file_of_a_ledger_in_sqlite():
    Path("swarmgate.yaml").write_text("data_dir: data")
    assert f"The ledger is in SQLite, at {Path('data', FILE_NAME)}." in run("check").stdout


MALFORMED = [
    "postgresql://u:hunter@SECRET@PLACE/x",
    "postgresql://u:hunter/SECRET@PLACE/x",
    "postgresql://hunter:1/SECRET@PLACE/x",
    "postgresql://hunter:1?SECRET=a@PLACE",
    "postgresql://u:hunter?SECRET@PLACE/x",
    "postgresql://u:SECRET/x",
    "postgresql://PLACE?password=hunter@SECRET",
    "postgresql://PLACE/x&password=SECRET",
    "postgresql://PLACE/x?password=hunter&SECRET",
    "postgresql://PLACE/x?password=hunter&SECRET=a",
    "postgresql://PLACE/x?sslmode=require;password=SECRET",
    "postgresql://PLACE/x?pasword=SECRET",
    "postgresql://u:SECRET@[::1/x",
    "postgresql://u:SECRET@127.0.0.1:99999/x",
    "postgresql:/u:SECRET@PLACE/x",
    "postgresql+psycopg://u:SECRET@PLACE/x",
    "host=127.0.0.1 password=SECRET",
]


@pytest.mark.parametrize("url", MALFORMED)
def test_a_malformed_url_is_explained_and_not_quoted(url):
    url = url.replace("PLACE", f"127.0.0.1:{free_port()}")
    by_argument = [run("ledger", "copy", "--to", url), run("replay", url), run("report", url)]
    configure(url)
    for ran in (*by_argument, run("check"), run("serve"), run("report")):
        assert ran.exit_code
        assert "expected" in ran.stderr or "not written as" in ran.stderr or "does not know" in ran.stderr
        assert "SECRET" not in ran.output
        assert "hunter" not in ran.output


@pytest.mark.parametrize(
    "form", ["u:SECRET@{}/x", "u:%53ECRET@{}/x", "{}/x?user=u&password=SECRET", "{}/x?sslpassword=SECRET&sslmode=odd"]
)
async def test_the_password_of_a_ledger_that_is_away_is_in_no_log_status_or_error(start, caplog, form):
    url = f"postgresql://{form.format(f'127.0.0.1:{free_port()}')}"
    gateway = await start(ledger={"url": url})
    shown = [json.dumps(await gateway.status()), caplog.text, run("report", url).stderr, run("replay", url).stderr]
    for text in shown:
        assert "postgresql://127.0.0.1" in text
        assert "ECRET" not in text


@pytest.mark.parametrize("command", ["check", "serve"])
def test_a_missing_extra_gets_its_install_command(monkeypatch, command):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    configure(f"postgresql://127.0.0.1:{free_port()}/x")
    ran = run(command)
    assert ran.exit_code == 1
    assert "pip install 'swarmgate[postgres]'" in ran.stderr


def test_report_and_replay_find_the_ledger_by_the_config_or_by_its_url(postgres_url):
    url = new_database(postgres_url)
    with running(PostgresUrl(url), retention_days=100 * 365) as ledger:
        ledger.add(answered(0, caller={"agent": "writer"}))
    configure(url, PROVIDERS)
    assert run("replay", "--json").stdout == run("replay", url, "--json").stdout != ""
    configure(url, "providers: {openai: {api_key: '${NOT_SET}'}}")
    for ran in (run("report", "--json"), run("report", url, "--json")):
        assert [line["agent"] for line in json.loads(ran.stdout)] == ["writer"]


def test_a_variable_that_the_ledgers_url_needs_is_not_passed_over():
    configure("${NOT_SET}", "providers: {openai: {api_key: '${NOR_THIS}'}}")
    with pytest.raises(config.ConfigError, match=r"^[^\n]*ledger\.url.*NOT_SET is not set$"):
        config.load_for_ledger(None)


def test_copy_takes_its_source_and_its_target_from_the_config_or_from_its_arguments(postgres_url):
    url = new_database(postgres_url)
    Path("data").mkdir()
    shutil.copy(FORMAT_1, "data")
    assert "copied calls: 5," in run("ledger", "copy", "data", f"data/{FILE_NAME}", "--to", url).stdout
    configure(url, "data_dir: data\nproviders: {openai: {api_key: '${NOT_SET}'}}")
    assert "copied before: 5." in run("ledger", "copy").stdout
    assert len(agents_in(PostgresUrl(url))) == 5


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["good"], "set ledger.url"),
        (["good", "--to", "another.sqlite3"], "set ledger.url"),
        (["good", "missing", "--to", "URL"], "There is no ledger at"),
        (["good", "text", "--to", "URL"], "cannot be read as a ledger"),
        (["URL", "--to", "URL"], "A source is a SQLite file"),
        (["good", "--to", "URL"], "is not finished"),
    ],
)
def test_a_copy_that_cannot_work_says_why(arguments, told):
    shutil.copy(FORMAT_1, "good")
    Path("text").write_text("This is no database, but it is long enough to be taken for one." * 10)
    url = f"postgresql://u:SECRET@127.0.0.1:{free_port()}/x"
    ran = run("ledger", "copy", *(url if word == "URL" else word for word in arguments))
    assert ran.exit_code
    assert told in ran.stderr
    assert "SECRET" not in ran.output
