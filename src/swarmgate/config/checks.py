"""Mistakes that the schema's types cannot catch: bad names and URLs, and keys that contradict each other.

Each `_check_*` function yields one message for each mistake. `path` is the key that the message names, such as
`providers.openai.models.gpt-6-luna`.
"""

import ipaddress
from collections import Counter
from collections.abc import Iterator
from itertools import filterfalse, islice
from typing import NamedTuple

from msgspec.structs import asdict, astuple, replace

from swarmgate.config import store_url
from swarmgate.config.budget_checks import mistakes_about_budgets
from swarmgate.config.clients import mistakes_about_clients
from swarmgate.config.cloud_checks import mistakes_about_cloud, understands
from swarmgate.config.clouds import cloud_of
from swarmgate.config.deployments import DEPLOYMENTS_MAX, SAME_NAME, Circular, Member, listed_in, members_of
from swarmgate.config.embedder_checks import mistakes_about_embedder
from swarmgate.config.key_checks import mistakes_about_keys
from swarmgate.config.ledger_url import mistakes_about_ledger_url
from swarmgate.config.names import NAME, mistakes_about_url
from swarmgate.config.schema import Config, GateSettings, Limits, Model, Price, Provider, Step, Tool, When
from swarmgate.config.sites import as_list, sites_of
from swarmgate.config.unsplit_lists import mistakes_about_unsplit_lists, names_several_models
from swarmgate.config.values import suggestion
from swarmgate.core.priority import LABELS

# A provider's name is the first part of its URLs, and these first parts are taken by the gateway's own routes.
RESERVED_NAMES = ("api", "tools", "mesh", "metrics", "healthz", *LABELS)


class _Source(NamedTuple):
    """The model that calls were written for."""

    provider: str
    model: str


def split_target(config: Config, provider: str, name: str) -> tuple[str, str]:
    """The provider and the model that a step's `model` refers to.

    `name` is a model of `provider`, or else `other/model` on another provider. A model's own name may contain a slash,
    so a name that `provider` lists is never split.
    """
    prefix, _, rest = name.partition("/")
    if rest and prefix in config.providers and name not in config.providers[provider].models:
        return prefix, rest
    return provider, name


def mistakes_in(config: Config) -> Iterator[str]:
    """Every mistake in a config whose defaults have been filled in."""
    for name, provider in config.providers.items():
        yield from _check_provider(config, name, provider)
    for name, tool in config.tools.items():
        yield from _check_tool(name, tool)
    yield from mistakes_about_budgets(config)
    for index, rule in enumerate(config.rules):
        if rule.priority is None and rule.difficulty is None:
            yield f"rules[{index}]: needs a priority, a difficulty or both"
    thresholds = list(astuple(config.advice))
    if thresholds != sorted(thresholds):
        yield "advice: the thresholds must rise in the order yield, step_down, buffer, prune"
    if config.public_url:
        yield from mistakes_about_url("public_url", config.public_url)
    if config.ledger.url:
        yield from mistakes_about_ledger_url(config.ledger.url)
    if config.store:
        yield from _check_store(config.store)
    for name in filterfalse(NAME.fullmatch, config.clients):
        yield f"clients.{name}: this name is its agent's too; use letters, digits, '.', '_' and '-'"
    yield from mistakes_about_clients(config.clients)
    yield from mistakes_about_keys(config)
    yield from _check_mesh(config)
    yield from mistakes_about_embedder(config.embedder)


def _check_store(url: str) -> Iterator[str]:
    if not store_url.is_sentinel(url):
        yield from mistakes_about_url("store", url, store_url.SCHEMES)
        return
    try:
        store_url.parse_sentinel_url(url)
    except ValueError as mistake:
        yield f"store: {mistake}"


def _check_mesh(config: Config) -> Iterator[str]:
    for index, agent in enumerate(config.agents):
        yield from mistakes_about_url(f"agents[{index}].url", agent.url)
        if agent.name is not None and not NAME.fullmatch(agent.name):
            yield f"agents[{index}].name: use letters, digits, '.', '_' and '-'"
    for index, network in enumerate(config.mesh.allow):
        try:
            ipaddress.ip_network(network, strict=False)
        except ValueError:
            yield f"mesh.allow[{index}]: expected an address or a network, such as 10.0.0.0/8"


