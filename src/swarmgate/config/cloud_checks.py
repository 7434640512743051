"""Mistakes in the keys that place a provider in a cloud, and which providers can answer each other's calls."""

import re
from collections.abc import Iterator
from importlib.util import find_spec

from swarmgate.config import clouds
from swarmgate.config.schema import Api, Provider

_PROJECT = re.compile(r"[A-Za-z0-9][A-Za-z0-9.:_-]{0,99}")
# The makers whose wire formats each API carries.
_MAKERS: dict[Api | None, frozenset[str]] = {
    "openai": frozenset({"openai"}),
    "azure": frozenset({"openai"}),
    "anthropic": frozenset({"anthropic"}),
    "gemini": frozenset({"google"}),
    "compatible": frozenset({"openai", "anthropic"}),
    "bedrock": frozenset({"amazon", "anthropic", "openai"}),
    "vertex": frozenset({"google", "anthropic"}),
    "external": frozenset({"leases"}),
}


def mistakes_about_cloud(path: str, provider: Provider) -> Iterator[str]:
    for key in ("region", "location"):
        if (value := getattr(provider, key)) and not clouds.PLACE_NAME.fullmatch(value):
            yield f"{path}.{key}: expected a name such as {'us-east-1' if key == 'region' else 'global or us-east5'}"
    if provider.project and not _PROJECT.fullmatch(provider.project):
        yield f"{path}.project: expected the project's id or number, such as my-project"
    for key in ("project", "location"):
        if getattr(provider, key) and provider.api != "vertex":
            yield f"{path}.{key}: is for `api: vertex`"
    for key in ("region", "profile"):
        if getattr(provider, key) and clouds.cloud_of(provider) != "aws":
            yield f"{path}.{key}: is for a provider on AWS{'; write `location`' if provider.api == 'vertex' else ''}"
    if provider.api == "bedrock" and not provider.region and (provider.auth or not provider.base_url):
        yield f"{path}.region: is needed, such as us-east-1"
    if provider.profile and not provider.auth:
        yield f"{path}.profile: needs `auth: cloud`"
    if provider.auth:
        yield from _mistakes_about_auth(path, provider)


def _mistakes_about_auth(path: str, provider: Provider) -> Iterator[str]:
    cloud = clouds.cloud_of(provider)
    if provider.api_key is not None:
        yield f"{path}: has both `api_key` and `auth: cloud`; keep one"
    if provider.api == "vertex" and not provider.project:
        yield f"{path}.project: is needed with `auth: cloud`"
    if cloud is None:
        yield f"{path}.auth: is for `api: bedrock`, `vertex` or `azure`. Another API on AWS needs its `region`"
    elif not all(map(_is_installed, clouds.LIBRARIES[cloud])):
        yield f"{path}.auth: needs a library that is not installed. Run: pip install 'swarmgate[{cloud}]'"


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # Its parent package is missing too.
        return False


def understands(target: Api | None, target_model: str, source: Api | None, source_model: str) -> bool:
    """Whether the target can answer calls that were written for the source."""
    # Many self-hosted servers take Anthropic's format too, but their callers mostly write OpenAI's.
    written = _MAKERS["openai"] if source == "compatible" else _makers_of(source, source_model)
    return not written.isdisjoint(_makers_of(target, target_model))


def _makers_of(api: Api | None, model: str) -> frozenset[str]:
    """A cloud serves several makers' formats, but each only for some of its models. An ARN or a pattern may be any."""
    makers = _MAKERS.get(api, frozenset())
    name = model.lower()
    if api == "vertex" and "claude" in name:
        return makers - {"google"}
    if api == "vertex" and "gemini" in name:
        return makers - {"anthropic"}
    if api == "bedrock" and "claude" in name:
        return makers - {"openai"}
    if api == "bedrock" and "." in name and not name.startswith("arn:") and "*" not in name:
        return makers - {"anthropic"}
    return makers
