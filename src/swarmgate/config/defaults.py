"""Defaults that the schema cannot state, because they depend on a provider's name or on its other keys."""

from contextlib import suppress

from msgspec.structs import replace

from swarmgate.config import clouds
from swarmgate.config.schema import Api, Config, Provider
from swarmgate.config.sites import as_list

HOSTED_BASE_URLS: dict[Api, str] = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "gemini": "https://generativelanguage.googleapis.com",
}
# A provider with one of these names need not state its `api`.
_APIS_BY_NAME: dict[str, Api] = {api: api for api in (*HOSTED_BASE_URLS, "azure", "bedrock", "vertex")}


def with_defaults(config: Config) -> Config:
    """Fills in each provider's `api` and `base_url`. A config that lists no provider gets the hosted ones."""
    providers = config.providers or {name: Provider() for name in HOSTED_BASE_URLS}
    completed = {name: _provider_with_defaults(name, provider) for name, provider in providers.items()}
    return replace(config, providers=completed)


def _provider_with_defaults(name: str, provider: Provider) -> Provider:
    provider = replace(provider, api=provider.api or _APIS_BY_NAME.get(name.lower()))
    provider = replace(
        provider,
        region=provider.region.lower() if provider.region else _region_in_url(provider),
        location=provider.location.lower() if provider.location else None,
    )
    base_url = _usual_url(provider) if provider.base_url == "" else provider.base_url
    if isinstance(base_url, list):
        return replace(provider, base_url=[url.rstrip("/") for url in base_url])
    return replace(provider, base_url=base_url.rstrip("/"))


def _usual_url(provider: Provider) -> str:
    if provider.api == "bedrock":
        return clouds.bedrock_url(provider.region) if provider.region else ""
    if provider.api == "vertex":
        return clouds.vertex_url(provider.location or clouds.GLOBAL)
    return HOSTED_BASE_URLS.get(provider.api, "") if provider.api else ""


def _region_in_url(provider: Provider) -> str | None:
    if clouds.cloud_of(provider) not in (None, "aws"):
        return None  # The checks would refuse a region that the config never stated.
    urls = as_list(provider.base_url)
    with suppress(ValueError):  # The checks name a URL that is malformed.
        if urls and (host := clouds.aws_host_in(urls[0])):
            return host.region
    return None
