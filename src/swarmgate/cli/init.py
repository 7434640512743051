"""`swarmgate init`."""

import json
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from swarmgate.cli.destinations import Destination, destinations_in
from swarmgate.cli.output import fail, printable
from swarmgate.config import DEFAULT_FILE, ConfigError
from swarmgate.config.schema import Api
from swarmgate.core.budgets import DEFAULT_PRICE_EXAMPLE
from swarmgate.core.prices import FLEX

_OWNER_ONLY = 0o600
_USUAL_MODE = 0o666  # The umask narrows it.
_LOCAL_GATEWAY = re.compile(r"http://(127\.0\.0\.1|localhost):4747(/|$)")

# These match only large models for text. Most end without a `*`, since a longer name is another kind of model, as in
# `gemini-3-pro-image-preview`. A step from such a model to the small one would fail its call.
_LARGE_GPTS = ("gpt-*-astra", "gpt-*-sol", "gpt-*-terra")
_LARGE_CLAUDES = ("claude-opus-*", "claude-sonnet-*", "claude-fable-*")
_LARGE_GEMINIS = ("gemini-*-pro", "gemini-*-pro-preview", "gemini-*-pro-preview-customtools", "gemini-*-neon")


@dataclass(frozen=True)
class _HostedProvider:
    """What a first config says about one provider: where it is, where its key is, and which models to step between."""

    name: Api
    key_variables: tuple[str, ...]
    large_models: tuple[str, ...]  # Patterns.
    small_model: str
    example_model: str  # One of the large models, which shows whether the price list knows their flex tier.
    has_flex: bool = True
    place: tuple[str, tuple[str, ...]] | None = None  # A key that it cannot do without, and variables that may hold it.

    def is_in_use(self) -> bool:
        from swarmgate.cli.sdks import selects_vertex

        if self.place and not _variable_in_use(self.place[1]):
            return False
        if self.name == "vertex":
            return selects_vertex(os.environ)
        return bool(_variable_in_use(self.key_variables) or (not self.place and self.own_host()))

    def own_host(self) -> Destination | None:
        """Where the environment sends its calls, if that is neither the vendor nor the gateway that is being set up."""
        if self.name == "azure":
            return None  # Its `place` is its URL.
        stated = destinations_in(os.environ, self.name)
        return next((each for each in stated if not each.is_usual and not _LOCAL_GATEWAY.match(each.base_url)), None)


_PROVIDERS = (
    _HostedProvider("openai", ("OPENAI_API_KEY",), _LARGE_GPTS, "gpt-6-luna", "gpt-6.2-sol"),
    _HostedProvider(
        "anthropic", ("ANTHROPIC_API_KEY",), _LARGE_CLAUDES, "claude-haiku-5-5", "claude-sonnet-5-5", has_flex=False
    ),
    _HostedProvider(
        "gemini", ("GOOGLE_API_KEY", "GEMINI_API_KEY"), _LARGE_GEMINIS, "gemini-3.5-flash-lite", "gemini-4-neon"
    ),
    _HostedProvider(
        "azure",
        ("AZURE_OPENAI_API_KEY",),
        _LARGE_GPTS,
        "gpt-6-luna",
        "gpt-6.2-sol",
        place=("base_url", ("AZURE_OPENAI_ENDPOINT",)),
    ),
    _HostedProvider(
        "bedrock",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        tuple(f"openai.{pattern}" for pattern in _LARGE_GPTS),
        "openai.gpt-6-luna",
        "openai.gpt-6.2-sol",
        place=("region", ("AWS_REGION", "AWS_DEFAULT_REGION")),
    ),
    _HostedProvider(
        "vertex",
        (),
        _LARGE_GEMINIS,
        "gemini-3.5-flash-lite",
        "gemini-4-neon",
        place=("project", ("GOOGLE_CLOUD_PROJECT",)),
    ),
)
_OPENING = """\
# Swarmgate's config. After a change, run `swarmgate check {file}`.
# A model that is not listed here passes too, and limits that are left out are learned.
providers:
"""
_MODEL = """\
      "{large}": &{anchor}
        # limits: {{rpm: 5000, tpm: 600000}}  # for each model that these patterns match
{flex_price}\
        steps:  # under pressure, less important calls think less; critical ones are never changed
          standard:
            - {{when: {{pressure: 0.5}}, effort: medium}}
            - {{when: {{pressure: 0.7}}, model: {small}, effort: medium}}
          trivial:
{flex_step}\
            - {{when: {{pressure: 0.3}}, model: {small}, effort: medium}}
            - {{when: {{pressure: 0.7}}, model: {small}, effort: low}}
"""
_FLEX_PRICE = "        price: {tiers: {flex: 0.5}}  # the price list does not say what flex costs for these models\n"
_FLEX_STEP = (
    "            - {service_tier: flex}  # slower, at about half the price; a call that flex refuses goes as usual\n"
)
_CLOSING = """
# A priority for calls that declare none, by the name in their x-swarmgate-agent header:
# rules:
#   - {agent: "security-*", priority: critical}

# A budget in usd refuses calls that cannot be priced, so give each provider a default_price with it:
# budgets:
#   - {priority: trivial, usd: 20, per: day}
"""


