"""The gates of one model at one site, and the policy that the config gives each."""

from msgspec.structs import replace

from swarmgate.config import Config, policies, schema
from swarmgate.config.deployments import UNLISTED, section_of
from swarmgate.config.sites import Site, as_list
from swarmgate.core import tuning
from swarmgate.core.gate.policy import GatePolicy
from swarmgate.dialects.apis import APIS
from swarmgate.runtime.live_gate import LiveGate
from swarmgate.runtime.scheduler import Scheduler

_KEYLESS = "keyless"  # The account of callers that send no key, where the gate without an account is the shared one.


def gates_of(scheduler: Scheduler, site: Site, model: str, account: str) -> tuple[LiveGate, ...]:
    """A call passes these in order. `account` names the caller's own key, and is empty if that does not matter."""
    provider = site.provider
    name = f"{provider}/{section_of(site.settings, model).pool or model}{site.suffix}"

    def gate_of(owner: str) -> LiveGate:
        full_name = f"{name}#{owner}" if owner else name
        return scheduler.gate("model", full_name, lambda: _policy(scheduler.config, provider, model, owner))

    if not _keys_share_slots(site.settings, model):
        return (gate_of(account),)
    shared = gate_of("")
    return gate_of(account or _KEYLESS), shared


def has_an_account_for_each_key(provider: schema.Provider) -> bool:
    return not (provider.has_credential or provider.one_account or is_fleet(provider))


def is_fleet(provider: schema.Provider) -> bool:
    """Replicas, and a server whose gauges are read, are the operator's own. There a caller's key is only a pass."""
    return APIS[provider.api].self_hosted and bool(provider.server or len(as_list(provider.base_url)) > 1)


def _policy(config: Config, provider: str, model: str, account: str) -> GatePolicy:
    settings = config.providers.get(provider) or schema.Provider(api="openai")
    policy = policies.policy(
        _section_with_limits(settings, model),
        tuning.MODEL_SATURATED_WAIT_SECONDS,
        learns_from_latency=APIS[settings.api].self_hosted,
    )
    if not _keys_share_slots(settings, model):
        return policy
    if account:
        return replace(policy, learns_from_latency=False, slots_are_shared=True)
    stocks = tuple(limit for limit in policy.limits if not limit.refill_per_second)
    return replace(policy, limits=stocks, only_counts_slots=True)


def _keys_share_slots(provider: schema.Provider, model: str) -> bool:
    """A self-hosted server has one set of slots, and its callers send any made-up key. Quotas may still be by key."""
    if not APIS[provider.api].self_hosted or not has_an_account_for_each_key(provider):
        return False
    limits = _section_with_limits(provider, model).limits
    return bool(limits.concurrency or limits.concurrent_tokens)


def _section_with_limits(provider: schema.Provider, model: str) -> schema.Model:
    """Models with the same `pool` share one gate, and any of them may state its limits or its reserve."""
    section = section_of(provider, model)
    if not section.pool:
        return section
    members = [member for member in provider.models.values() if member.pool == section.pool]
    with_limits = next((member for member in members if member.limits != UNLISTED.limits), members[0])
    return replace(with_limits, reserve=next((member.reserve for member in members if member.reserve), None))
