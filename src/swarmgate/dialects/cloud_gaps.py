"""What each cloud lacks of the formats that several of them serve, as of December 2026.

A call that uses one of these things is not sent to that cloud. The lists need not be complete: a call that a cloud
rejects for something which is missing here goes on to another.
"""

import re
from collections.abc import Mapping
from contextlib import suppress

from msgspec import Raw, Struct

from swarmgate.core.refusal import BadCall
from swarmgate.dialects import bodies
from swarmgate.dialects.bodies import decode_or_none, has_value, objects_in
from swarmgate.dialects.gemini import Gemini
from swarmgate.dialects.messages import AnthropicMessages
from swarmgate.dialects.wire import Format


class Gaps(Struct, frozen=True):
    """What one cloud lacks of one format."""

    members: frozenset[str] = frozenset()  # of a request
    tools: tuple[str, ...] = ()  # how their names begin
    files: re.Pattern[bytes] | None = None  # JSON that shows, anywhere in a body, where a file is to be fetched from


_ANTHROPICS_OWN_MEMBERS = frozenset(
    {"container", "mcp_servers", "speed", "inference_geo", "thread", "resumption", "fallbacks", "fallback_credit_token"}
)
_ANTHROPICS_OWN_TOOLS = ("web_fetch", "code_execution", "advisor", "mcp_toolset")
# Inside a string, these quotes would be escaped.
_FETCHED_SOURCES = re.compile(rb'"source"\s*:\s*\{[^{}]{0,4096}?"type"\s*:\s*"(?:url|file)"')
_GAPS: dict[tuple[str, type[Format]], Gaps] = {
    ("bedrock", AnthropicMessages): Gaps(
        _ANTHROPICS_OWN_MEMBERS, (*_ANTHROPICS_OWN_TOOLS, "web_search"), _FETCHED_SOURCES
    ),
    ("vertex", AnthropicMessages): Gaps(_ANTHROPICS_OWN_MEMBERS, _ANTHROPICS_OWN_TOOLS, _FETCHED_SOURCES),
    ("vertex", Gemini): Gaps(
        tools=("fileSearch", "file_search", "mcpServers", "mcp_servers"),
        files=re.compile(rb'"https://generativelanguage\.googleapis\.com/|"cachedContents/'),
    ),
    ("gemini", Gemini): Gaps(
        frozenset({"labels", "modelArmorConfig", "model_armor_config"}),
        ("retrieval", "enterpriseWebSearch", "enterprise_web_search"),
        re.compile(rb'"(?:fileUri|file_uri)"\s*:\s*"gs://'),
    ),
}
_STANDARD_SPEED = b'"standard"'


def lacks_something(api: str, wire: Format, body: bytes) -> bool:
    """Whether the call uses something that this API lacks."""
    gaps = _GAPS.get((api, type(wire)))
    if gaps is None:
        return False
    if gaps.files and gaps.files.search(body):
        return True
    with suppress(BadCall):
        members: dict[str, Raw] = bodies.members_of(body)
        used = (members[name] for name in gaps.members & members.keys())
        if any(has_value(value) and bytes(value) != _STANDARD_SPEED for value in used):
            return True
        return _has_tool(members.get("tools", bodies.ABSENT), gaps.tools)
    return False


def has_guardrail(headers: Mapping[str, str], body: bytes) -> bool:
    """Only Bedrock applies one. Any other cloud might answer without it, so the safety net above would not hold."""
    return "x-amzn-bedrock-guardrailidentifier" in headers or b'"amazon-bedrock-guardrailConfig"' in body


def _has_tool(tools: Raw, beginnings: tuple[str, ...]) -> bool:
    """Anthropic names a tool's kind in its `type`, and Google by its member. Schemas are large, and seldom decoded."""
    text = bytes(tools)
    if not any(f'"{each}'.encode() in text for each in beginnings):
        return False
    names = (name for tool in objects_in(decode_or_none(text)) for name in (*tool, str(tool.get("type"))))
    return any(name.startswith(beginnings) for name in names)
