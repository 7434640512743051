"""Ungated requests that name a model, such as counting tokens. A deployment answers them for its pool."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from multidict import CIMultiDict

from swarmgate.config.sites import Site
from swarmgate.dialects import envelopes
from swarmgate.dialects.apis import APIS
from swarmgate.dialects.bodies import ABSENT, as_object, decode_or_none, encode, members_of
from swarmgate.dialects.cloud_gaps import lacks_something
from swarmgate.dialects.errors import error_body, message_in
from swarmgate.dialects.messages import MESSAGES
from swarmgate.runtime.catalog import Catalog
from swarmgate.server.models import priority_suffix

_MODEL_IN_PATH = re.compile(r"((?:v1\w*/(?:openai/)?)?models/|model/)([^:]+?)((?::countTokens|/count-tokens)?)")
_ANTHROPICS_COUNT = "messages/count_tokens"
_CLOUDS = ("bedrock", "vertex")
_TRIES_MAX = 3


class Aimed(NamedTuple):
    """A request for one site, in which any model has the name that it has there."""

    site: Site
    raw_path: str
    headers: CIMultiDict[str]
    body: bytes
    counts_as_bedrock: bool = False  # Its reply has Bedrock's shape, and the caller expects Anthropic's.


class StandIns:
    """Finds the deployments that can answer for a model."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def aim(self, wanted: Site, request: Aimed) -> list[Aimed]:
        """`request` is as the caller addressed it, and `wanted` holds what it names, if any site does.

        There is at least one result. Each of the others is for another provider, and for when those before it fail.
        """
        addressed = request.site
        if in_path := _MODEL_IN_PATH.fullmatch(request.raw_path):
            other_clouds = ["vertex"] if in_path[3] == ":countTokens" else []
            places = self._places(addressed, unquote(in_path[2]), wanted, other_clouds)
            return [_with_model_in_path(request, site, own_name, in_path) for site, own_name in places]
        if not (request.body and request.raw_path.endswith((_ANTHROPICS_COUNT, "/input_tokens"))):
            return [_at(wanted, request)]
        body = priority_suffix.strip_from_body(request.body)
        model = str(decode_or_none(members_of(body).get("model", ABSENT)) or "")
        clouds = _CLOUDS if _ANTHROPICS_COUNT in request.raw_path else ()
        other_clouds = [cloud for cloud in clouds if not lacks_something(cloud, MESSAGES, body)]
        places = self._places(addressed, model, wanted, other_clouds)
        return [_with_model_in_body(request._replace(body=body), site, own_name, model) for site, own_name in places]

    def _places(self, addressed: Site, model: str, wanted: Site, other_clouds: list[str]) -> list[tuple[Site, str]]:
        """The wanted site comes first. Of the clouds, only those named can answer another API's request."""
        members = self._catalog.members(addressed.provider, model) if model else []
        api = addressed.settings.api
        places = [(site, member.model) for member in members for site in self._catalog.sites(member.provider)]
        alike = [each for each in places if (its := each[0].settings.api) == api or not {its, api} & {*_CLOUDS}]
        able = alike + [each for each in places if each[0].settings.api in other_clouds and api not in _CLOUDS]
        at_wanted = [each for each in able if each[0].name == wanted.name]
        at_its_account = [each for each in able if each[0].is_same_account(wanted)]
        first_by_provider: dict[str, tuple[Site, str]] = {}
        for place in (*at_wanted, *at_its_account, *able):
            first_by_provider.setdefault(place[0].provider, place)
        return list(first_by_provider.values())[:_TRIES_MAX] or [(wanted, model)]


def count_from_bedrock(status: int, body: bytes) -> bytes:
    """Bedrock's answer to a count of tokens, as Anthropic gives it."""
    answer = as_object(decode_or_none(body))
    if status != 200:
        return encode(error_body("anthropic", status, message_in(answer), None, None))
    return encode({"input_tokens": answer.get("inputTokens")})


def _with_model_in_path(request: Aimed, site: Site, own_name: str, path: re.Match[str]) -> Aimed:
    before, model, after = path.groups()
    if site.settings.api == "vertex" != request.site.settings.api:
        raw_path = f"v1beta1/publishers/google/models/{quote(own_name, safe='@')}{after}"
        return Aimed(site, raw_path, request.headers.copy(), request.body)
    if own_name != unquote(model):
        request = request._replace(raw_path=f"{before}{quote(own_name, safe='')}{after}")
    return _at(site, request)


def _with_model_in_body(request: Aimed, site: Site, own_name: str, model: str) -> Aimed:
    members = members_of(request.body)
    headers = request.headers.copy()
    if site.settings.api == "bedrock" != request.site.settings.api:
        body = envelopes.bedrock_count_request(members, headers)
        return Aimed(site, f"model/{quote(own_name, safe='')}/count-tokens", headers, body, counts_as_bedrock=True)
    if site.settings.api == "vertex" != request.site.settings.api:
        envelopes.VERTEX_CLAUDE.wrap(members, headers)
        body = encode(members | {"model": own_name})
        return Aimed(site, "v1/publishers/anthropic/models/count-tokens:rawPredict", headers, body)
    return _at(site, request if own_name == model else request._replace(body=encode(members | {"model": own_name})))


def _at(site: Site, request: Aimed) -> Aimed:
    raw_path = request.raw_path
    if site.provider != request.site.provider:
        raw_path = APIS[site.settings.api].own_path(raw_path, APIS[request.site.settings.api])
    return Aimed(site, raw_path, request.headers.copy(), request.body)
