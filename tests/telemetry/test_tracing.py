from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.agents import RealAgent, mesh_client, register, send
from tests.support.provider import error
from tests.support.running import ours, until

STEPPED = {"steps": {"trivial": [{"model": "small"}]}}
TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


async def test_spans_reach_an_otlp_receiver_under_the_callers_trace(start, stack, provider, monkeypatch):
    assert (await start()).node.tracing is None
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", provider.url)
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "50")
    gateway = await start(STEPPED, tools={"db": {"url": f"{provider.url}/db"}})
    traced = {"traceparent": f"00-{TRACE}-{PARENT}-01"}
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
    assert chat.name == "chat m"
    assert chat.events[0].name == "step-down"
    assert pruned.events[0].name == "prune"
    assert {"gen_ai.usage.input_tokens", "swarmgate.queued_ms", "swarmgate.pressure"} <= {
        each.key for each in chat.attributes
    }
    assert {each.key: each.value.string_value for each in chat.attributes}["swarmgate.deployment"] == "openai/small"
    assert tool.span_id.hex() in next(seen for seen in provider.seen if seen.path == "/db").headers["traceparent"]
    assert task.span_id.hex() in agent.seen[0]["traceparent"]


async def test_spans_name_the_clouds_as_opentelemetry_does(start, provider, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", provider.url)
    clouds = {api: {"base_url": provider.url, "api_key": "k"} for api in ("bedrock", "vertex")}
    gateway = await start(providers=clouds)
    spans = []
    gateway.node.scheduler.observers.insert(0, lambda record: spans.append(record.trace))
    provider.script += [error(400), error(400)]
    await gateway.post("/bedrock/model/m/converse", {"messages": []})
    await gateway.post("/vertex/v1/publishers/google/models/m:generateContent", {"contents": []})
    await until(lambda: len(spans) == 2)
    assert [span.attributes["gen_ai.provider.name"] for span in spans] == ["aws.bedrock", "gcp.vertex_ai"]
    assert [span.name for span in spans] == ["chat m", "generate_content m"]
