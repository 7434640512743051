"""The sites of a provider: one for each key or URL that it lists."""

from functools import cached_property

from msgspec import Struct

from swarmgate.config.key_values import sha256_of
from swarmgate.config.schema import Provider

_ONLY = " alone"


class Site(Struct, frozen=True, dict=True):
    """One URL with one key: an account, or a replica. What it signs or stores, no other site can read."""

    provider: str
    settings: Provider
    base_url: str
    api_key: str | None  # None where callers bring their own, or the cloud's credentials are used.
    mark: str  # It tells the provider's sites apart, and stays the same when their list is edited.
    position: int  # In the provider's list, from 0.
    is_only: bool

    @property
    def suffix(self) -> str:
        """What is added to a name to say which of the provider's sites is meant."""
        return "" if self.is_only else f"@{self.mark}"

    @cached_property
    def name(self) -> str:
        return self.provider + self.suffix

    @cached_property
    def identity(self) -> str:
        """What is remembered of it, so that `site_among` finds it again after the provider's list is edited."""
        return f"{self.provider}@{self.mark}{_ONLY if self.is_only else ''}"

    def is_same_account(self, other: "Site") -> bool:
        """One account may be listed under several providers."""
        return self._account == other._account

    @property
    def _account(self) -> tuple[str | None, ...]:
        settings = self.settings
        in_cloud = (settings.auth, settings.region, settings.profile, settings.project, settings.location)
        return self.api_key, self.base_url, *in_cloud


def name_in(identity: str) -> str:
    """The name that the site had then."""
    return identity.partition("@")[0] if identity.endswith(_ONLY) else identity


def site_among(sites: list[Site], identity: str) -> Site | None:
    """`sites` are those of the identity's provider. If its only key has been replaced, the new one is taken for it."""
    mark = identity.removesuffix(_ONLY).partition("@")[2]
    successor = sites[0] if sites and identity.endswith(_ONLY) else None
    return next((site for site in sites if site.mark == mark), successor)


def sites_of(name: str, provider: Provider) -> list[Site]:
    urls = as_list(provider.base_url)
    keys: list[str | None] = [None] if provider.api_key is None else [*as_list(provider.api_key)] or [None]
    if len(urls) != 1:
        places = [(url, keys[0], _mark_of_url(url)) for url in urls]
    else:
        places = [(urls[0], key, _mark_of_key(key) if key else _mark_of_url(urls[0])) for key in keys]
    return [
        Site(name, provider, url, key, mark, position, is_only=len(places) == 1)
        for position, (url, key, mark) in enumerate(places)
    ]


def as_list(one_or_more: str | list[str]) -> list[str]:
    return [one_or_more] if isinstance(one_or_more, str) else one_or_more


def _mark_of_key(key: str) -> str:
    return sha256_of(key)[:8]


def _mark_of_url(url: str) -> str:
    """Its host and port. Replicas behind one host differ in their paths, which may hold secrets."""
    netloc, _, path = url.partition("://")[2].replace("?", "/?").partition("/")
    host = netloc.rpartition("@")[2].encode("ascii", "backslashreplace").decode()
    has_usual_path = path in ("", "v1", "openai", "openai/v1")
    return host if has_usual_path else f"{host}-{sha256_of(path)[:6]}"
