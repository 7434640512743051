"""The recipes that need no outside server, each followed from its first command to its last."""

import re
import signal

import pytest

from tests.support.pages import CLOCK, DATE, SECONDS, Reader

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
