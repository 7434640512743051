"""Makes one provider of all the entries that have the same URL and key, so that one quota has one gate."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import chain, count

from swarmgate.cli.litellm.entries import Entry
from swarmgate.cli.litellm.figures import Figure, Stated
from swarmgate.cli.litellm.services import Service
from swarmgate.config.defaults import HOSTED_BASE_URLS
from swarmgate.config.schema import Provider

# What people write where a server of their own checks no key.
_MADE_UP_KEY = re.compile(r"(sk-)?(none|empty|dummy|fake|unused|anything|ollama|not-needed|no-key)(-key)?", re.I)
_DEFAULT_TIMEOUT_SECONDS = Provider().timeout_seconds


@dataclass(eq=False)
class Account:
    """One URL with one key, or one place in a cloud."""

    name: str
    service: Service
    url: str
    key: str | None
    cloud_keys: dict[str, str]
    entries: list[Entry] = field(default_factory=list)

    def address(self) -> dict[str, object]:
        """The keys of a provider's section that say where it is."""
        address: dict[str, object] = {"api": self.service.api}
        if self.url and self.url != HOSTED_BASE_URLS.get(self.service.api):
            address["base_url"] = self.url
        if self.key:
            address["api_key"] = self.key
        return address | self.cloud_keys

    def section(self) -> dict[str, object]:
        """Its section of the config. Where entries disagree, their settings get a remark."""
        section = self.address()
        if timeout := self._timeout():
            section["timeout_seconds"] = timeout
        by_model: dict[str, list[Entry]] = {}
        for entry in self.entries:
            by_model.setdefault(entry.model, []).append(entry)
        section["models"] = {model: self._model(model, by_model[model]) for model in in_matching_order(by_model)}
        return section

    def _timeout(self) -> Figure | None:
        """The longest, so that no call is cut off sooner than it was."""
        stated = [entry.figures.timeout for entry in self.entries if entry.figures.timeout]
        if not stated:
            return None
        values = [each.value for each in stated]
        if len(stated) < len(self.entries):
            values.append(_DEFAULT_TIMEOUT_SECONDS)
        longest = _highest(values)
        for each in stated:
            if each.value != longest:
                each.setting.remark(f"The provider {self.name} has one time-out for all its models: {longest} s.")
        return longest

    def _model(self, model: str, entries: list[Entry]) -> dict[str, object]:
        name = f"{self.name}/{model}"
        section: dict[str, object] = {}
        if limits := _limits(name, entries):
            section["limits"] = limits
        if price := _price(name, entries):
            section["price"] = price
        if windows := [entry.figures.context_window for entry in entries if entry.figures.context_window]:
            section["context_window"] = _highest([each.value for each in windows])
            for each in windows:
                if each.value != section["context_window"]:
                    each.setting.leave_out(f"Another entry gives {name} a different context window.")
        if efforts := next((entry.figures.efforts for entry in entries if entry.figures.efforts), None):
            section["efforts"] = list(efforts)
        return section


def accounts_of(entries: list[Entry]) -> list[Account]:
    accounts: dict[tuple[object, ...], Account] = {}
    names: set[str] = set()
    for entry in entries:
        identity = (entry.service.api, entry.url, _key_that_counts(entry), *entry.cloud_keys.items())
        if identity not in accounts:
            name = unused_name(entry.service.name, names)
            names.add(name)
            accounts[identity] = Account(name, entry.service, entry.url, entry.key, entry.cloud_keys)
        account = accounts[identity]
        account.key = account.key or entry.key
        account.entries.append(entry)
    return list(accounts.values())


def unused_name(wanted: str, taken: Collection[str]) -> str:
    candidates = chain([wanted], (f"{wanted}-{number}" for number in count(2)))
    return next(name for name in candidates if name not in taken)


def in_matching_order(names: Collection[str]) -> list[str]:
    """LiteLLM takes the longest pattern that matches a name. Swarmgate takes the first."""
    patterns = sorted((name for name in names if "*" in name), key=len, reverse=True)
    return [name for name in names if "*" not in name] + patterns


def _key_that_counts(entry: Entry) -> str | None:
    is_made_up = entry.service.api == "compatible" and _MADE_UP_KEY.fullmatch(entry.key or "")
    return None if is_made_up else entry.key


def _limits(name: str, entries: list[Entry]) -> dict[str, Figure]:
    """Entries may repeat an account's quota or divide it. Either way, the account allows the highest figure."""
    by_limit: dict[str, list[Stated]] = {}
    for entry in entries:
        for limit, figure in entry.figures.limits.items():
            by_limit.setdefault(limit, []).append(figure)
    limits = {limit: _highest([each.value for each in stated]) for limit, stated in by_limit.items()}
    for limit, stated in by_limit.items():
        for each in stated:
            if len(entries) > 1:
                shared = f"{len(entries)} entries call {name} with one key, so they share one `{limit}`"
                each.setting.remark(f"{shared}: {limits[limit]}. If each had a part of the quota, raise it to the sum.")
            if "*" in name:
                each.setting.remark("Each model that matches the pattern has this limit to itself. See `pool`.")
    return limits


def _price(name: str, entries: list[Entry]) -> dict[str, Figure]:
    stated = [entry.figures.price for entry in entries if entry.figures.price]
    prices = [{kind: each.value for kind, each in price.items()} for price in stated]
    for price, figures in zip(prices, stated, strict=True):
        if price != prices[0]:
            for each in figures.values():
                each.setting.leave_out(f"An earlier entry gives {name} a different price.")
    return prices[0] if prices else {}


def _highest(values: list[Figure]) -> Figure:
    """A variable cannot be compared, so it is chosen only where there is no number."""
    return max((value for value in values if not isinstance(value, str)), default=values[0])
