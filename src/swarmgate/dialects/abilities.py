"""What each hosted model accepts, from its provider's documentation and SDK as of December 2026.

For a model that is not listed here, a step sets only the efforts that the model's config lists.
"""

import re

from msgspec.structs import replace

from swarmgate.core.knobs import Abilities

_LOW_TO_HIGH = ("low", "medium", "high")
_LOW_TO_MAX = (*_LOW_TO_HIGH, "xhigh", "max")

_GPT = Abilities(
    efforts=_LOW_TO_MAX,
    default_effort="medium",
    sampling="without-thinking",
    chat_tools="never",
    several_answers=False,
    stop=False,
    old_cap_name=False,
    cache_seconds=1800,
    known=True,
)
_GPT_WITH_NONE = replace(_GPT, efforts=("none", *_LOW_TO_MAX), chat_tools="without-thinking")

_CLAUDE = Abilities(
    efforts=_LOW_TO_MAX,
    default_effort="high",
    has_modes=True,
    adaptive=True,
    sampling="never",
    prefill=False,
    max_output=128_000,
    known=True,
)
_CLAUDE_NO_FORCED_TOOL = replace(_CLAUDE, forced_tool=False)
# The SDK names these models, but they are not documented yet. They get only what all their predecessors accept.
_CLAUDE_NEXT = replace(_CLAUDE_NO_FORCED_TOOL, efforts=_LOW_TO_HIGH, default_effort=None)
# Which models take system messages, and an effort in those, is as Claude Code 2.1 sends them.
_CLAUDE_5 = replace(_CLAUDE, off_mode="disabled", effort_in_prompt=False)
_CLAUDE_4_8 = replace(_CLAUDE_5, thinks_by_default=False)
_CLAUDE_4_7 = replace(_CLAUDE_4_8, system_messages=False)
_CLAUDE_4_6 = replace(
    _CLAUDE_4_7, efforts=(*_LOW_TO_HIGH, "max"), budget_range=(1024, 128_000), sampling="without-thinking"
)
_CLAUDE_4_5 = replace(_CLAUDE_4_6, efforts=(), default_effort=None, adaptive=False, prefill=True, max_output=64_000)

_GEMINI_3 = Abilities(efforts=_LOW_TO_HIGH, default_effort="high", max_output=65_536, known=True)
_GEMINI_4 = replace(_GEMINI_3, default_effort=None, penalties=False, several_answers=False, max_output=None)
_GEMINI_MINIMAL = replace(_GEMINI_3, efforts=("minimal", *_LOW_TO_HIGH), default_effort=None)
_GEMINI_2_5 = Abilities(budget_range=(1, 24_576), budget_zero=True, max_output=65_536, known=True)

_ABILITIES_BY_PATTERN = {
    r"gpt-6(\.[23])?-astra|gpt-6\.[12]-sol": _GPT,
    r"gpt-6\.1-terra|gpt-6-(luna|sol)|gpt-5\.6-(sol|terra|luna)": _GPT_WITH_NONE,
    r"claude-opus-5-5": replace(_CLAUDE_NO_FORCED_TOOL, default_effort="medium"),
    r"claude-(fable|mythos)-5(-1)?": _CLAUDE_NO_FORCED_TOOL,
    r"claude-sonnet-5-5": replace(_CLAUDE_NO_FORCED_TOOL, off_mode="between_tools"),
    r"claude-haiku-5-5": replace(_CLAUDE, default_effort="medium", off_mode="disabled", max_output=64_000),
    r"claude-(opus|sonnet)-5": _CLAUDE_5,
    r"claude-(opus|sonnet)-5-6|claude-(fable|mythos)-5-2": _CLAUDE_NEXT,
    r"claude-opus-4-8": _CLAUDE_4_8,
    r"claude-opus-4-7": _CLAUDE_4_7,
    r"claude-(opus|sonnet)-4-6": _CLAUDE_4_6,
    r"claude-opus-4-5": replace(_CLAUDE_4_5, efforts=_LOW_TO_HIGH, default_effort="high"),
    r"claude-(haiku|sonnet)-4-5": _CLAUDE_4_5,
    r"gemini-4-argon": replace(_GEMINI_4, default_effort="medium"),
    r"gemini-4-carbon": _GEMINI_4,
    r"gemini-4-(neon|hydrogen)": replace(_GEMINI_4, efforts=(*_LOW_TO_HIGH, "xhigh"), default_effort="high"),
    r"gemini-3\.[78]-flash": replace(_GEMINI_3, default_effort=None),
    r"gemini-3\.1-pro": _GEMINI_3,
    r"gemini-3\.[15]-flash-lite": replace(_GEMINI_MINIMAL, default_effort="minimal"),
    r"gemini-3(\.5)?-flash": _GEMINI_MINIMAL,
    r"gemini-2\.5-pro": replace(_GEMINI_2_5, budget_range=(128, 32_768), budget_zero=False),
    r"gemini-2\.5-flash": _GEMINI_2_5,
    r"gemini-2\.5-flash-lite": replace(_GEMINI_2_5, budget_range=(512, 24_576), thinks_by_default=False),
}
_SNAPSHOT_SUFFIX = r"(-preview)?(-customtools)?(-\d{8}|-\d{4}-\d\d-\d\d|-\d\d-\d{2,4})?(-latest)?"
# Bedrock writes `us.anthropic.NAME-v1:0`, perhaps at the end of an ARN, and Vertex `NAME@20250929` or `google/NAME`.
_CLOUDS_ADDITIONS = re.compile(r"^(arn:.*/)?([a-z-]+\.)?(anthropic|openai)\.|^google/(?=gemini)|-v\d(:\d)?$|@\w+$")


def abilities_of(model: str) -> Abilities | None:
    """What a model, or a dated snapshot of it, accepts. None if it is not listed."""
    model = _CLOUDS_ADDITIONS.sub("", model)
    for pattern, abilities in _ABILITIES_BY_PATTERN.items():
        if re.fullmatch(f"({pattern}){_SNAPSHOT_SUFFIX}", model):
            return abilities
    return None