def _check_provider(config: Config, name: str, provider: Provider) -> Iterator[str]:
    path = f"providers.{name}"
    if name.lower() in RESERVED_NAMES or not NAME.fullmatch(name):
        allowed = f"letters, digits, '.', '_' and '-', and none of {', '.join(RESERVED_NAMES)}"
        yield f"{path}: this name cannot be a URL prefix; use {allowed}"
    if provider.api is None:
        yield f"{path}.api: is needed: openai, azure, anthropic, gemini, bedrock, vertex, compatible or external"
    elif cloud_mistakes := list(mistakes_about_cloud(path, provider)):
        yield from cloud_mistakes  # Its URL may have been made from those keys.
    elif provider.api != "external":
        for url_path, url in _items(f"{path}.base_url", provider.base_url):
            yield from mistakes_about_url(url_path, url)
    yield from _check_sites(path, provider)
    yield from mistakes_about_unsplit_lists(path, provider)
    yield from _check_server(path, provider)
    if provider.default_price:
        yield from _check_price(f"{path}.default_price", provider.default_price, may_be_only_tiers=False)
    for model_name, model in provider.models.items():
        model_path = f"{path}.models.{model_name}"
        yield from _check_model(config, _Source(name, model_name), model_path, model)
        if model.deployments:
            yield from _check_deployments(config, name, model_name, f"{model_path}.deployments")
    yield from _check_pools(path, provider)


def _items(path: str, one_or_more: str | list[str]) -> list[tuple[str, str]]:
    """Each value with its own path."""
    if isinstance(one_or_more, str):
        return [(path, one_or_more)]
    return [(f"{path}[{index}]", value) for index, value in enumerate(one_or_more)]


def _check_sites(path: str, provider: Provider) -> Iterator[str]:
    """No message quotes a key."""
    lists = {key: value for key in ("base_url", "api_key") if isinstance(value := getattr(provider, key), list)}
    for key, values in lists.items():
        if not 1 <= len(values) <= DEPLOYMENTS_MAX:
            yield f"{path}.{key}: a list must have from 1 to {DEPLOYMENTS_MAX} entries"
            continue
        for index, value in enumerate(values):
            if not value:
                yield f"{path}.{key}[{index}]: is empty"
            elif values.index(value) < index:
                yield f"{path}.{key}[{index}]: is listed twice: it is the same as {key}[{values.index(value)}]"
    if sum(len(values) > 1 for values in lists.values()) > 1:
        remedy = "give each URL a provider of its own, and join those with `deployments`"
        yield f"{path}: lists both URLs and keys, and it is not clear which key goes where; {remedy}"


def _check_server(path: str, provider: Provider) -> Iterator[str]:
    if provider.server and provider.api != "compatible":
        yield f"{path}.server: is for a self-hosted server, which has `api: compatible`"
    if provider.pass_priority and provider.server not in ("vllm", "sglang"):
        yield f"{path}.pass_priority: needs `server: vllm` or `server: sglang`, which count in opposite directions"


def _check_price(path: str, price: Price, *, may_be_only_tiers: bool) -> Iterator[str]:
    is_only_tiers = bool(price.tiers) and price == Price(tiers=price.tiers)
    if price.input is None and price.per_call is None and not (is_only_tiers and may_be_only_tiers):
        yield f"{path}.input: is needed, or else `per_call`"


def _check_deployments(config: Config, provider: str, model: str, path: str) -> Iterator[str]:
    listed = listed_in(config.providers[provider].models[model])
    mistakes = [
        mistake
        for index, each in enumerate(listed)
        if each.model not in (f"{provider}/{model}", f"{provider}/{SAME_NAME}")
        for mistake in _check_deployment(config, _Source(provider, model), f"{path}[{index}]", each.model)
    ]
    if mistakes:
        yield from mistakes
        return
    try:
        members = list(islice(members_of(config, provider, model), DEPLOYMENTS_MAX + 1))
    except Circular as cause:
        yield f"{path}: {cause}"
        return
    for name, count in Counter(member.name for member in members).items():
        if count > 1:
            yield f"{path}: {name} is listed twice"
    known = [config.providers[member.provider] for member in members if member.provider in config.providers]
    if sum(len(as_list(each.base_url)) * len(as_list(each.api_key or "")) for each in known) > DEPLOYMENTS_MAX:
        yield f"{path}: comes to more than {DEPLOYMENTS_MAX} deployments"


def _check_deployment(config: Config, source: _Source, path: str, name: str) -> Iterator[str]:
    yield from _check_target(config, source, path, name)
    model = name.partition("/")[2]
    target = name.partition("/")[0]
    sites = sites_of(target, config.providers[target]) if target in config.providers else []
    if any(site.suffix and model.endswith(site.suffix) for site in sites):
        yield f"{path}: leave out the part from @ on; to use only one of a provider's keys or URLs, give it a provider"
    if "*" in model and model != SAME_NAME:
        yield f"{path}: name one model, or write provider/* for the model that the call has named"


def _check_tool(name: str, tool: Tool) -> Iterator[str]:
    path = f"tools.{name}"
    if not NAME.fullmatch(name):
        yield f"{path}: this name cannot be part of a URL; use letters, digits, '.', '_' and '-'"
    if tool.url is not None:
        yield from mistakes_about_url(f"{path}.url", tool.url)
    if tool.prometheus:
        yield from mistakes_about_url(f"{path}.prometheus.url", tool.prometheus.url)
    for limit in ("tpm", "input_tpm", "output_tpm", "concurrent_tokens"):
        if getattr(tool.limits, limit):
            yield f"{path}.limits.{limit}: a tool has no tokens; use rpm, concurrency or stagger_ms"
    yield from _check_gate(path, tool)


