import re

from prometheus_client.parser import text_string_to_metric_families

from swarmgate.runtime import ungated_posts
from swarmgate.telemetry import metrics
from tests.support.agents import register
from tests.support.outside import ROOT
from tests.support.two_regions import regions, three_east_and_one_west

STEPPED = {"steps": {"trivial": [{"model": "small"}]}}


async def samples_of(gateway):
    return [
        sample
        for family in text_string_to_metric_families((await gateway.get("/metrics")).body.decode())
        for sample in family.samples
    ]


async def test_every_metric_that_the_dashboard_and_the_alerts_name_exists(start, provider):
    azure = {"base_url": provider.url, "auth": "cloud"}
    gateway = await start(STEPPED, providers={"azure": azure}, budgets=[{"agent": "broke", "calls": 0, "per": "day"}])
    await gateway.chat(priority="trivial")
    await gateway.chat(agent="broke")
    await gateway.post("/mesh", {"method": "SendMessage", "params": {"message": {"parts": []}}}, capability="none")
    gateway.node.metrics.count_budget_warning("$1 per day")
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


async def test_each_deployment_is_counted_under_its_model(start, provider):
    gateway = await start(providers=regions(provider))
    await three_east_and_one_west(gateway, provider)
    samples = [sample for sample in await samples_of(gateway) if sample.labels.get("model") == "openai/m"]

    def by_deployment(name, **labels):
        wanted = [sample for sample in samples if sample.name == name and labels.items() <= sample.labels.items()]
        return {sample.labels.get("deployment"): sample.value for sample in wanted}

    assert by_deployment("swarmgate_deployment_calls_total") == {"east/m": 3, "west/m": 1}
    assert by_deployment("swarmgate_deployment_tokens_total", type="input") == {"east/m": 3000, "west/m": 1000}
    assert by_deployment("swarmgate_deployment_tokens_total", type="cached") == {"east/m": 2400, "west/m": 0}
    assert by_deployment("swarmgate_deployment_pressure").keys() == {"east/m", "west/m"}
    assert by_deployment("swarmgate_model_pressure").keys() == {None}


async def test_the_labels_of_models_and_deployments_are_bounded_and_no_series_comes_twice(start, monkeypatch):
    monkeypatch.setattr(metrics, "MODEL_LABELS_MAX", 3)
    monkeypatch.setattr(metrics, "DEPLOYMENT_LABELS_MAX", 3)
    gateway = await start(api_key=["one", "two"])
    for number in range(10):
        await gateway.chat({"model": f'made-up-"{number}'})
    await gateway.record(10)
    samples = await samples_of(gateway)
    for name in ("model_pressure", "deployment_pressure", "deployment_calls_total"):
        assert len([sample for sample in samples if sample.name == f"swarmgate_{name}"]) == 4
    assert sum(sample.value for sample in samples if sample.name == "swarmgate_deployment_calls_total") == 10


async def test_unpriced_calls_and_ungated_posts_are_counted(start):
    gateway = await start()
    await gateway.chat(provider="local")
    await gateway.post("/openai/v1/batches/batch_1/cancel", {})
    await gateway.post("/openai/v1/batches/batch_2/cancel", {})
    samples = {sample.name: sample for sample in await samples_of(gateway)}
    assert samples["swarmgate_unpriced_calls_total"].value == 1
    assert "swarmgate_dollars_total" not in samples
    assert samples["swarmgate_ungated_posts_total"].labels["path"] == "/batches/{id}/cancel"
    assert samples["swarmgate_ungated_posts_total"].value == 2


async def test_ungated_paths_are_bounded(start, monkeypatch):
    monkeypatch.setattr(metrics, "PATH_LABELS_MAX", 2)
    gateway = await start()
    for letter in "abcde":
        await gateway.post(f"/openai/v1/{letter}", {})
    counts = {each.labels["path"]: each.value for each in await samples_of(gateway) if "path" in each.labels}
    assert counts == {"/a": 1, "/b": 1, "other": 3}


async def test_an_idle_ungated_path_gives_way_and_the_sums_stay(start, monkeypatch):
    monkeypatch.setattr(metrics, "PATH_LABELS_MAX", 2)
    monkeypatch.setattr(ungated_posts, "PATHS_MAX", 2)
    monkeypatch.setattr("swarmgate.telemetry.labels.IDLE_SECONDS", 0)
    gateway = await start()
    for letter in "abacd":
        await gateway.post(f"/openai/v1/{letter}", {})
    counts = {each.labels["path"]: each.value for each in await samples_of(gateway) if "path" in each.labels}
    assert counts == {"/c": 1, "/d": 1, "(expired 2)": 3}
    in_status = {each["path"]: each["calls"] for each in (await gateway.status())["ungated"]}
    assert in_status == {"/c": 1, "/d": 1, "other": 3}


async def test_an_agent_that_restarts_under_new_names_keeps_getting_a_label(start, monkeypatch):
    monkeypatch.setattr(metrics, "GATE_LABELS_MAX", 3)
    gateway = await start()
    for number in range(8):
        await register(gateway, f"worker-{number}", url="http://127.0.0.1:9/", description="Reads")
        gates = {sample.labels.get("gate") for sample in await samples_of(gateway)}
        assert f"worker-{number}" in gates
        await gateway.request("DELETE", f"/api/agents/worker-{number}")
