"""Amazon Bedrock: its runtime, and Mantle, which speaks OpenAI's and Anthropic's formats as they are."""

import re

from swarmgate.config import clouds
from swarmgate.config.sites import Site
from swarmgate.core.cost import Accounting
from swarmgate.dialects.apis.base import OPENAI_FORMATS, Api, Endpoint
from swarmgate.dialects.converse import Converse
from swarmgate.dialects.envelopes import BEDROCK_CONVERSE, BEDROCK_INVOKE
from swarmgate.dialects.invoke import Invoke
from swarmgate.dialects.messages import MESSAGES

_CONVERSE = Converse()
_INVOKE = Invoke()
_MANTLE_PREFIX = r"(?:(?:openai|anthropic)/)?v1/"
# From Claude 3.7 on, a token of output takes five of the quota.
_FIVEFOLD_OUTPUT = re.compile(r"claude-(3-7|[a-z]+-[4-9])")
_OTHER_MAKER = re.compile(r"(?!arn:|.*claude).+\..+")


class Bedrock(Api):
    """A model's id may be an ARN, which has slashes in it."""

    errors_like = "bedrock"
    price_list = "aws"
    harmless = re.compile(
        r"POST model/.+/count-tokens|"
        + re.sub(r"(GET|POST) ", rf"\1 {_MANTLE_PREFIX}", Api.harmless.pattern + "|POST messages/count_tokens")
    )
    _path = re.compile(r"model/(.+)/(converse|converse-stream|invoke|invoke-with-response-stream)")
    _mantle_path = re.compile(rf"{_MANTLE_PREFIX}(.+)")

    def accounting_for(self, model: str) -> Accounting:
        return Accounting("reserved", cache_reads_free=True, output_factor=5 if _FIVEFOLD_OUTPUT.search(model) else 1)

    def url(self, site: Site, raw_path: str) -> str:
        region = site.settings.region
        root = site.base_url
        if not self._mantle_path.fullmatch(raw_path):
            return f"{root}/{raw_path}"
        if region and root == clouds.bedrock_url(region):
            root = clouds.mantle_url(region)
        if _is_mantle(root):
            root = re.sub(r"(/anthropic|/openai)?(/v1)?$", "", root, count=1)
            raw_path = f"anthropic/{raw_path}" if raw_path.startswith("v1/messages") else raw_path
        return f"{root}/{raw_path}"

    def relative(self, path: str) -> str:
        return path

    def endpoint(self, path: str) -> Endpoint | None:
        if match := self._path.fullmatch(path):
            model, operation = match.groups()
            wire, envelope = (_CONVERSE, BEDROCK_CONVERSE) if "converse" in operation else (_INVOKE, BEDROCK_INVOKE)
            return Endpoint(wire, "model/", model, f"/{operation}", operation.endswith("stream"), envelope)
        match = self._mantle_path.fullmatch(path)
        found = (MESSAGES if match[1] == MESSAGES.path else OPENAI_FORMATS.get(match[1])) if match else None
        return Endpoint(found, path) if found else None

    def own_endpoint(self, foreign: Endpoint, model: str, base_url: str, *, stream: bool) -> Endpoint | None:
        if foreign.wire is MESSAGES and _OTHER_MAKER.match(model):
            return None
        if foreign.wire is MESSAGES and _is_mantle(base_url):
            return self.endpoint("anthropic/v1/messages")
        if foreign.before in ("model/", "anthropic/v1/messages"):  # It was addressed to Bedrock too.
            return foreign
        if foreign.wire is MESSAGES:
            operation = "/invoke-with-response-stream" if stream else "/invoke"
            return Endpoint(MESSAGES, "model/", model, operation, stream, BEDROCK_INVOKE)
        is_openais = foreign.wire.path in OPENAI_FORMATS and "claude" not in model
        return self.endpoint(f"openai/v1/{foreign.wire.path}") if is_openais else None


def signing_name(url: str) -> str:
    """The service that a request to AWS is signed for. A proxy's host does not tell, so there the path must."""
    host = clouds.aws_host_in(url)
    if host:
        return "bedrock" if host.service == "bedrock-runtime" else host.service
    return "bedrock-mantle" if "/v1/" in url and "/model/" not in url else "bedrock"


def _is_mantle(url: str) -> bool:
    host = clouds.aws_host_in(url)
    return host is not None and host.service == "bedrock-mantle"
