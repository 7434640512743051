"""Defaults that the schema cannot state, because they depend on a provider's name."""

from msgspec.structs import replace

from swarmgate.config.schema import Api, Config, Provider

HOSTED_BASE_URLS: dict[Api, str] = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "gemini": "https://generativelanguage.googleapis.com",
}
# A provider with one of these names need not state its `api`.
_APIS_BY_NAME: dict[str, Api] = {api: api for api in (*HOSTED_BASE_URLS, "azure")}


def with_defaults(config: Config) -> Config:
    """Fills in each provider's `api` and `base_url`. A config that lists no provider gets the hosted ones."""
    providers = config.providers or {name: Provider() for name in HOSTED_BASE_URLS}
    completed = {name: _provider_with_defaults(name, provider) for name, provider in providers.items()}
    return replace(config, providers=completed)


def _provider_with_defaults(name: str, provider: Provider) -> Provider:
    api = provider.api or _APIS_BY_NAME.get(name.lower())
    base_url = provider.base_url
    if base_url == "" and api in HOSTED_BASE_URLS:
        base_url = HOSTED_BASE_URLS[api]
    if isinstance(base_url, list):
        return replace(provider, api=api, base_url=[url.rstrip("/") for url in base_url])
    return replace(provider, api=api, base_url=base_url.rstrip("/"))
