"""The models that a config names: whether each has a price, and whether its provider has it."""

from collections.abc import Iterator
from difflib import get_close_matches

from msgspec.structs import astuple

from swarmgate.config import Config
from swarmgate.config.checks import split_target
from swarmgate.config.deployments import members_of
from swarmgate.config.sites import Site
from swarmgate.doctor.findings import Finding, Verdict, listed
from swarmgate.doctor.free_requests import ask, lookup_of
from swarmgate.doctor.providers import subject_of
from swarmgate.doctor.quoting import Quoter
from swarmgate.runtime.tariffs import Tariff, price_list_of
from swarmgate.server.models.credentials import SiteSender

_OLLAMAS_TAG = ":latest"  # Its list has this after a name that calls may write without.


class NamedModels:
    """Each model that calls may be sent to: those under `models`, and those of steps, fallbacks and deployments.

    A pattern names no model, and neither does a name that only stands for its deployments.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self._is_priced: dict[str, dict[str, bool]] = {name: {} for name in config.providers}
        for provider, model in dict.fromkeys(_names_in(config)):
            for member in members_of(config, provider, model):
                if "*" not in member.model:
                    is_priced = Tariff(config, member, provider, model).price is not None
                    models = self._is_priced[member.provider]
                    models[member.model] = is_priced and models.get(member.model, True)

    def at(self, provider: str) -> list[str]:
        return list(self._is_priced[provider])

    def about_prices(self, provider: str) -> Finding:
        config = self._config
        settings = config.providers[provider]
        subject = f"providers.{provider}"
        models = self.at(provider)
        remedy = "Add a `price` to each, or a `default_price` to the provider. `{input: 0}` means free."
        if unpriced := [model for model in models if not self._is_priced[provider][model]]:
            if _counts_dollars_of_any_model(config):
                message = f"No price is known for {listed(unpriced)}, so a budget in usd keeps its calls from there."
                return Finding(subject, Verdict.FAILED, message, remedy)
            message = f"No price is known for {listed(unpriced)}, so those calls will be in no total of dollars."
            return Finding(subject, Verdict.WARNING, message, remedy)
        if models:
            return Finding(subject, Verdict.OK, f"A price is known for {listed(models)}.")
        if settings.default_price:
            return Finding(subject, Verdict.OK, "Its `default_price` covers every model.")
        if price_list_of(provider, settings) or any(model.price for model in settings.models.values()):
            return Finding(subject, Verdict.UNCHECKED, "The config names none of its models, so no price was checked.")
        message = "It has no prices, so its calls will be in no total of dollars, and a budget in usd refuses them."
        return Finding(subject, Verdict.WARNING, message, "Add a `default_price`. `{input: 0}` means free.")


async def check_models_exist(
    site: Site, models: list[str], on_offer: list[str], sender: SiteSender, quoter: Quoter
) -> list[Finding]:
    """`on_offer` is the site's own list. Raises NoCredential, or one of NETWORK_ERRORS."""

    async def status_of_lookup(model: str) -> int | None:
        request = lookup_of(site, model)
        return (await ask(sender, site, request)).status if request else None

    subject = subject_of(site)
    offered = {*on_offer, *(name.removesuffix(_OLLAMAS_TAG) for name in on_offer)}
    statuses = {model: await status_of_lookup(model) for model in models if model not in offered}
    missing = [model for model, status in statuses.items() if status != 200]
    if not missing:
        return [Finding(subject, Verdict.OK, f"It has {listed(models)}.")]
    # A 404 says that a model is missing only where a model that exists gets none.
    has_lookups = bool(on_offer) and await status_of_lookup(on_offer[0]) == 200
    findings = []
    for model in missing:
        nearest = get_close_matches(model, on_offer, n=1)
        hint = f"Did you mean {nearest[0]}?" if nearest else f"It lists {listed(on_offer) or 'no model'}."
        remedy = f"Correct the name, or make the model available there. {quoter.quote(hint)}"
        if site.settings.server == "vllm" or (has_lookups and statuses[model] == 404):
            findings.append(Finding(subject, Verdict.FAILED, f"It does not have {model}.", remedy))
        else:
            message = f"It does not list {model}. Some servers answer to names that they do not list."
            findings.append(Finding(subject, Verdict.WARNING, message, remedy))
    return findings


def _names_in(config: Config) -> Iterator[tuple[str, str]]:
    for provider, settings in config.providers.items():
        for model, section in settings.models.items():
            yield provider, model
            stepped_to = [step.model for steps in astuple(section.steps) for step in steps if step.model]
            yield from (split_target(config, provider, name) for name in (*stepped_to, *section.fallbacks))


def _counts_dollars_of_any_model(config: Config) -> bool:
    return config.enforces and any(each.usd is not None and each.enforce and not each.model for each in config.budgets)
