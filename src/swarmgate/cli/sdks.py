"""The environment variables that point each vendor's SDK at a gateway.

An SDK whose calls the gateway could not serve is left as it is, so that its program works as it would with no gateway.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from swarmgate.cli.destinations import (
    CannotCapture,
    Destination,
    Environment,
    destinations_in,
    providers_for,
    would_leak_key,
)
from swarmgate.config import Config, clouds
from swarmgate.config.schema import Api, Provider
from swarmgate.config.sites import as_list
from swarmgate.server.gateway import VERTEX_URL_SUFFIX

MADE_UP_KEY = "unused"
# A base URL for Bedrock or Vertex says too little to make a provider of: they also need a region or a project.
_APIS_WITH_OWN_URLS: tuple[Api, ...] = ("openai", "anthropic", "gemini", "azure")
# It says why a provider could not serve an SDK's calls, or gives None if it could.
_Obstacle = Callable[[Provider, Environment], str | None]


def _about_bedrock(provider: Provider, environment: Environment) -> str | None:
    if provider.has_credential:
        return None
    if not environment.get("AWS_BEARER_TOKEN_BEDROCK"):
        return "a signature for AWS cannot be passed on. Give it `auth: cloud` or an `api_key`"
    region = environment.get("AWS_REGION") or environment.get("AWS_DEFAULT_REGION")
    if region and provider.region and region != provider.region:
        return f"it is in {provider.region}, and the program's key may be valid only in {region}"
    return None


def _about_runtime(provider: Provider, environment: Environment) -> str | None:
    if _aws_service(provider) not in (None, "bedrock-runtime"):
        return "its `base_url` is not that of Bedrock's runtime"
    return _about_bedrock(provider, environment)


def _about_boto3(provider: Provider, environment: Environment) -> str | None:
    if environment.get("AWS_BEARER_TOKEN_BEDROCK"):
        return "boto3 sends the key in AWS_BEARER_TOKEN_BEDROCK only over HTTPS. Use AWS's access keys or a role"
    return _about_runtime(provider, environment)


def _about_mantle(provider: Provider, environment: Environment) -> str | None:
    # The gateway can tell Mantle's URL from the runtime's usual one, but not from that of a private endpoint.
    has_usual_url = provider.base_url == clouds.bedrock_url(provider.region or "")
    if not has_usual_url and _aws_service(provider) not in (None, "bedrock-mantle"):
        return "its `base_url` does not lead to Mantle"
    return _about_bedrock(provider, environment)


def _aws_service(provider: Provider) -> str | None:
    host = clouds.aws_host_in(as_list(provider.base_url)[0])
    return host.service if host else None


def _about_claude_on_vertex(provider: Provider, environment: Environment) -> str | None:
    if any(not key.startswith("ya29.") for key in as_list(provider.api_key or [])):  # So begins an access token.
        return "Vertex takes no API key for Claude. Give it `auth: cloud`"
    return None


def _about_gemini_on_vertex(provider: Provider, environment: Environment) -> str | None:
    """Once it has a base URL, google-genai no longer finds its project by itself, and then sends no path at all."""
    if any(environment.get(name) for name in ("GOOGLE_CLOUD_PROJECT", "GOOGLE_API_KEY", "GEMINI_API_KEY")):
        return None
    return "behind a gateway that SDK must be told its project. Set GOOGLE_CLOUD_PROJECT"


@dataclass(frozen=True)
class _Sdk:
    """How environment variables point one vendor's SDK at a gateway."""

    url_variable: str
    apis: tuple[Api, ...]  # the APIs that it can call, the most suitable first
    url_suffix: str = ""  # what follows the provider's name in its base URL
    # The clouds' SDKs are given no made-up key, since they would also present it to the cloud's other services.
    key_variables: tuple[str, ...] = ()
    obstacle: _Obstacle = lambda provider, environment: None
    # Some variables change what a library does just by being set: with OPENAI_API_BASE, LangChain's Azure client fails.
    only_if_set: bool = False


