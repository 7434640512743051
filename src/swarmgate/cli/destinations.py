"""Where a program would have sent its calls with no gateway.

A key is made for one host. So a program that has a base URL of its own must reach that same host through the gateway.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from urllib.parse import urlsplit

from msgspec.structs import replace

from swarmgate.config import Config
from swarmgate.config.defaults import HOSTED_BASE_URLS
from swarmgate.config.schema import Api, Provider
from swarmgate.config.sites import as_list

Environment = Mapping[str, str]

# The first of each is that of the vendor's own SDK. LangChain, LiteLLM and LlamaIndex read the others.
URL_VARIABLES: dict[Api, tuple[str, ...]] = {
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "anthropic": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"),
    "gemini": ("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE"),
    "azure": ("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE"),
    "bedrock": ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "ANTHROPIC_BEDROCK_BASE_URL"),
    "vertex": ("GOOGLE_VERTEX_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL"),
}
# What some clients expect at the end of their base URL, and a provider's `base_url` leaves out.
_ENDINGS: dict[Api, str] = {
    "anthropic": r"/v1(/messages)?",
    "gemini": r"/v1(alpha|beta)?",
    "azure": r"/openai(/v1|/deployments/.*)?",
    "vertex": r"/v1(beta1)?",
}


class CannotCapture(Exception):
    """A client must be left as it is. The message is a sentence that says why."""


@dataclass(frozen=True)
class Destination:
    """A base URL that a client has."""

    api: Api
    source: str  # The variable or the file that states it. Messages name this, since a URL can hold a secret.
    base_url: str  # As a provider's section would state it.
    suffix: str  # What follows the provider's name in the URL that replaces it.

    @classmethod
    def of(cls, api: Api, source: str, url: str) -> "Destination":
        url = url.strip().rstrip("/")
        if api == "openai":
            return cls(api, source, url, "/v1")
        ending = re.search(f"(?<!/)({_ENDINGS[api]})$", url) if api in _ENDINGS else None
        suffix = ending[0] if ending else ""
        return cls(api, source, url.removesuffix(suffix), suffix)

    @property
    def is_usual(self) -> bool:
        return self.base_url == HOSTED_BASE_URLS.get(self.api)

    @property
    def is_valid(self) -> bool:
        try:
            parts = urlsplit(self.base_url)
            has_host = bool(parts.hostname) and parts.port != 0
        except ValueError:
            return False
        return has_host and parts.scheme in ("http", "https") and self.base_url.isprintable()

    def provider_among(self, names: Sequence[str], config: Config) -> str | None:
        """The first of these providers that leads here."""
        return next((name for name in names if self.base_url in as_list(config.providers[name].base_url)), None)

    def not_in_config(self) -> CannotCapture:
        if not self.is_valid:
            return CannotCapture(f"The base URL in {self.source} is not an http:// or https:// URL.")
        return CannotCapture(f"No provider in the config has the base URL in {self.source}. Add one that has.")


def destinations_in(environment: Environment, api: Api) -> list[Destination]:
    variables = [variable for variable in URL_VARIABLES.get(api, ()) if environment.get(variable)]
    return [Destination.of(api, variable, environment[variable]) for variable in variables]


def with_destinations(config: Config, destinations: Iterable[Destination]) -> Config:
    """Gives each destination a provider, in a config that no file has stated.

    The first for an API takes the place of the vendor's own host. Later ones are named as in `openai-2`.
    """
    added: dict[str, Provider] = {}
    for destination in destinations:
        provider = Provider(api=destination.api, base_url=destination.base_url)
        if destination.is_valid and provider not in added.values():
            names = (f"{destination.api}-{number}" if number > 1 else destination.api for number in count(1))
            added[next(name for name in names if name not in added)] = provider
    return replace(config, providers=config.providers | added)


def providers_for(apis: Sequence[str], config: Config) -> list[str]:
    """Those with one of these APIs: first one that is named after the first API, and then in the APIs' order."""
    names = [name for api in apis for name, provider in config.providers.items() if provider.api == api]
    return sorted(names, key=lambda name: name != apis[0])


def would_leak_key(provider: Provider, destination: Destination) -> bool:
    """Whether the provider would pass a key that was made for the destination on to the vendor's own host."""
    is_vendors = provider.base_url == HOSTED_BASE_URLS.get(destination.api)
    return is_vendors and not provider.has_credential and not destination.is_usual
