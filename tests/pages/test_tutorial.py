"""The tutorial, followed from its first command to its last. Its claims are checked on counts and order."""

import json
import re
import urllib.request

import pytest

from tests.support.pages import CLOCK, SECONDS, Reader, eventually

ANSWERED_FIRST = r"\d+(?= of the 60 indexers got)"
PRESSURE = r"Pressure was (\S+)"


def fetch(reader, path):
    with urllib.request.urlopen(reader.swapped(f"http://127.0.0.1:4747{path}"), timeout=60) as reply:
        return json.load(reply)


def waiting(reader):
    return sum(gate["waiting"] for gate in fetch(reader, "/api/status")["gates"])


def story_of_latest(reader, search):
    """What the dashboard's Why? button shows."""
    return "\n".join(fetch(reader, f"/_dashboard?filter={search}")["calls"][0]["story"])


def figure(pattern, output):
    return int(re.search(pattern, output)[0])


@pytest.mark.timeout(600)
def test_the_tutorial(tmp_path):
    with Reader("tutorial.md", tmp_path, ports=[4700, 4747]) as reader:
        reader.serve("swarmgate practice provider", 4700)
        # On a stalled machine, a slot may come free before the last call has arrived.
        reader.run("swarmgate practice traffic --url", [SECONDS], tries=10)
        reader.serve("swarmgate serve", 4747, [CLOCK])
        reader.run("curl -si", [r"queued-ms: (\d+)"])

        watch_the_overload(reader)
        let_the_customer_go_first(reader)
        shorten_the_queue_with_a_step(reader)

        # The ledger is written a moment after the calls end.
        reader.run("swarmgate report", [r"trivial +\S+ +(\d+)", r"trivial .* s (.*)", SECONDS], tries=10)


def watch_the_overload(reader):
    traffic = reader.begin("swarmgate practice traffic")
    eventually(lambda: waiting(reader))
    queue = r"model +([1-9]\d* \(0/\d+/0\))"
    pressure_and_advice = r"\d\.\d\d +[a-z-]+ "
    # For an instant between two calls, a slot is free.
    reader.run("swarmgate status", [queue, pressure_and_advice, SECONDS], tries=5)
    assert figure(ANSWERED_FIRST, traffic.finish([SECONDS, ANSWERED_FIRST])) >= 50
    reader.compare("It ran as standard", story_of_latest(reader, "support"), [SECONDS, PRESSURE])


def let_the_customer_go_first(reader):
    reader.run("curl")
    output = reader.run("swarmgate practice traffic", [SECONDS, ANSWERED_FIRST])
    assert figure(ANSWERED_FIRST, output) < 45
    # With all four slots, the indexers could be done in under 16 s. A busy machine only makes them slower.
    assert figure(r"\d+(?=\.\d s +big \(60\))", output) >= 16


def shorten_the_queue_with_a_step(reader):
    reader.run("curl")
    output = reader.run("swarmgate practice traffic", [SECONDS, ANSWERED_FIRST, r"\d+\), small \(\d+"])
    assert figure(r"(?<=small \()\d+", output) >= 20
    varies = [r"It (waited.*|did not wait\.)", r"queue_length (\d+)", r"It used ([\d,]+)", SECONDS, PRESSURE]
    reader.compare("It ran as trivial", story_of_latest(reader, "small"), varies)