_SDKS = {
    "OpenAI": _Sdk("OPENAI_BASE_URL", ("openai", "compatible"), "/v1", ("OPENAI_API_KEY",)),
    "Anthropic": _Sdk(
        "ANTHROPIC_BASE_URL", ("anthropic", "compatible"), key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    ),
    "google-genai": _Sdk("GOOGLE_GEMINI_BASE_URL", ("gemini",), key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY")),
    "AzureOpenAI": _Sdk(
        "AZURE_OPENAI_ENDPOINT", ("azure",), key_variables=("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN")
    ),
    "readers of OPENAI_API_BASE": _Sdk("OPENAI_API_BASE", ("openai", "compatible"), "/v1", only_if_set=True),
    "LiteLLM for Anthropic": _Sdk("ANTHROPIC_API_BASE", ("anthropic", "compatible"), only_if_set=True),
    "LangChain for Anthropic": _Sdk("ANTHROPIC_API_URL", ("anthropic", "compatible"), only_if_set=True),
    "LiteLLM for Gemini": _Sdk("GEMINI_API_BASE", ("gemini",), "/v1beta"),
    "LiteLLM for Azure": _Sdk("AZURE_API_BASE", ("azure",), only_if_set=True),
    "boto3": _Sdk("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", ("bedrock",), obstacle=_about_boto3),
    "AnthropicBedrock": _Sdk("ANTHROPIC_BEDROCK_BASE_URL", ("bedrock",), obstacle=_about_runtime),
    "AnthropicBedrockMantle": _Sdk(
        "ANTHROPIC_BEDROCK_MANTLE_BASE_URL", ("bedrock",), "/anthropic", obstacle=_about_mantle
    ),
    "BedrockOpenAI": _Sdk("AWS_BEDROCK_BASE_URL", ("bedrock",), "/openai/v1", obstacle=_about_mantle),
    "AnthropicVertex": _Sdk("ANTHROPIC_VERTEX_BASE_URL", ("vertex",), "/v1", obstacle=_about_claude_on_vertex),
    "google-genai for Vertex": _Sdk(
        "GOOGLE_VERTEX_BASE_URL", ("vertex",), VERTEX_URL_SUFFIX, obstacle=_about_gemini_on_vertex
    ),
}


@dataclass
class Redirections:
    """What to change in a program's environment."""

    paths: dict[str, str] = field(default_factory=dict)  # By variable: what follows the gateway's URL in it.
    made_up_keys: dict[str, str] = field(default_factory=dict)
    left_alone: dict[str, list[str]] = field(default_factory=dict)  # The names of SDKs, by the reason.

    def variables(self, gateway_url: str) -> dict[str, str]:
        urls = {variable: gateway_url + path for variable, path in self.paths.items()}
        return {"SWARMGATE_URL": gateway_url, **urls, **self.made_up_keys}


def redirections_for(config: Config, environment: Environment) -> Redirections:
    redirections = Redirections()
    for sdk_name, sdk in _sdks_in(environment).items():
        if not (names := providers_for(sdk.apis, config)):
            continue
        try:
            name, suffix = _route(sdk, _able_to_serve(sdk, names, config, environment), config, environment)
        except CannotCapture as reason:
            redirections.left_alone.setdefault(str(reason), []).append(sdk_name)
            continue
        redirections.paths[sdk.url_variable] = f"/{name}{suffix}"
        if _needs_made_up_key(sdk, config.providers[name], environment):
            redirections.made_up_keys[sdk.key_variables[0]] = MADE_UP_KEY
    if selects_vertex(environment) and (path := redirections.paths.get("GOOGLE_VERTEX_BASE_URL")):
        redirections.paths["GOOGLE_GEMINI_BASE_URL"] = path
    return redirections


def selects_vertex(environment: Environment) -> bool:
    """Whether google-genai calls Vertex when its program does not say which API it wants."""
    choice = environment.get("GOOGLE_GENAI_USE_ENTERPRISE", environment.get("GOOGLE_GENAI_USE_VERTEXAI", ""))
    return choice.lower() in ("true", "1")


def destinations_of_sdks(environment: Environment) -> list[Destination]:
    return [destination for api in _APIS_WITH_OWN_URLS for destination in destinations_in(environment, api)]


def _sdks_in(environment: Environment) -> dict[str, _Sdk]:
    sdks = {name: sdk for name, sdk in _SDKS.items() if environment.get(sdk.url_variable) or not sdk.only_if_set}
    if selects_vertex(environment):
        del sdks["google-genai"]  # It then sends Vertex's calls to the base URL that is for Gemini.
    return sdks


def _able_to_serve(sdk: _Sdk, names: list[str], config: Config, environment: Environment) -> list[str]:
    obstacles = {name: sdk.obstacle(config.providers[name], environment) for name in names}
    if all(obstacles.values()):
        raise CannotCapture(f"The provider {names[0]} cannot serve them: {obstacles[names[0]]}.")
    return [name for name in names if obstacles[name] is None]


def _route(sdk: _Sdk, names: list[str], config: Config, environment: Environment) -> tuple[str, str]:
    """The provider for an SDK's calls, and what follows its name in the SDK's base URL."""
    stated = destinations_in(environment, sdk.apis[0]) if sdk.apis[0] in _APIS_WITH_OWN_URLS else []
    if not stated:
        return names[0], sdk.url_suffix
    own = next((destination for destination in stated if destination.source == sdk.url_variable), None)
    # A variable that is not set follows one that is, since libraries read either with the same key.
    destination = own or stated[0]
    if name := destination.provider_among(names, config):
        return name, own.suffix if own else sdk.url_suffix
    if would_leak_key(config.providers[names[0]], destination):
        raise destination.not_in_config()
    return names[0], sdk.url_suffix


def _needs_made_up_key(sdk: _Sdk, provider: Provider, environment: Environment) -> bool:
    """An SDK refuses to start without a key, even where the gateway needs none from it."""
    needs_callers_key = not provider.has_credential and provider.api != "compatible"
    has_key = any(variable in environment for variable in sdk.key_variables)
    return bool(sdk.key_variables) and not needs_callers_key and not has_key
