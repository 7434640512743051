"""What a cloud puts around a maker's format: where the model, the version and the tier go, and how it streams.

A call moves between two envelopes by way of the maker's own, the plain one. Nothing inside is translated.
"""

import base64
from collections.abc import Mapping, MutableMapping
from typing import Any

from swarmgate.core.prices import FLEX
from swarmgate.dialects import bedrock_errors, invoke
from swarmgate.dialects.aws_events import AWS_EVENTS
from swarmgate.dialects.bodies import ABSENT, Json, as_object, decode_or_none, encode
from swarmgate.dialects.framing import LINES, SERVER_SENT, Framing
from swarmgate.dialects.wire import ReplySummary

Headers = MutableMapping[str, str]
_FIRST_VERSION = "2023-06-01"  # Of Anthropic's API. Each cloud has its own name for this one, and none for later ones.
_COUNTING_CAP = 1024


class Envelope:
    """The plain envelope. Each subclass says how another differs from it."""

    framing: Framing = SERVER_SENT
    errors_like: str | None = None  # None where errors have the format's own shape.
    tier_header = ""  # Where the service tier goes, if that is not in the body.
    refuses_model_in_body = False
    may_refuse_in_stream = False  # A rate limit can come as the first event after a 200.

    def unwrap(self, members: dict[str, Any], headers: Headers, *, stream: bool) -> None:
        """Turn a request's members and headers into those that the maker's own API takes."""

    def wrap(self, members: dict[str, Any], headers: Headers) -> None:
        """The reverse of `unwrap`."""

    def put_tier(self, headers: Headers, tier: str | None) -> None:
        """For an envelope with a `tier_header`. The standard tier is asked for by leaving that out."""
        headers.pop(self.tier_header, None)
        if tier in (FLEX, "priority"):
            headers[self.tier_header] = tier

    def error_in(self, status: int, headers: Mapping[str, str], body: bytes) -> Json | None:
        """What an error reply means, where the format could not tell."""
        return None

    def read_headers(self, headers: Mapping[str, str], summary: ReplySummary) -> None:
        """Add what a reply's headers say was used."""


class _Lines(Envelope):
    framing = LINES


class _VertexGemini(Envelope):
    tier_header = "x-vertex-ai-llm-shared-request-type"


class _CloudsClaude(Envelope):
    """Both clouds name Claude's model in the path, and the version of its API in the body."""

    refuses_model_in_body = True
    first_version = ""

    def unwrap(self, members: dict[str, Any], headers: Headers, *, stream: bool) -> None:
        version = decode_or_none(members.pop("anthropic_version", ABSENT))
        is_later = _is_header_word(version) and version != self.first_version
        headers["anthropic-version"] = version if is_later else _FIRST_VERSION
        if betas := _betas_in(members.pop("anthropic_beta", ABSENT), headers):
            headers["anthropic-beta"] = ",".join(betas)
        if stream:
            members["stream"] = True

    def wrap(self, members: dict[str, Any], headers: Headers) -> None:
        version = headers.get("anthropic-version", _FIRST_VERSION)
        members["anthropic_version"] = self.first_version if version == _FIRST_VERSION else version
        members.pop("model", None)
        # It only chooses between two kinds of Anthropic's own capacity.
        members.pop("service_tier", None)


class _VertexClaude(_CloudsClaude):
    first_version = "vertex-2023-10-16"


class _Bedrock(Envelope):
    """What Converse and `invoke` have in common."""

    framing = AWS_EVENTS
    errors_like = "bedrock"
    refuses_model_in_body = True
    may_refuse_in_stream = True

    def error_in(self, status: int, headers: Mapping[str, str], body: bytes) -> Json | None:
        return bedrock_errors.error_in(status, headers, body)

    def read_headers(self, headers: Mapping[str, str], summary: ReplySummary) -> None:
        invoke.read_headers(headers, summary)


class _BedrockInvoke(_Bedrock, _CloudsClaude):
    """Only Claude's calls are ever wrapped or unwrapped, since no other maker's format is served elsewhere."""

    tier_header = invoke.TIER_HEADER
    first_version = "bedrock-2023-05-31"

    def wrap(self, members: dict[str, Any], headers: Headers) -> None:
        super().wrap(members, headers)
        members.pop("stream", None)
        if betas := _betas_in(ABSENT, headers):
            members["anthropic_beta"] = betas
        headers.pop("anthropic-beta", None)


PLAIN = Envelope()
OLLAMA = _Lines()
VERTEX_GEMINI = _VertexGemini()
VERTEX_CLAUDE = _VertexClaude()
BEDROCK_CONVERSE = _Bedrock()
BEDROCK_INVOKE = _BedrockInvoke()


def bedrock_count_request(members: dict[str, Any], headers: Headers) -> bytes:
    """Anthropic's `count_tokens` as Bedrock takes it: a whole call in base64, whose cap must exceed any thinking."""
    BEDROCK_INVOKE.wrap(members, headers)
    budget = as_object(decode_or_none(members.get("thinking", ABSENT))).get("budget_tokens")
    members.setdefault("max_tokens", _COUNTING_CAP + (budget if isinstance(budget, int) else 0))
    return encode({"input": {"invokeModel": {"body": base64.b64encode(encode(members)).decode()}}})


def _betas_in(member: Any, headers: Headers) -> list[str]:
    """Those of the body and of the headers, each once."""
    in_body = decode_or_none(member)
    in_headers = ",".join(value for name, value in headers.items() if name.lower() == "anthropic-beta").split(",")
    betas = [*(in_body if isinstance(in_body, list) else ()), *map(str.strip, in_headers)]
    return list(dict.fromkeys(filter(_is_header_word, betas)))


def _is_header_word(value: object) -> bool:
    """A body's text may become a header only if it could not end that header, or add another."""
    return (
        isinstance(value, str)
        and value.isascii()
        and value.replace("-", "").replace(".", "").replace("_", "").isalnum()
    )
