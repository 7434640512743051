"""Turns a LiteLLM config into the text of a Swarmgate config."""

import re
import textwrap
from dataclasses import dataclass
from urllib.parse import urlsplit

import yaml

from swarmgate import config
from swarmgate.cli.litellm.accounts import Account, accounts_of
from swarmgate.cli.litellm.entries import EntryReader
from swarmgate.cli.litellm.fallbacks import Fallbacks
from swarmgate.cli.litellm.files import VALUES_MAX
from swarmgate.cli.litellm.fronts import Front, fronts_of
from swarmgate.cli.litellm.routes import Routes
from swarmgate.cli.litellm.settings import Setting, is_reference
from swarmgate.cli.litellm.variables import Variables
from swarmgate.config.clouds import Cloud, cloud_of
from swarmgate.config.schema import Provider

_REFERENCE = re.compile(r"\$\{([\w.-]+)\}")
_NO_MODEL_LIST = (
    "has no model_list with models in it, as a LiteLLM config does. "
    "From a Helm chart's values or a ConfigMap, first copy that part into a file of its own"
)
_OPENING = "# Swarmgate's config, converted from LiteLLM's. After a change, run `swarmgate check`.\nproviders:\n"
_ABOUT_FRONTS = "  # The names that clients send. Each leads to models of the accounts below.\n"
_ABOUT_ACCOUNTS = "  # The accounts: one for each URL and key. Limits that are left out are learned.\n"


@dataclass(frozen=True)
class Conversion:
    """A config for Swarmgate, and what its user needs to know about it."""

    text: str
    fronts: list[Front]
    has_gateway_key: bool
    holds_secrets: bool
    clouds: list[Cloud]  # Those that the gateway signs in to, by the names of the extras that this needs.

    @property
    def variables(self) -> list[str]:
        """The environment variables that the config reads."""
        return sorted(set(_REFERENCE.findall(self.text)))


def convert(root: Setting) -> Conversion:
    """Notes in the tree what becomes of each setting. Raises ConfigError."""
    model_list = root.get("model_list") or root.refuse(_NO_MODEL_LIST)
    variables = Variables(root)
    entries = EntryReader(root, variables).read()
    if not entries:
        reasons = [f"{item.file}: line {item.line}: {item.why_left_out}" for item in model_list.items()]
        raise config.ConfigError([*reasons, f"{root.file}: none of its models can be carried over"])
    accounts = accounts_of(entries)
    routes = Routes(entries, accounts)
    routes.add_aliases(root)
    Fallbacks(root, routes).attach()
    if sum(len(route.members) + len(route.fallbacks) for route in routes.all()) > VALUES_MAX:
        root.refuse(f"its names come to more than {VALUES_MAX:,} deployments and fallbacks")
    fronts = fronts_of(routes.all())
    master_key = _master_key(root, variables)
    text = _text(fronts, accounts, master_key)
    _check(text, root.file)
    holds_secrets = _is_literal(master_key) or any(map(_holds_secret, accounts))
    signed_in = [Provider(api=account.service.api) for account in accounts if "auth" in account.cloud_keys]
    clouds = sorted({cloud for provider in signed_in if (cloud := cloud_of(provider))})
    return Conversion(text, fronts, has_gateway_key=master_key is not None, holds_secrets=holds_secrets, clouds=clouds)


def _master_key(root: Setting, variables: Variables) -> str | None:
    setting = root.section("general_settings").get("master_key")
    return variables.value_of(setting) if setting else variables.set_in_file("LITELLM_MASTER_KEY")


def _text(fronts: list[Front], accounts: list[Account], master_key: str | None) -> str:
    parts = [_OPENING, _ABOUT_FRONTS]
    parts += [_provider(front.name, front.section(fronts)) for front in fronts]
    parts += ["\n", _ABOUT_ACCOUNTS]
    parts += [_provider(account.name, account.section()) for account in accounts]
    if master_key:
        key = {"name": "master", "key": master_key, "scopes": ["admin"]}
        parts += ["\nkeys:\n", _indented_yaml([key])]
    return "".join(parts)


def _provider(name: str, section: dict[str, object]) -> str:
    return _indented_yaml({name: section})


def _indented_yaml(value: object) -> str:
    """The innermost lists and mappings take one line each."""
    text = yaml.safe_dump(value, sort_keys=False, default_flow_style=None, width=116)
    return textwrap.indent(text, "  ")


def _check(text: str, source: str) -> None:
    """Catches what only the whole config shows, such as a pool that is too large. Variables get made-up values."""
    filled_in = re.sub(rf"(?<=base_url: ){_REFERENCE.pattern}", "http://host", text)
    filled_in = re.sub(rf"((?<=region: )|(?<=location: )){_REFERENCE.pattern}", "place", filled_in)
    filled_in = _REFERENCE.sub("1", filled_in)
    try:
        config.parse(filled_in.encode())
    except config.ConfigError as error:
        # The config may be for another machine, so a cloud's library need not be installed on this one.
        if mistakes := [mistake for mistake in error.mistakes if "pip install" not in mistake]:
            refusal = f"{source}: the converted config would be refused"
            raise config.ConfigError([f"{refusal}: {mistake}" for mistake in mistakes]) from None


def _is_literal(value: str | None) -> bool:
    return value is not None and not is_reference(value)


def _holds_secret(account: Account) -> bool:
    """A URL may hold a password, or a token in its path."""
    if _is_literal(account.key):
        return True
    if is_reference(account.url) or account.url == account.service.url:
        return False
    parts = urlsplit(account.url)
    return "@" in parts.netloc or parts.path not in ("", "/v1")
