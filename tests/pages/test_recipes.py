"""The recipes that need no model server or cloud, each followed from its first command to its last."""

import re
import signal

import psycopg
import pytest

from tests.support.pages import CLOCK, DATE, SECONDS, Reader
from tests.support.valkey import valkey

SUMMARISED = r"\d+(?= of 20 notes)"


def summarised(output):
    return int(re.search(SUMMARISED, output)[0])


@pytest.mark.timeout(600)
def test_one_laptop(tmp_path):
    with Reader("recipes/laptop.md", tmp_path, ports=[4700, 4747]) as reader:
        reader.serve("swarmgate practice provider", 4700)
        assert summarised(reader.run("python batch.py", [SUMMARISED], tries=5)) < 20
        # A call that drew a 429 on each of the gateway's attempts is sent again by the SDK, and then counts twice.
        reader.run("swarmgate run", [r"standard +(\d+ +\d+)", SECONDS])
        reader.run("swarmgate init")
        reader.serve("swarmgate serve", 4747, [CLOCK])
        capped = reader.run("OPENAI_BASE_URL=", [SUMMARISED, r"\$\d\.\d{4}", DATE])
        assert 0 < summarised(capped) < 20
        reader.run("curl")
        reader.run("swarmgate report", [r"standard +(\d+ +\d+)", r"trivial +20 (.*)", SECONDS], tries=10)


@pytest.mark.timeout(600)
def test_an_mcp_server(tmp_path):
    with Reader("recipes/mcp-server.md", tmp_path, ports=[8000, 4747]) as reader:
        reader.serve("python server.py", 8000)
        # On a stalled machine, a connection may come free before the last call has arrived.
        reader.run("python crawler.py http://127.0.0.1:8000", tries=10)
        reader.serve("swarmgate serve", 4747, [CLOCK])
        reader.run("python crawler.py http://127.0.0.1:4747")
        reader.run("python crawler.py http://127.0.0.1:4747", [DATE])
        reader.run("swarmgate report", [SECONDS], tries=10)


@pytest.mark.timeout(600)
def test_several_regions(tmp_path):
    with Reader("recipes/several-regions.md", tmp_path, ports=[4701, 4702, 4747]) as reader:
        east = reader.serve("swarmgate practice provider", 4701)
        reader.serve("swarmgate practice provider", 4702)
        reader.serve("swarmgate serve", 4747, [CLOCK])
        reader.run("swarmgate practice traffic", [SECONDS])
        status = reader.run("swarmgate status", [r"\d\.\d\d\b", r"up .*?(\d+ +\d+%)"], tries=10)
        east_calls, west_calls = map(int, re.findall(r"up .*?(\d+) +\d+%", status))
        assert east_calls >= 4
        assert west_calls >= 4

        east.signal(signal.SIGKILL)
        east.process.wait()
        reader.run("curl")


@pytest.mark.timeout(600)
def test_many_teams(tmp_path):
    with Reader("recipes/many-teams.md", tmp_path, ports=[4700, 4747]) as reader:
        reader.serve("swarmgate practice provider", 4700)
        reader.run("swarmgate key")
        reader.run("swarmgate doctor", tries=3)
        reader.serve("swarmgate serve", 4747, [CLOCK])
        reader.run("swarmgate keys make search-prod")
        reader.run("swarmgate keys make labs-ci", [DATE, CLOCK])
        reader.run("sh ask.sh search big")
        reader.run("sh ask.sh labs small")
        reader.run("sh ask.sh labs big")
        reader.run("swarmgate keys revoke")
        reader.run("sh ask.sh labs small", [DATE, CLOCK])
        reader.run("swarmgate report", [SECONDS], tries=10)


@pytest.mark.timeout(600)
def test_several_nodes(tmp_path, monkeypatch, postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as server:
        server.execute("CREATE USER swarmgate")
        server.execute("CREATE DATABASE swarmgate OWNER swarmgate")
        monkeypatch.setenv("PGPORT", str(server.info.port))
    with Reader("recipes/several-nodes.md", tmp_path, ports=[4700, 4747, 4748, 6379]) as reader:
        reader.enter_context(valkey(port=int(reader.swapped("6379"))))
        reader.serve("swarmgate practice provider", 4700)
        reader.run("swarmgate key")
        reader.run("swarmgate doctor", tries=3)
        reader.serve("swarmgate serve", 4747, [CLOCK])
        reader.serve("swarmgate serve --port", 4748, [CLOCK])
        # On a stalled machine, the second node may be late to confirm that it shares the ledger.
        reader.run("swarmgate keys make", tries=5)
        reader.run("sh burst.sh")
        reader.run("swarmgate report", [SECONDS], tries=10)
        # The day's spend begins again at midnight.
        reader.run("swarmgate status", [r"[\d.]+ spent\. [\d.]+ left", DATE], tries=3)