def init(
    file: Annotated[Path, typer.Argument()] = DEFAULT_FILE,
    force: Annotated[bool, typer.Option("--force", help="Write over a file that is there.")] = False,
    source: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="Convert this config of a LiteLLM proxy.")
    ] = None,
) -> None:
    """Write a config with steps for the providers whose keys are in the environment, or convert LiteLLM's."""
    if source is not None:
        _convert_from_litellm(source, file, force=force)
        return
    providers_in_use = [provider for provider in _PROVIDERS if provider.is_in_use()]
    providers = providers_in_use or [provider for provider in _PROVIDERS if not provider.place]
    text = _OPENING.format(file=file.name) + "".join(map(_provider_section, providers)) + _CLOSING
    _write(file, text, force=force, is_private=False)
    names = ", ".join(provider.name for provider in providers)
    print(f"Wrote {file} for {names}. See that its patterns match your models, then run `swarmgate serve`.")


def _convert_from_litellm(source: Path, file: Path, *, force: bool) -> None:
    from swarmgate.cli.litellm.conversion import convert
    from swarmgate.cli.litellm.files import Files
    from swarmgate.cli.litellm.summary import summary

    try:
        files = Files(source)
        conversion = convert(files.root)
    except ConfigError as error:
        fail("\n".join(map(printable, error.mistakes)))
    if files.holds(file):
        fail(f"{file} is part of the config that is being converted. Name another file to write.")
    _write(file, conversion.text, force=force, is_private=conversion.holds_secrets)
    privacy = " It may hold secrets, so only its owner can read it." if conversion.holds_secrets else ""
    report = f"Wrote {file} from {source}.{privacy}\n\n{summary(conversion, files.root)}"
    encoding = sys.stdout.encoding or "utf-8"  # The report quotes names, which the terminal may be unable to show.
    print(report.encode(encoding, "backslashreplace").decode(encoding))
    print("Then run `swarmgate serve`." if file == DEFAULT_FILE else f"Then run `swarmgate serve --config {file}`.")


def _write(file: Path, text: str, *, force: bool, is_private: bool) -> None:
    def opener(path: str, flags: int) -> int:
        return os.open(path, flags, _OWNER_ONLY if is_private else _USUAL_MODE)

    try:
        with open(file, "w" if force else "x", encoding="utf-8", opener=opener) as output:
            if is_private and file.is_file():  # A file that was already there has kept its mode.
                file.chmod(_OWNER_ONLY)
            output.write(text)
    except FileExistsError:
        fail(f"{file} is already there. Pass --force to write over it.")
    except OSError as error:
        fail(f"Cannot write {file}: {error.strerror}")


def _variable_in_use(variables: tuple[str, ...]) -> str | None:
    """The first of them that is set in this environment."""
    return next((variable for variable in variables if os.environ.get(variable)), None)


def _provider_section(provider: _HostedProvider) -> str:
    lines = [_credential_line(provider), f"# {DEFAULT_PRICE_EXAMPLE}  # for models that the price list lacks"]
    if provider.place:
        key, variables = provider.place
        lines.insert(0, f"{key}: ${{{_variable_in_use(variables)}}}")
    if host := provider.own_host():
        lines.insert(0, _base_url_line(host))
    first, *others = provider.large_models
    anchor = f"large-{provider.name}"
    models = _MODEL.format(
        large=first,
        anchor=anchor,
        small=provider.small_model,
        flex_price=_FLEX_PRICE if provider.has_flex and not _is_flex_listed(provider) else "",
        flex_step=_FLEX_STEP if provider.has_flex else "",
    )
    models += "".join(f'      "{pattern}": *{anchor}\n' for pattern in others)
    return f"  {provider.name}:\n" + "".join(f"    {line}\n" for line in lines) + f"    models:\n{models}"


def _base_url_line(host: Destination) -> str:
    """It states the URL itself, since the variable is likely to be pointed at the gateway next."""
    if not host.is_valid:
        fail(f"{host.source} is not an http:// or https:// URL. Correct it or unset it.")
    if any(character in host.base_url for character in "@?$"):  # It may hold a secret, or be read as a variable.
        return f"base_url: ${{{host.source}}}"
    return f"base_url: {json.dumps(host.base_url, ensure_ascii=False)}  # from {host.source}"


def _credential_line(provider: _HostedProvider) -> str:
    """It names the variable that holds the key, so that the key itself is never written to the file."""
    if not provider.key_variables:
        return "# auth: cloud  # left out, callers' own tokens are passed on"
    if variable := _variable_in_use(provider.key_variables):
        return f"api_key: ${{{variable}}}"
    return f"# api_key: ${{{provider.key_variables[0]}}}  # left out, callers' own keys are passed on"


def _is_flex_listed(provider: _HostedProvider) -> bool:
    from swarmgate.dialects import prices
    from swarmgate.dialects.apis import APIS

    price_list = APIS[provider.name].price_list
    published = prices.published(price_list, provider.example_model) if price_list else None
    return published is not None and prices.ListedPrice(published, {}).knows_tier(FLEX)
