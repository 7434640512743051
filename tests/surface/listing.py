"""Lists the public surface as the code has it, a line for each thing. `make surface` adds it to `released.txt`."""

import enum
import inspect
import itertools
from pathlib import Path

import msgspec
import typer.main
from prometheus_client.parser import text_string_to_metric_families

import swarmgate
from swarmgate import cli, config
from swarmgate.core.advice import Advice
from swarmgate.core.record import Caller, CallRecord
from swarmgate.core.refusal import Reason, Refusal
from swarmgate.mesh.tasks.request import CAPABILITY_HEADER, CONTEXT_HEADER
from swarmgate.server.api import openapi
from swarmgate.server.http import caller_headers, outbound, trust
from swarmgate.server.mesh import mcp
from swarmgate.server.routes import ROUTES
from swarmgate.server.tools import reports
from swarmgate.store.ledger.quality_report import QualityLine
from swarmgate.store.ledger.reports import GROUPS, Line
from swarmgate.telemetry.metrics import Metrics

FILE = Path(__file__).with_name("released.txt")
# Users get these from a function, and never make one themselves.
_MADE_BY_US = (swarmgate.Task, swarmgate.Lease, swarmgate.Worker, swarmgate.Answer, swarmgate.Branches)
_COLUMNS_BY_DEPLOYMENT = ("model", "deployment", "calls_share", "cached_share")
_PROTOCOLS = ("__enter__", "__aenter__", "__call__")


def released():
    return set(FILE.read_text().splitlines())


def surface():
    return {*library(), *commands(), *config_keys(), *routes(), *headers(), *metrics()}


def library():
    for name in swarmgate.__all__:
        thing = getattr(swarmgate, name)
        yield f"name {name}"
        if inspect.isclass(thing):
            yield from _class(name, thing)
        else:
            yield from _function(name, thing)


def _class(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("swarmgate")]
    yield from (f"name {name} is a {base.__name__}" for base in ours[1:])
    if "__init__" in vars(kind) and kind not in _MADE_BY_US:
        yield from _function(name, kind)
    for member in {*vars(kind), *inspect.get_annotations(kind)}:
        if member in _PROTOCOLS or not member.startswith("_"):
            yield f"name {name}.{member}"
        if inspect.isfunction(method := vars(kind).get(member)) and not member.startswith("_"):
            yield from _function(f"{name}.{member}", method)


def _function(name, function):
    if inspect.iscoroutinefunction(function):
        yield f"name {name} is async"
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for place, parameter in enumerate(parameters):
        yield f"argument {name}({parameter.name})"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"argument {name}({parameter.name}) is in place {place}"
        if parameter.default is not parameter.empty:
            yield f"argument {name}({parameter.name}) may be left out"
    yield f"argument {name} needs {sum(each.default is each.empty for each in parameters)}"


def commands(command=None, name="swarmgate"):
    command = command or typer.main.get_command(cli.build_app())
    yield f"command {name}"
    for parameter in command.params:
        kind = parameter.type_descriptor.annotation
        choices = [each.value for each in kind] if isinstance(kind, enum.EnumType) else ()
        if (name, parameter.name) == ("swarmgate report", "by"):  # It takes several, so it is no enum.
            choices = GROUPS
        for spelling in parameter.opts:
            yield f"flag {name} {spelling}"
            yield from (f"flag {name} {spelling} {choice}" for choice in choices)
        if parameter.envvar:
            yield f"variable {parameter.envvar}"
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")
    yield from (f"column of a report: {field}" for field in (*Line.__struct_fields__[1:], *_COLUMNS_BY_DEPLOYMENT))
    yield from (f"column of a report on quality: {field}" for field in QualityLine.__struct_fields__)


def config_keys():
    schema = config.json_schema()
    return (f"config {path.lstrip('.')}" for path in _paths(schema, schema["$defs"]))


