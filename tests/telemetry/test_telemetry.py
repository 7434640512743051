import re

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from swarmgate.telemetry import metrics
from tests.support.agents import RealAgent, mesh_client, register, send
from tests.support.outside import ROOT
from tests.support.running import ours, until

STEPPED = {"steps": {"trivial": [{"model": "small"}]}}
TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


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
    assert [(s.labels["gate"], s.value) for s in samples if s.name == "swarmgate_steps_total" and s.value] == [
        ("openai/small", 1)
    ]


async def test_labels_are_bounded(start, monkeypatch):
    monkeypatch.setattr(metrics, "GATE_LABELS_MAX", 3)
    gateway = await start()
    for number in range(10):
        await gateway.chat({"model": f'made-up-"{number}'})
    assert len({sample.labels.get("gate") for sample in await samples_of(gateway)} - {None}) == 4


async def test_spans_reach_an_otlp_receiver_under_the_callers_trace(start, stack, provider, monkeypatch):
    assert (await start()).node.tracing is None
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", provider.url)
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "50")
    gateway, traced = (
        await start(STEPPED, tools={"db": {"url": f"{provider.url}/db"}}),
        {"traceparent": f"00-{TRACE}-{PARENT}-01"},
    )
    agent = await RealAgent("a").start(stack)
    await register(gateway, "a", url=agent.url)
    await gateway.request("POST", "/trivial/openai/v1/responses", traced, json={"model": "m"})
    await gateway.request("GET", "/tools/db", traced)
    await gateway.post("/api/pressure/db", {"pressure": 1})
    await gateway.request("GET", "/tools/db", traced | ours(speculative="true"))
    await send(await mesh_client(stack, gateway, headers=traced), "hi")

    def spans():
        batches = [
            ExportTraceServiceRequest.FromString(seen.body) for seen in provider.seen if seen.path == "/v1/traces"
        ]
        return [span for batch in batches for span in batch.resource_spans[0].scope_spans[0].spans]

    await until(lambda: len(spans()) == 4)
    chat, tool, pruned, task = spans()
    assert {(span.trace_id.hex(), span.parent_span_id.hex()) for span in spans()} == {(TRACE, PARENT)}
    assert (chat.name, chat.events[0].name, pruned.events[0].name) == ("chat m", "step-down", "prune")
    assert {"gen_ai.usage.input_tokens", "swarmgate.queued_ms", "swarmgate.pressure"} <= {
        each.key for each in chat.attributes
    }
    assert tool.span_id.hex() in next(seen for seen in provider.seen if seen.path == "/db").headers["traceparent"]
    assert task.span_id.hex() in agent.seen[0]["traceparent"]
