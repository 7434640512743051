"""Labels expire, and no counter misleads `rate()` when they do."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from swarmgate.core.record import Caller, CallRecord
from swarmgate.telemetry import labels, metrics
from swarmgate.telemetry.workers import Seat, Worker

STATUS = {"gates": [], "agents": [], "store": {"healthy": True}, "ledger": None}


class Process:
    def __init__(self, seats=None):
        self.now = 0.0
        self.agents = {"steady"}
        self.metrics = metrics.Metrics(lambda: self.now, lambda name: name in self.agents)
        if seats:
            self.metrics.worker = Worker(seats, 0)

    def call(self, kind, gate, **more):
        self.metrics.observe(CallRecord(kind, Caller(), gate, 0, outcome="ok", **more))

    def restart_agent(self, name):
        self.agents = {"steady", name}
        self.call("agent", name)

    def scrape(self, name="calls", label="gate"):
        families = text_string_to_metric_families(self.metrics.exposition(STATUS, "1").decode())
        samples = [each for family in families for each in family.samples if each.name == f"swarmgate_{name}_total"]
        counts = {each.labels[label]: each.value for each in samples}
        assert len(counts) == len(samples)
        return counts


def assert_follows(earlier, later, calls_between):
    """The sum grows by what has happened, and so by no more do the series that `rate()` can see in both."""
    assert sum(later.values()) == sum(earlier.values()) + calls_between
    rises = [later[label] - earlier[label] for label in earlier.keys() & later.keys()]
    assert min(rises, default=0) >= 0
    assert sum(rises) <= calls_between


def test_after_thousands_of_restarts_a_new_agent_has_its_own_label():
    process = Process()
    process.call("agent", "steady")
    earlier = process.scrape()
    for batch in range(8):
        for number in range(250):
            process.restart_agent(name := f"worker-{batch}-{number}")
        later = process.scrape()
        assert_follows(earlier, later, 250)
        assert later[name] == later["steady"] == 1
        assert len(later) == metrics.GATE_LABELS_MAX + 1
        earlier = later
    assert process.metrics.total("calls") == 2_001
    process.now += labels.GONE_SECONDS + 1
    later = process.scrape()
    assert_follows(earlier, later, 0)
    assert len(later) == 3


def test_workers_that_replace_each_other_carry_on_a_bounded_number_of_labels(monkeypatch):
    monkeypatch.setattr(metrics, "GATE_LABELS_MAX", 5)
    seats = [Seat(), Seat()]
    earlier = {}
    for generation in range(4):
        process = Process(seats)
        assert_follows(earlier, earlier := process.scrape(), 0)
        for number in range(7):
            process.call("agent", "steady")
            process.restart_agent(name := f"worker-{generation}-{number}")
            assert_follows(earlier, earlier := process.scrape(), 2)
            assert earlier[name] == 1
            assert len(earlier) <= 6
    assert earlier["steady"] == 28


def test_made_up_models_take_no_label_from_an_agent():
    process = Process()
    for number in range(metrics.GATE_LABELS_MAX + 1):
        process.call("model", f"a/{number}")
    process.restart_agent("worker")
    counts = process.scrape()
    assert counts["other"] == counts["worker"] == 1


@pytest.mark.parametrize(
    ("name", "label"), [("calls", "gate"), ("deployment_calls", "deployment"), ("budget_warnings", "budget")]
)
@pytest.mark.parametrize("is_replaced", [False, True])
def test_only_an_idle_label_gives_way_to_a_new_one(monkeypatch, name, label, is_replaced):
    for bound in ("GATE_LABELS_MAX", "DEPLOYMENT_LABELS_MAX", "BUDGET_LABELS_MAX"):
        monkeypatch.setattr(metrics, bound, 2)
    seats = [Seat()]
    process = Process(seats)

    def use(*values):
        for value in values:
            process.call("model", value, served_by=value, deployment=value)
            process.metrics.count_budget_warning(value)

    use("busy", "idle", "early")
    earlier = process.scrape(name, label)
    assert earlier == {"busy": 1, "idle": 1, "other": 1}
    if is_replaced:
        process = Process(seats)
    process.now += labels.IDLE_SECONDS
    use("busy", "late", "later")
    assert process.scrape(name, label) == {"busy": 2, "late": 1, "other": 2, "(expired 1)": 1}
