"""Which keys of the config a replay applies as the live gateway would, and why it does not apply the others.

Every key of every section must be in `KEYS`, and a test walks the schema to hold that. A key that is not applied
stands for all the keys beneath it.
"""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import fields

from swarmgate.config import Config, schema
from swarmgate.sim.replay.recorded import Recording

APPLIED = None
_NOTHING_IS_SENT = "nothing is sent in a replay"
_NOT_SERVING = "it concerns a running gateway"
_NO_MESH = "the mesh is not replayed"
_NO_PROMPTS = "a recording has no prompts, so the classifier's recorded verdicts are used"
_NO_GAUGES = "a recording has no readings of gauges"
_ONLY_ADVICE = "callers make the calls that were recorded, whatever they are advised"
_NOT_RECORDED = "a recording does not say what a call asked for or used of this"
_UNKNOWN_KEY = "the replay does not know this key"


def _applied(*names: str) -> dict[str, str | None]:
    return dict.fromkeys(names, APPLIED)


_GATE = _applied("limits", "floors", "pressure", "reserve")

# For each section, and each of its fields: APPLIED, or the reason why it is not.
KEYS: dict[type, dict[str, str | None]] = {
    Config: {
        # `data_dir` says where the ledger is. A replay enforces in either `mode`, and says so.
        **_applied("mode", "data_dir", "providers", "tools", "rules", "classifier", "budgets"),
        **_applied("queue", "tasks", "advice", "keys", "teams"),
        "alerts": _NOT_SERVING,
        "store": "a replay runs on one node",
        "public_url": _NOT_SERVING,
        "max_body_megabytes": "a recording has no bodies",
        "drain_seconds": _NOT_SERVING,
        "ledger": _NOT_SERVING,
        "agents": _NO_MESH,
        "mesh": _NO_MESH,
        "embedder": _NO_PROMPTS,
        "clients": "each call keeps the agent, the task and the patience with which it was recorded",
    },
    schema.Provider: {
        # The URLs and the credential decide which deployments and accounts there are, and which prices.
        **_applied("api", "base_url", "api_key", "auth", "one_account"),
        **_applied("default_price", "price_list", "accounting", "models"),
        **dict.fromkeys(("region", "profile", "project", "location"), _NOTHING_IS_SENT),
        **dict.fromkeys(("pass_priority", "pass_paths", "stream_usage", "timeout_seconds"), _NOTHING_IS_SENT),
        "server": f"{_NO_GAUGES}, but for the server's slots",
    },
    schema.Model: {
        **_GATE,
        **_applied("deployments", "pool", "price", "context_window", "efforts", "steps", "quality"),
        "fallbacks": "the provider never fails in a replay, so only a model's budget leads to one",
    },
    schema.Tool: {
        **_GATE,
        **dict.fromkeys(("url", "protocol", "headers", "timeout_seconds"), _NOTHING_IS_SENT),
        "prometheus": _NO_GAUGES,
    },
    schema.Limits: _applied(
        "rpm", "tpm", "input_tpm", "output_tpm", "concurrency", "concurrent_tokens", "stagger_ms", "burst_seconds"
    ),
    schema.Floors: _applied("standard", "trivial"),
    schema.Reserve: _applied("critical", "standard"),
    schema.Pressure: _applied("max_queue_depth", "max_latency_ms", "weights"),
    schema.Weights: _applied("queue", "latency"),
    schema.Accounting: _applied("output", "cache_reads_free", "output_factor"),
    schema.Deployment: _applied("model", "order"),
    schema.Price: {
        **_applied("input", "output", "cached_input", "cache_write", "per_call", "tiers"),
        "cache_write_1h": _NOT_RECORDED,
        "web_search": _NOT_RECORDED,
    },
    schema.Steps: _applied("critical", "standard", "trivial"),
    schema.Step: {
        **_applied("when", "model", "effort", "max_tokens", "service_tier", "agent"),
        "thinking_budget": _NOT_RECORDED,
        "temperature": _NOT_RECORDED,
    },
    schema.When: _applied("pressure", "queue_length", "utilization"),
    schema.Cut: _applied("scale", "min"),
    schema.Quality: _applied("max_loss", "control_share"),
    schema.Rule: _applied("priority", "difficulty", "agent", "task", "model", "key"),
    schema.Classifier: {**_applied("enabled", "max_priority"), "examples": _NO_PROMPTS},
    schema.Budget: {
        **_applied("per", "agent", "priority", "key", "team", "model", "usd", "tokens", "calls", "each", "enforce"),
        "warn_at": _NOT_SERVING,
    },
    schema.Queue: _applied("max_tickets", "max_megabytes", "max_wait_seconds"),
    schema.Tasks: _applied("max_depth", "max_children", "max_retries"),
    schema.Advice: {**_applied("prune"), **dict.fromkeys(("yield_", "step_down", "buffer"), _ONLY_ADVICE)},
    # A recording has the name of each call's key, which stands for its secret.
    schema.Key: {
        **_applied("name", "key", "key_sha256", "team", "models", "max_priority", "agents", "scopes"),
        "expires": _NOT_SERVING,
    },
    schema.Team: _applied("weight", "models", "max_priority"),
}


