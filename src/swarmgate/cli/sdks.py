"""The environment variables that point each vendor's SDK at a gateway.

An SDK whose calls the gateway could not serve is left as it is, so that its program works as it would with no gateway.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from swarmgate.config import Config, clouds
from swarmgate.config.schema import Provider
from swarmgate.config.sites import as_list
from swarmgate.server.gateway import VERTEX_URL_SUFFIX

Environment = Mapping[str, str]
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
    apis: tuple[str, ...]  # the APIs that it can call, the most suitable first
    url_suffix: str = ""  # what follows the provider's name in its base URL
    # The clouds' SDKs are given no made-up key, since they would also present it to the cloud's other services.
    key_variables: tuple[str, ...] = ()
    obstacle: _Obstacle = lambda provider, environment: None


_SDKS = {
    "OpenAI": _Sdk("OPENAI_BASE_URL", ("openai", "compatible"), "/v1", ("OPENAI_API_KEY",)),
    "Anthropic": _Sdk(
        "ANTHROPIC_BASE_URL", ("anthropic", "compatible"), key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    ),
    "google-genai": _Sdk("GOOGLE_GEMINI_BASE_URL", ("gemini",), key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY")),
    "AzureOpenAI": _Sdk(
        "AZURE_OPENAI_ENDPOINT", ("azure",), key_variables=("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN")
    ),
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
        obstacles = {name: sdk.obstacle(config.providers[name], environment) for name in _providers_for(sdk, config)}
        name = next((name for name, obstacle in obstacles.items() if obstacle is None), None)
        if name is not None:
            redirections.paths[sdk.url_variable] = f"/{name}{sdk.url_suffix}"
            if _needs_made_up_key(sdk, config.providers[name], environment):
                redirections.made_up_keys[sdk.key_variables[0]] = "unused"
        elif obstacles:
            name, obstacle = next(iter(obstacles.items()))
            redirections.left_alone.setdefault(f"The provider {name} cannot serve them: {obstacle}.", []).append(
                sdk_name
            )
    if selects_vertex(environment) and (path := redirections.paths.get("GOOGLE_VERTEX_BASE_URL")):
        redirections.paths["GOOGLE_GEMINI_BASE_URL"] = path
    return redirections


def selects_vertex(environment: Environment) -> bool:
    """Whether google-genai calls Vertex when its program does not say which API it wants."""
    choice = environment.get("GOOGLE_GENAI_USE_ENTERPRISE", environment.get("GOOGLE_GENAI_USE_VERTEXAI", ""))
    return choice.lower() in ("true", "1")


def with_base_urls_from(environment: Environment, config: Config) -> Config:
    """A program that already had a base URL keeps its destination, or its key would go to the wrong host."""
    variables = {sdk.apis[0]: sdk.url_variable for sdk in _SDKS.values()}
    providers = {}
    for name, provider in config.providers.items():
        own_url = environment.get(variables[name], "").rstrip("/")
        providers[name] = replace(provider, base_url=own_url or provider.base_url)
    return replace(config, providers=providers)


def _sdks_in(environment: Environment) -> dict[str, _Sdk]:
    """Where the environment selects Vertex, google-genai sends Vertex's calls to the base URL that is for Gemini."""
    return {name: sdk for name, sdk in _SDKS.items() if not (name == "google-genai" and selects_vertex(environment))}


def _providers_for(sdk: _Sdk, config: Config) -> list[str]:
    """Those that an SDK can call: first one that is named after the SDK's own API, and then the most suitable."""
    names = [name for api in sdk.apis for name, provider in config.providers.items() if provider.api == api]
    return sorted(names, key=lambda name: name != sdk.apis[0])


def _needs_made_up_key(sdk: _Sdk, provider: Provider, environment: Environment) -> bool:
    """An SDK refuses to start without a key, even where the gateway needs none from it."""
    needs_callers_key = not provider.has_credential and provider.api != "compatible"
    has_key = any(variable in environment for variable in sdk.key_variables)
    return bool(sdk.key_variables) and not needs_callers_key and not has_key
