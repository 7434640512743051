"""The fake provider as several accounts, which it tells apart by the keys that it is called with."""

import itertools

from swarmgate import config
from tests.support.provider import Says, answer

KEYS = ["sk-first", "sk-second", "sk-third"]


def key_of(seen):
    headers = seen.headers
    return headers.get("api-key") or headers.get("x-goog-api-key") or headers["authorization"].removeprefix("Bearer ")


def by_key(**behaviours):
    """A behaviour for each key, named without its `sk-`. The others answer."""
    return lambda request, seen: behaviours.get(key_of(seen).removeprefix("sk-"), answer())(request, seen)


def signing():
    """Each answer has a signature of its own, which names the key."""
    numbers = itertools.count()
    return lambda request, seen: answer(Says(signature=f"{next(numbers)}-signed-by-{key_of(seen)}"))(request, seen)


def only_openai(provider):
    """The fixture gives every provider the same models, and calls cannot cross formats."""
    return {name: {"api": name, "base_url": provider.url} for name in ("anthropic", "gemini")}


def reload(gateway, provider_name, **changes):
    providers = gateway.settings["providers"]
    changed = providers | {provider_name: providers[provider_name] | changes}
    gateway.node.configure(config.from_mapping(gateway.settings | {"providers": changed}))
