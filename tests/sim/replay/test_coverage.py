"""Every key of the config either has its effect in a replay, or is named as not applied."""

import msgspec
import pytest

from swarmgate import config
from swarmgate.core.priority import Priority
from swarmgate.sim.replay import coverage
from swarmgate.sim.replay.recorded import Recording
from swarmgate.sim.replay.replay import replay
from tests.support.replays import call, replayed, settings


def sections_in(kind):
    """The sections that a type holds, however they are wrapped in lists, mappings or unions."""
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        yield kind
    for inner in getattr(kind, "__args__", ()):
        yield from sections_in(inner)


def walk(section=config.Config):
    """Each section and field that a replay has to account for."""
    for field in msgspec.structs.fields(section):
        yield section, field.name
        if coverage.KEYS.get(section, {}).get(field.name) is coverage.APPLIED:
            for inner in sections_in(field.type):
                yield from walk(inner)


def test_every_key_of_the_schema_is_classified_and_nothing_else_is():
    assert set(walk()) == {(section, name) for section, names in coverage.KEYS.items() for name in names}


def test_a_key_that_nobody_has_classified_is_named(monkeypatch):
    monkeypatch.delitem(coverage.KEYS[config.Config], "queue")
    assert [key for key, _ in replayed([call()], queue={"max_tickets": 5}).not_applied] == ["queue"]


def test_only_the_keys_that_a_config_sets_are_named():
    assert replayed([call()]).not_applied == []
    assert coverage.not_applied(config.parse(""), Recording([call()])) == []
    model = {"fallbacks": ["sim/small"], "steps": {"trivial": [{"model": "small", "temperature": 0}]}}
    run = replayed([call()], model, advice={"yield": 0.4}, store="redis://127.0.0.1:9")
    assert [key for key, _ in run.not_applied] == [
        "store",
        "providers.sim.models.big.steps.trivial[0].temperature",
        "providers.sim.models.big.fallbacks",
        "advice.yield",
    ]


def test_keys_that_go_by_what_the_recording_lacks_are_named():
    lacking = {
        "rules": [{"agent": "a", "priority": "trivial"}, {"task": "t", "priority": "trivial"}],
        "budgets": [{"per": "task", "usd": 1}, {"per": "day", "usd": 1, "key": "ci"}, {"per": "day", "usd": 1}],
        "classifier": {"enabled": True},
        "tools": {"db": {}},
    }
    named = [key for key, _ in replayed([call(agent="a")], **lacking).not_applied]
    assert named == ["rules[1]", "budgets[0]", "budgets[1]", "classifier", "tools.db"]


def mixed_traffic():
    """Sixty calls in six seconds, with some of everything that a key can go by."""
    calls = []
    for number in range(60):
        priority = (Priority.CRITICAL, None, Priority.TRIVIAL)[number % 3]
        names = {"agent": f"agent-{number % 4}", "key": f"key-{number % 2}", "task": f"task-{number % 6}/{number}"}
        tokens = {"cached_tokens": 400, "cache_write_tokens": 300, "reasoning_tokens": 60, "cap": 200}
        efforts = {"asked_effort": "high", "effort": "high"}
        calls.append(call(number / 10, priority=priority, speculative=number == 20, **names, **tokens, **efforts))
    return Recording(calls)


def stepping(**step):
    return {"steps": {"trivial": [step]}}


def price(**more):
    return {"price": {"input": 2, "output": 10, **more}}


def budget(**more):
    return {"budgets": [{"per": "day", "calls": 5, **more}]}


def key(**more):
    return {"keys": [{"name": "key-0", "key": "secret", **more}]}


