"""Several values that were written as one, such as `a, b` for `[a, b]`.

A single value may stand for a list of one, so the reader takes these, and every call would then fail. A key, a URL
or a model's name may hold a comma or a space, so each check looks for more than that.
"""

import re
from collections.abc import Collection, Iterator

from swarmgate.config.defaults import HOSTED_BASE_URLS
from swarmgate.config.schema import Provider
from swarmgate.config.sites import as_list

_SECOND_URL = re.compile(r"[,;\s]https?://", re.IGNORECASE)
_LATER_PROVIDER = re.compile(r"[,;\s]([\w.-]+)/")
_KEYS_HINT = 'expected one key; write several as a list, such as ["${KEY_A}", "${KEY_B}"]'


def mistakes_about_unsplit_lists(path: str, provider: Provider) -> Iterator[str]:
    if any(map(_SECOND_URL.search, as_list(provider.base_url))):
        yield f"{path}.base_url: expected one URL; write several as a list, such as [http://a/v1, http://b/v1]"
    # Some proxies take several keys with only commas between them. The makers' own hosts do not.
    is_proxy = provider.api in (*HOSTED_BASE_URLS, "compatible") and provider.base_url not in HOSTED_BASE_URLS.values()
    separator = ", " if is_proxy else ","
    if any(separator in key for key in as_list(provider.api_key or [])):
        yield f"{path}.api_key: {_KEYS_HINT}"


def names_several_models(name: str, providers: Collection[str]) -> bool:
    return any(provider in providers for provider in _LATER_PROVIDER.findall(name))