def routes():
    yield from (f"route {route.method} {route.path}" for route in ROUTES if not route.path.startswith("/_"))
    described = openapi.describe(ROUTES)
    for path, operations in described["paths"].items():
        for method, operation in operations.items():
            lines = _operation(operation, described["components"]["schemas"])
            yield from (f"route {method.upper()} {path} {line}" for line in lines)
    for tool in mcp.TOOLS:
        yield from (f"route POST /mesh/mcp {tool['name']}{path}" for path in _paths(tool["inputSchema"], {}))


def _operation(operation, definitions):
    yield f"needs {next(iter(operation['security'][0]['key']), 'any key')}"
    yield from (f"?{each['name']}" for each in operation["parameters"] if each["in"] == "query")
    for part, holder in (("body", operation.get("requestBody", {})), ("reply", operation["responses"]["200"])):
        for content in holder.get("content", {}).values():
            yield from _paths(content["schema"], definitions, part)


def _paths(schema, definitions, path=""):
    """Every member, and every choice of a value, that a JSON Schema names."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    yield from (f"{path} = {choice}" for choice in schema.get("enum", ()))
    inner = [(path, option) for option in schema.get("anyOf", ())]
    inner += [(f"{path}.{name}", member) for name, member in schema.get("properties", {}).items()]
    inner += [(f"{path}[]", schema.get("items")), (f"{path}.*", schema.get("additionalProperties"))]
    yield from (f"{path}.{name}" for name in schema.get("properties", ()))
    if "properties" in schema and not path.startswith("reply"):
        yield f"{path} needs {sorted(schema.get('required', ()))}"
    for inner_path, inner_schema in inner:
        if isinstance(inner_schema, dict):
            yield from _paths(inner_schema, definitions, inner_path)


def headers():
    record = CallRecord("model", Caller(), "a/b", 0, served_by="a/c", changed="model=b>c", truncated_by_step=True)
    record.not_stepped = "step 1"
    record.deployment = "a/c"
    replied = outbound.our_headers(record) | outbound.refusal_headers(Refusal(Reason.QUEUE_FULL, "", 1), record)
    mesh = CAPABILITY_HEADER, CONTEXT_HEADER
    yield from (f"header of a call: {name}" for name in (*caller_headers.READERS, *mesh, trust.KEY_HEADER))
    yield from (f"header of a reply: {name}" for name in replied)
    yield from (f"header of a reply: x-swarmgate-reason = {reason} ({reason.status})" for reason in Reason)
    yield from (f"header of a reply: x-swarmgate-advice = {advice}" for advice in Advice)
    yield from (f"header of a tool's reply: {name}" for name in reports.REPORT_HEADERS)


def metrics():
    counted, record = Metrics(), CallRecord("model", Caller(), "a/b", 0, served_by="a/b", deployment="a/b")
    for kind, outcome in itertools.product(("model", "agent"), ("ok", "budget")):
        counted.observe(msgspec.structs.replace(record, kind=kind, outcome=outcome))
    counted.count_budget_warning("a")
    counted.count_ungated_post("a", "/files")
    by_priority = dict.fromkeys(("critical", "standard", "trivial"), 0)
    gate = {"kind": "model", "name": "a/b", "pressure": 0, "state": "up"}
    gate |= {"waiting_by_priority": by_priority, "running_by_priority": by_priority}
    status = {"gates": [gate], "agents": [], "store": {"healthy": True}, "ledger": None}
    status["models"] = [{"name": "a/b", "pressure": 0, "deployments": [{"name": "a/b", "pressure": 0}]}]
    status["credentials"] = [{"provider": "a", "healthy": True}]
    for family in text_string_to_metric_families(counted.exposition(status, "1").decode()):
        for sample in family.samples:
            yield f"metric {sample.name}"
            yield from (f"metric {sample.name} {{{label}}}" for label in sample.labels)


if __name__ == "__main__":
    FILE.write_text("".join(f"{line}\n" for line in sorted(released() | surface())))