SLOTS = {"limits": {"concurrency": 4}}
TOKENS = {"limits": {"tpm": 20_000}}
EFFORTS = {"efforts": ["low", "high"]}
BY_PRESSURE = SLOTS | stepping(model="small", when={"pressure": 0.5})
SCALES = {"max_queue_depth": 4, "max_latency_ms": 500_000}
SECOND = {"deployments": ["sim/big", "sim/small"]}
# Each has the arguments of `settings` without the key, and then those that are added or replaced to set it.
EFFECTS = {
    "limits.rpm": ({}, {"model": {"limits": {"rpm": 30}}}),
    "limits.tpm": ({}, {"model": TOKENS}),
    "limits.input_tpm": ({}, {"model": {"limits": {"input_tpm": 20_000}}}),
    "limits.output_tpm": ({}, {"model": {"limits": {"output_tpm": 2000}}}),
    "limits.concurrency": ({}, {"model": SLOTS}),
    "limits.concurrent_tokens": ({}, {"model": {"limits": {"concurrent_tokens": 5000}}}),
    "limits.stagger_ms": ({}, {"model": {"limits": {"stagger_ms": 500}}}),
    "limits.burst_seconds": ({"model": TOKENS}, {"model": {"limits": {"tpm": 20_000, "burst_seconds": 10}}}),
    "floors": ({"model": SLOTS}, {"model": SLOTS | {"floors": {"trivial": 0.4}}}),
    "reserve": ({"model": SLOTS}, {"model": SLOTS | {"reserve": {"critical": 0.5}}}),
    "pressure": ({"model": BY_PRESSURE}, {"model": BY_PRESSURE | {"pressure": SCALES}}),
    "pressure.weights": (
        {"model": BY_PRESSURE | {"pressure": SCALES}},
        {"model": BY_PRESSURE | {"pressure": SCALES | {"weights": {"latency": 1}}}},
    ),
    "accounting.output": ({"model": TOKENS}, {"provider": {"accounting": {"output": "free"}}}),
    "accounting.cache_reads_free": ({"model": TOKENS}, {"provider": {"accounting": {"cache_reads_free": True}}}),
    "accounting.output_factor": ({"model": TOKENS}, {"provider": {"accounting": {"output_factor": 5}}}),
    "deployments": ({"model": SLOTS}, {"model": SLOTS | SECOND}),
    "deployments.order": (
        {"model": SECOND},
        {"model": {"deployments": ["sim/big", {"model": "sim/small", "order": 2}]}},
    ),
    "pool": ({"small": SLOTS | {"pool": "both"}}, {"model": {"pool": "both"}}),
    "price.cached_input": ({}, {"model": price(cached_input=0.1)}),
    "price.cache_write": ({}, {"model": price(cache_write=3)}),
    "price.per_call": ({}, {"model": price(per_call=1)}),
    "default_price": ({"model": {"price": None}}, {"provider": {"default_price": {"input": 1}}}),
    "steps.model": ({}, {"model": stepping(model="small")}),
    "steps.effort": ({"model": EFFORTS}, {"model": EFFORTS | stepping(effort="low")}),
    "steps.max_tokens": ({}, {"model": stepping(max_tokens={"scale": 0.25})}),
    "steps.service_tier": ({"provider": {"api": "openai"}}, {"model": stepping(service_tier="flex")}),
    "price.tiers": (
        {"provider": {"api": "openai"}, "model": stepping(service_tier="flex")},
        {"model": stepping(service_tier="flex") | price(tiers={"flex": 0.1})},
    ),
    "steps.when.queue_length": ({"model": SLOTS}, {"model": SLOTS | stepping(model="small", when={"queue_length": 2})}),
    "steps.when.utilization": ({"model": SLOTS}, {"model": SLOTS | stepping(model="small", when={"utilization": 0.5})}),
    "context_window": (
        {"model": stepping(model="small"), "small": price()},
        {"small": price() | {"context_window": 500}},
    ),
    "rules.model": ({}, {"rules": [{"model": "big", "priority": "trivial"}]}),
    "budgets.usd": ({}, {"budgets": [{"per": "day", "usd": 0.05}]}),
    "budgets.tokens": ({}, {"budgets": [{"per": "day", "tokens": 9000}]}),
    "budgets.agent": (budget(), budget(agent="agent-1")),
    "budgets.priority": (budget(), budget(priority="trivial")),
    "budgets.each": (budget(agent="*"), budget(agent="*", each=True)),
    "queue.max_tickets": ({"model": SLOTS}, {"queue": {"max_tickets": 3}}),
    "queue.max_megabytes": ({"model": SLOTS}, {"queue": {"max_megabytes": 0.01}}),
    "queue.max_wait_seconds": ({"model": SLOTS}, {"queue": {"max_wait_seconds": 1}}),
    "tasks.max_depth": ({}, {"tasks": {"max_depth": 1}}),
    "tasks.max_children": ({}, {"tasks": {"max_children": 1}}),
    "tasks.max_retries": ({"model": SLOTS, "queue": {"max_wait_seconds": 0}}, {"tasks": {"max_retries": 0}}),
    "advice.prune": ({"model": SLOTS}, {"advice": {"yield": 0, "step_down": 0.001, "buffer": 0.002, "prune": 0.003}}),
    "keys.max_priority": (key(), key(max_priority="trivial")),
    "keys.agents": (key(), key(agents=["agent-0"])),
    "keys.scopes": (key(), key(scopes=["read"])),
}


@pytest.mark.parametrize("name", EFFECTS)
def test_an_applied_key_changes_the_result(name):
    def result(arguments):
        run = replay(mixed_traffic(), config.from_mapping(settings(**arguments)))
        return run.figures(), run.refusals

    without, added = EFFECTS[name]
    assert result(without) == result(without)
    assert result(without | added) != result(without)
