"""Which key a request to a provider carries."""

from multidict import CIMultiDict

from swarmgate.config.sites import Site
from swarmgate.dialects.apis import APIS
from swarmgate.server.http.trust import CREDENTIAL_HEADERS

# These name one account at the provider that the caller addressed. Any other account would refuse them.
_ACCOUNT_HEADERS = (
    *CREDENTIAL_HEADERS,
    *("openai-organization", "openai-project"),
    *("anthropic-workspace-id", "anthropic-user-profile-id"),
    "x-goog-user-project",
)


def with_credential(headers: CIMultiDict[str], site: Site, path: str, *, is_addressed: bool) -> CIMultiDict[str]:
    """A caller's key goes only to the provider that it addressed, and only if the gateway has no key for that one."""
    headers = headers.copy()
    if is_addressed and site.api_key is None:
        return headers
    is_callers_account = is_addressed and site.position == 0
    for name in CREDENTIAL_HEADERS if is_callers_account else _ACCOUNT_HEADERS:
        headers.popall(name, None)
    if site.api_key:
        headers.update(APIS[site.settings.api].credential(site.api_key, path))
    return headers