class NotApplied(NamedTuple):
    """A key that a config sets, and that has no effect in the replay."""

    key: str  # Its path, such as `rules[0].task`.
    reason: str


def not_applied(config: Config, recording: Recording) -> list[NotApplied]:
    """A key that has its default value counts as not set."""
    return [*_never_applied(config, ""), *_without_data(config, recording), *_without_outcomes(config, recording)]


def _never_applied(value: object, path: str) -> Iterator[NotApplied]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _never_applied(item, f"{path}[{index}]")
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _never_applied(item, f"{path}.{name}")
    elif isinstance(value, Struct):
        for field in fields(value):
            inner = getattr(value, field.name)
            inner_path = f"{path}.{field.encode_name}".lstrip(".")
            reason = KEYS.get(type(value), {}).get(field.name, _UNKNOWN_KEY)
            if reason is APPLIED:
                yield from _never_applied(inner, inner_path)
            elif inner != (field.default_factory() if callable(field.default_factory) else field.default):
                yield NotApplied(inner_path, reason)


def _without_data(config: Config, recording: Recording) -> Iterator[NotApplied]:
    """Keys that a replay can apply, but that go by something which this recording lacks."""
    calls = recording.calls
    lacking = [name for name in ("agent", "task", "key") if not any(getattr(call, name) for call in calls)]
    for name in lacking:
        reason = f"no recorded call names its {name}"
        for index, rule in enumerate(config.rules):
            if _needs_a_name(getattr(rule, name)):
                yield NotApplied(f"rules[{index}]", reason)
        for index, budget in enumerate(config.budgets):
            if budget.per == "task" if name == "task" else _needs_a_name(getattr(budget, name)):
                yield NotApplied(f"budgets[{index}]", reason)
    if "task" in lacking and config.tasks != schema.Tasks():
        yield NotApplied("tasks", "no recorded call names its task")
    if "key" in lacking and config.keys:
        yield NotApplied("keys", "no recorded call names its key")
    has_verdicts = any(call.classified_priority is not None for call in calls)
    if config.classifier.enabled and not has_verdicts:
        yield NotApplied("classifier", "a recording has no prompts, and this one has no verdicts of the classifier")
    called_tools = {call.model for call in calls if call.kind == "tool"}
    for name in sorted(config.tools.keys() - called_tools):
        yield NotApplied(f"tools.{name}", "the recording has no call to it")


def _without_outcomes(config: Config, recording: Recording) -> Iterator[NotApplied]:
    scored_models = {group.model for group, _ in recording.outcomes}
    for provider_name, provider in config.providers.items():
        for name, model in provider.models.items():
            has_outcomes = any(fnmatchcase(scored, f"{provider_name}/{name}") for scored in scored_models)
            if model.quality and model.quality.max_loss is not None and not has_outcomes:
                key = f"providers.{provider_name}.models.{name}.quality.max_loss"
                yield NotApplied(key, "the recording has no outcomes for that model")


def _needs_a_name(pattern: str | None) -> bool:
    return bool(pattern and pattern.strip("*"))
