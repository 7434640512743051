import re

from prometheus_client.parser import text_string_to_metric_families

from swarmgate.telemetry import metrics
from tests.support.outside import ROOT

STEPPED = {"steps": {"trivial": [{"model": "small"}]}}


async def samples_of(gateway):
    return [
        sample
        for family in text_string_to_metric_families((await gateway.get("/metrics")).body.decode())
        for sample in family.samples
    ]


async def test_every_metric_that_the_dashboard_and_the_alerts_name_exists(start):
    gateway = await start(STEPPED, budgets=[{"agent": "broke", "calls": 0, "per": "day"}])
    await gateway.chat(priority="trivial")
    await gateway.chat(agent="broke")
    await gateway.post("/mesh", {"method": "SendMessage", "params": {"message": {"parts": []}}}, capability="none")
    samples = await samples_of(gateway)
    named = {
        name
        for file in ("grafana.json", "alerts.yaml")
        for name in re.findall(r"swarmgate_\w+", (ROOT / "deploy" / file).read_text())
    }
    assert len(named) > 10
    assert named <= {sample.name for sample in samples}
    stepped = [sample for sample in samples if sample.name == "swarmgate_steps_total" and sample.value]
    assert [(sample.labels["gate"], sample.value) for sample in stepped] == [("openai/small", 1)]


async def test_labels_are_bounded(start, monkeypatch):
    monkeypatch.setattr(metrics, "GATE_LABELS_MAX", 3)
    gateway = await start()
    for number in range(10):
        await gateway.chat({"model": f'made-up-"{number}'})
    assert len({sample.labels.get("gate") for sample in await samples_of(gateway)} - {None}) == 4
