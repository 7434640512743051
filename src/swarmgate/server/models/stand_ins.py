"""Ungated requests that name a model, such as counting tokens. A deployment answers them for its pool."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from multidict import CIMultiDict

from swarmgate.config.sites import Site
from swarmgate.dialects import envelopes
from swarmgate.dialects.apis import APIS
from swarmgate.dialects.bodies import ABSENT, as_object, decode_or_none, encode, members_of
from swarmgate.runtime.catalog import Catalog
from swarmgate.server.models import priority_suffix

_MODEL_IN_PATH = re.compile(r"((?:v1\w*/(?:openai/)?)?models/|model/)([^:]+?)((?::countTokens|/count-tokens)?)")
_ANTHROPICS_COUNT = "messages/count_tokens"
_CLOUDS = ("bedrock", "vertex")


class Aimed(NamedTuple):
    """A request for one site, in which any model has the name that it has there."""

    site: Site
    raw_path: str
    body: bytes
    counts_as_bedrock: bool = False  # Its reply has Bedrock's shape, and the caller expects Anthropic's.


class StandIns:
    """Finds the deployment that answers for a model."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def aim(self, addressed: Site, wanted: Site, raw_path: str, headers: CIMultiDict[str], body: bytes) -> Aimed:
        """`wanted` holds what the request names, if any site does. The headers are changed to suit the site."""
        if in_path := _MODEL_IN_PATH.fullmatch(raw_path):
            before, model, after = in_path[1], unquote(in_path[2]), in_path[3]
            other_cloud = "vertex" if after == ":countTokens" else None
            site, own_name = self._stand_in(addressed, model, wanted, (other_cloud,))
            if site.settings.api == "vertex" != addressed.settings.api:
                return Aimed(site, f"v1beta1/publishers/google/models/{quote(own_name, safe='@')}{after}", body)
            raw_path = raw_path if own_name == model else f"{before}{quote(own_name, safe='')}{after}"
            return _at(site, addressed, raw_path, body)
        if not (body and raw_path.endswith((_ANTHROPICS_COUNT, "/input_tokens"))):
            return _at(wanted, addressed, raw_path, body)
        body = priority_suffix.strip_from_body(body)
        members = members_of(body)
        model = str(decode_or_none(members.get("model", ABSENT)) or "")
        site, own_name = self._stand_in(addressed, model, wanted, _CLOUDS if _ANTHROPICS_COUNT in raw_path else ())
        if site.settings.api == "bedrock" != addressed.settings.api:
            body = envelopes.bedrock_count_request(members, headers)
            return Aimed(site, f"model/{quote(own_name, safe='')}/count-tokens", body, counts_as_bedrock=True)
        if site.settings.api == "vertex" != addressed.settings.api:
            envelopes.VERTEX_CLAUDE.wrap(members, headers)
            body = encode(members | {"model": own_name})
            return Aimed(site, "v1/publishers/anthropic/models/count-tokens:rawPredict", body)
        return _at(site, addressed, raw_path, body if own_name == model else encode(members | {"model": own_name}))

    def _stand_in(
        self, addressed: Site, model: str, wanted: Site, other_clouds: tuple[str | None, ...]
    ) -> tuple[Site, str]:
        """At the wanted site if there is one. Of the clouds, only those named can answer another API's request."""
        members = self._catalog.members(addressed.provider, model) if model else []
        api = addressed.settings.api
        places = [(site, member.model) for member in members for site in self._catalog.sites(member.provider)]
        alike = [each for each in places if (its := each[0].settings.api) == api or not {its, api} & {*_CLOUDS}]
        able = alike + [each for each in places if each[0].settings.api in other_clouds and api not in _CLOUDS]
        at_wanted = [each for each in able if each[0].name == wanted.name]
        at_its_account = [each for each in able if each[0].is_same_account(wanted)]
        return (at_wanted or at_its_account or able or [(wanted, model)])[0]


def count_from_bedrock(body: bytes) -> bytes:
    """Bedrock's answer to a count of tokens, as Anthropic gives it."""
    return encode({"input_tokens": as_object(decode_or_none(body)).get("inputTokens")})


def _at(site: Site, addressed: Site, raw_path: str, body: bytes) -> Aimed:
    if site.provider != addressed.provider:
        raw_path = APIS[site.settings.api].own_path(raw_path, APIS[addressed.settings.api])
    return Aimed(site, raw_path, body)