def _check_gate(path: str, section: GateSettings) -> Iterator[str]:
    if section.floors.standard + section.floors.trivial >= 1:
        yield f"{path}.floors: together they must be below 1"
    if section.reserve and section.reserve.critical + section.reserve.standard >= 1:
        yield f"{path}.reserve: together its shares must be below 1, or lower priorities would get nothing"
    pressure = section.pressure
    if pressure.weights and not (pressure.max_queue_depth and pressure.max_latency_ms):
        yield f"{path}.pressure.weights: needs max_queue_depth and max_latency_ms"


def _check_model(config: Config, source: _Source, path: str, model: Model) -> Iterator[str]:
    yield from _check_gate(path, model)
    if model.price:
        yield from _check_price(f"{path}.price", model.price, may_be_only_tiers=True)
    for priority, steps in asdict(model.steps).items():
        for index, step in enumerate(steps):
            yield from _check_step(config, source, f"{path}.steps.{priority}[{index}]", step)
            if priority == "critical" and step.when:
                yield f"{path}.steps.critical[{index}].when: a critical call never steps down under load"
    for index, fallback in enumerate(model.fallbacks):
        yield from _check_target(config, source, f"{path}.fallbacks[{index}]", fallback)


def _check_target(config: Config, source: _Source, path: str, name: str) -> Iterator[str]:
    """`name` is that of a fallback or a deployment."""
    target, _, target_model = name.partition("/")
    if names_several_models(name, config.providers):
        yield f"{path}: expected one model; write several as a list, such as [east/big, west/big]"
    elif not target_model:
        yield f"{path}: write it as provider/model"
    elif target not in config.providers:
        yield f"{path}: no provider is named {target!r}; {suggestion(target, config.providers)}"
    else:
        yield from _check_call_can_move(config, source, target, target_model, path)


def _check_step(config: Config, source: _Source, path: str, step: Step) -> Iterator[str]:
    if replace(step, when=None, agent=None) == Step():
        knobs = "model, effort, thinking_budget, max_tokens, temperature or service_tier"
        yield f"{path}: changes nothing; give it a {knobs}"
    if step.service_tier and config.providers[source.provider].api == "anthropic":
        yield f"{path}.service_tier: Anthropic's API has no flex tier"
    if step.when == When():
        yield f"{path}.when: is empty; leave it out for a step that always applies"
    if step.model:
        target, model = split_target(config, source.provider, step.model)
        yield from _check_call_can_move(config, source, target, model, f"{path}.model")


def _check_call_can_move(config: Config, source: _Source, target: str, model: str, path: str) -> Iterator[str]:
    """A call that was written for `source` is sent to a model of the provider `target`."""
    try:
        members = list(islice(members_of(config, target, model), DEPLOYMENTS_MAX))
    except Circular:
        return  # That model's own check says so.
    known = (member for member in members if member.provider in config.providers)
    causes = (_why_it_cannot_take_calls(config, source, member) for member in known)
    yield from (f"{path}: {cause}" for cause in dict.fromkeys(causes) if cause)


def _why_it_cannot_take_calls(config: Config, source: _Source, member: Member) -> str | None:
    target = config.providers[member.provider]
    model = source.model if member.model == SAME_NAME else member.model
    source_api = config.providers[source.provider].api
    if target.api is None or source_api is None:
        return None  # That provider's own check says that it needs an `api`.
    if not understands(target.api, model, source_api, source.model):
        one = member.name if target.api in ("bedrock", "vertex") else member.provider
        other = "/".join(source) if member.provider == source.provider else source.provider
        return f"{one} has another wire format than {other}, and calls are not translated"
    if member.provider == source.provider or target.has_credential or target.api in ("compatible", "external"):
        return None
    credential = "an api_key or `auth: cloud`" if cloud_of(target) else "an api_key"
    return f"{member.provider} needs {credential} of its own, since a caller's key goes only to the provider it named"


def _check_pools(path: str, provider: Provider) -> Iterator[str]:
    """The models of a pool share one gate, so those that state limits or a reserve must state the same."""
    first_stated: dict[tuple[str, str], object] = {}
    for name, model in provider.models.items():
        for key, stated, unstated in (("limits", model.limits, Limits()), ("reserve", model.reserve, None)):
            if model.pool and stated != unstated and first_stated.setdefault((model.pool, key), stated) != stated:
                differs = "differ from others" if key == "limits" else "differs from another"
                yield f"{path}.models.{name}.{key}: {differs} in pool {model.pool!r}; state a pool's {key} once"
