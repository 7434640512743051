"""Defaults that depend on a name, and mistakes that show only across keys."""

import ipaddress
import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from msgspec.structs import asdict, astuple, replace

from swarmgate.config.schema import Api, Config, Floors, Limits, Model, Pressure, Provider, Step, Tool, When
from swarmgate.config.values import suggestion
from swarmgate.core.priority import LABELS

HOSTED: dict[Api, str] = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "gemini": "https://generativelanguage.googleapis.com",
}
RESERVED_NAMES = ("api", "tools", "mesh", "metrics", "healthz", *LABELS)
STORE_SCHEMES = ("redis", "rediss", "valkey", "valkeys", "redis+cluster", "rediss+cluster")
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_APIS_BY_NAME: dict[str, Api] = {api: api for api in (*HOSTED, "azure")}
_FAMILY = {"azure": "openai", "compatible": "openai"}


def complete(config: Config) -> Config:
    providers = config.providers or {name: Provider() for name in HOSTED}
    return replace(config, providers={name: _complete(name, provider) for name, provider in providers.items()})


def _complete(name: str, provider: Provider) -> Provider:
    api = provider.api or _APIS_BY_NAME.get(name.lower())
    return replace(provider, api=api, base_url=(provider.base_url or HOSTED.get(api or "compatible", "")).rstrip("/"))


def split_target(config: Config, provider: str, name: str) -> tuple[str, str]:
    """The provider and model that a step names: `model`, or `provider/model` on another provider."""
    prefix, _, rest = name.partition("/")
    if rest and prefix in config.providers and name not in config.providers[provider].models:
        return prefix, rest
    return provider, name


def mistakes_in(config: Config) -> Iterator[str]:
    for name, provider in config.providers.items():
        yield from _provider(config, name, provider)
    for name, tool in config.tools.items():
        yield from _tool(name, tool)
    for index, budget in enumerate(config.budgets):
        if budget.usd is None and budget.tokens is None and budget.calls is None:
            yield f"budgets[{index}]: needs a cap: usd, tokens or calls"
    if list(astuple(config.advice)) != sorted(astuple(config.advice)):
        yield "advice: the thresholds must rise in the order yield, step_down, buffer, prune"
    if config.public_url:
        yield from _url("public_url", config.public_url)
    if config.store:
        yield from _url("store", config.store, STORE_SCHEMES)
    yield from _keys(config)
    yield from _mesh(config)


def _mesh(config: Config) -> Iterator[str]:
    for index, agent in enumerate(config.agents):
        yield from _url(f"agents[{index}].url", agent.url)
        if agent.name is not None and not NAME.fullmatch(agent.name):
            yield f"agents[{index}].name: use letters, digits, '.', '_' and '-'"
    for index, network in enumerate(config.mesh.allow):
        try:
            ipaddress.ip_network(network, strict=False)
        except ValueError:
            yield f"mesh.allow[{index}]: expected an address or a network, such as 10.0.0.0/8"


def _keys(config: Config) -> Iterator[str]:
    owners: dict[str, str] = {}
    for index, key in enumerate(config.keys):
        if not NAME.fullmatch(key.name):
            yield f"keys[{index}].name: use letters, digits, '.', '_' and '-'"
        if not key.key:
            yield f"keys[{index}].key: is empty"
        elif key.key in owners:
            yield f"keys[{index}].key: is the same as that of {owners[key.key]!r}"
        owners.setdefault(key.key, key.name)


def _url(path: str, url: str, schemes: tuple[str, ...] = ("http", "https")) -> Iterator[str]:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in schemes and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        yield f"{path}: expected a URL that begins with {' or '.join(f'{scheme}://' for scheme in schemes)}"


