"""Where each cloud serves models, and whose credentials a provider with `auth: cloud` needs."""

import re
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from swarmgate.config.schema import Provider

Cloud = Literal["aws", "google", "azure"]  # Each is also the name of the extra that installs its library.
LIBRARIES: dict[Cloud, tuple[str, ...]] = {
    "aws": ("botocore",),
    "google": ("google.auth", "requests"),
    "azure": ("azure.identity",),
}
PLACE_NAME = re.compile(r"[a-z][a-z0-9-]{0,62}")  # A region or a location. It becomes part of a host's name.
GLOBAL = "global"
_CLOUDS_BY_API: dict[str | None, Cloud] = {"bedrock": "aws", "vertex": "google", "azure": "azure"}
_AWS_HOST = re.compile(r"(bedrock-runtime|bedrock-mantle|aws-external-anthropic)(?:-fips)?\.([a-z0-9-]+)\.")


class AwsHost(NamedTuple):
    """What the name of one of AWS's own hosts tells."""

    service: str
    region: str


def aws_host_in(url: str) -> AwsHost | None:
    match = _AWS_HOST.search(urlsplit(url).hostname or "")
    return AwsHost(*match.groups()) if match else None


def cloud_of(provider: Provider) -> Cloud | None:
    """Other APIs are served by the clouds too: Mantle speaks OpenAI's and Anthropic's, and Azure Anthropic's."""
    if provider.api in _CLOUDS_BY_API:
        return _CLOUDS_BY_API[provider.api]
    if provider.region:
        return "aws"
    url = provider.base_url if isinstance(provider.base_url, str) else next(iter(provider.base_url), "")
    return "azure" if re.match(r"https://[^/]+\.azure\.com(/|$)", url) else None


def bedrock_url(region: str) -> str:
    return f"https://bedrock-runtime.{region}.amazonaws.com"


def mantle_url(region: str) -> str:
    return f"https://bedrock-mantle.{region}.api.aws"


def vertex_url(location: str) -> str:
    if location == GLOBAL:
        return "https://aiplatform.googleapis.com"
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return f"https://{location}-aiplatform.googleapis.com"