def _provider(config: Config, name: str, provider: Provider) -> Iterator[str]:
    path = f"providers.{name}"
    if name.lower() in RESERVED_NAMES or not NAME.fullmatch(name):
        allowed = f"letters, digits, '.', '_' and '-', and none of {', '.join(RESERVED_NAMES)}"
        yield f"{path}: this name cannot be a URL prefix; use {allowed}"
    if provider.api is None:
        yield f"{path}.api: is needed: openai, azure, anthropic, gemini, compatible or external"
    elif provider.api != "external":
        yield from _url(f"{path}.base_url", provider.base_url)
    for model_name, model in provider.models.items():
        yield from _model(config, name, f"{path}.models.{model_name}", model)
    yield from _pools(path, provider)


def _tool(name: str, tool: Tool) -> Iterator[str]:
    path = f"tools.{name}"
    if not NAME.fullmatch(name):
        yield f"{path}: this name cannot be part of a URL; use letters, digits, '.', '_' and '-'"
    if tool.url is not None:
        yield from _url(f"{path}.url", tool.url)
    if tool.prometheus:
        yield from _url(f"{path}.prometheus.url", tool.prometheus.url)
    for limit in ("tpm", "input_tpm", "output_tpm", "concurrent_tokens"):
        if getattr(tool.limits, limit):
            yield f"{path}.limits.{limit}: a tool has no tokens; use rpm, concurrency or stagger_ms"
    yield from _gate(path, tool.floors, tool.pressure)


def _gate(path: str, floors: Floors, pressure: Pressure) -> Iterator[str]:
    if floors.standard + floors.trivial >= 1:
        yield f"{path}.floors: together they must be below 1"
    if pressure.weights and not (pressure.max_queue_depth and pressure.max_latency_ms):
        yield f"{path}.pressure.weights: needs max_queue_depth and max_latency_ms"


def _model(config: Config, provider: str, path: str, model: Model) -> Iterator[str]:
    yield from _gate(path, model.floors, model.pressure)
    for priority, steps in asdict(model.steps).items():
        for index, step in enumerate(steps):
            yield from _step(config, provider, f"{path}.steps.{priority}[{index}]", step)
            if priority == "critical" and step.when:
                yield f"{path}.steps.critical[{index}].when: a critical call never steps down under load"
    for index, fallback in enumerate(model.fallbacks):
        other, _, other_model = fallback.partition("/")
        if not other_model:
            yield f"{path}.fallbacks[{index}]: write it as provider/model"
        elif other not in config.providers:
            yield f"{path}.fallbacks[{index}]: no provider is named {other!r}; {suggestion(other, config.providers)}"
        else:
            yield from _reachable(config, provider, other, f"{path}.fallbacks[{index}]")


def _step(config: Config, provider: str, path: str, step: Step) -> Iterator[str]:
    if replace(step, when=None) == Step():
        yield f"{path}: changes nothing; give it a model, effort, thinking_budget, max_tokens or temperature"
    if step.when == When():
        yield f"{path}.when: is empty; leave it out for a step that always applies"
    if step.model:
        yield from _reachable(config, provider, split_target(config, provider, step.model)[0], f"{path}.model")


def _reachable(config: Config, source: str, target: str, path: str) -> Iterator[str]:
    apis = [str(config.providers[name].api) for name in (source, target)]
    if apis != ["anthropic", "compatible"] and _FAMILY.get(apis[0], apis[0]) != _FAMILY.get(apis[1], apis[1]):
        yield f"{path}: {target} has another wire format than {source}, and calls are not translated"
    elif source != target and apis[1] not in ("compatible", "external") and not config.providers[target].api_key:
        yield f"{path}: {target} needs an api_key of its own, since a caller's key goes only to the provider it named"


def _pools(path: str, provider: Provider) -> Iterator[str]:
    stated: dict[str, Limits] = {}
    for name, model in provider.models.items():
        if model.pool and model.limits != Limits() and stated.setdefault(model.pool, model.limits) != model.limits:
            yield f"{path}.models.{name}.limits: differ from others in pool {model.pool!r}; state a pool's limits once"
