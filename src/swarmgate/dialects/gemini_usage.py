"""What Gemini's replies say was used, in the words of generateContent and in those of Interactions."""

from collections import Counter

from swarmgate.core.cost import Usage
from swarmgate.core.prices import WEB_SEARCHES
from swarmgate.dialects.bodies import Json, as_object, objects_in, token_count
from swarmgate.dialects.wire import ReplySummary

# A document's pages are billed as images. Vertex's older SDK asks for its enums as numbers.
_MODALITIES = {"image": "image", "document": "image", "video": "video", "audio": "audio"}
_MODALITIES |= {"2": "image", "5": "image", "3": "video", "4": "audio"}
_TIERS_BY_TRAFFIC_TYPE = {
    "ON_DEMAND": "standard",
    "ON_DEMAND_FLEX": "flex",
    "ON_DEMAND_PRIORITY": "priority",
    "ON_DEMAND_OFFPEAK": "offpeak",
    "PROVISIONED_THROUGHPUT": "provisioned",
}
# For each list of counts by modality: the unit that it adds to.
_METADATA_DETAILS = {
    "promptTokensDetails": "input_{}_tokens",
    "toolUsePromptTokensDetails": "input_{}_tokens",
    "cacheTokensDetails": "cache_{}_read_tokens",
    "candidatesTokensDetails": "output_{}_tokens",
}
_INTERACTION_DETAILS = {
    "input_tokens_by_modality": "input_{}_tokens",
    "tool_use_tokens_by_modality": "input_{}_tokens",
    "cached_tokens_by_modality": "cache_{}_read_tokens",
    "output_tokens_by_modality": "output_{}_tokens",
}


def read_usage_metadata(usage: Json, summary: ReplySummary) -> None:
    names = ("promptTokenCount", "toolUsePromptTokenCount", "cachedContentTokenCount", "candidatesTokenCount")
    tokens = _usage(*(token_count(usage.get(name)) for name in (*names, "thoughtsTokenCount")))
    # Until a stream's last event, Vertex sends no counts, and the Gemini API may send only the prompt's.
    if tokens.input or tokens.output or (summary.finished and not summary.has_content):
        summary.usage = tokens
        summary.output_counted = summary.finished or not summary.has_content or "candidatesTokenCount" in usage
    summary.units.update(_modalities_in(usage, _METADATA_DETAILS, "tokenCount"))
    summary.note_tier(_TIERS_BY_TRAFFIC_TYPE.get(str(usage.get("trafficType"))) or usage.get("serviceTier"))


def read_searches(candidate: Json, summary: ReplySummary) -> None:
    queries = as_object(candidate.get("groundingMetadata")).get("webSearchQueries")
    if isinstance(queries, list):
        _note_searches(sum(map(bool, queries)), summary)


def read_interaction_usage(usage: Json, summary: ReplySummary) -> None:
    names = ("input", "tool_use", "cached", "output", "thought")
    summary.usage = _usage(*(token_count(usage.get(f"total_{name}_tokens")) for name in names))
    summary.units.update(_modalities_in(usage, _INTERACTION_DETAILS, "tokens"))
    searches = [each for each in objects_in(usage.get("grounding_tool_count")) if each.get("type") == "google_search"]
    _note_searches(sum(token_count(each.get("count")) for each in searches), summary)


def _usage(prompt: int, from_tools: int, cached: int, answer: int, thoughts: int) -> Usage:
    """Gemini counts thoughts apart from the answer, while our `output` includes them."""
    input_tokens = prompt + from_tools
    return Usage(input_tokens, answer + thoughts, min(input_tokens, cached), reasoning=thoughts)


def _modalities_in(usage: Json, details: dict[str, str], count_name: str) -> Counter[str]:
    units: Counter[str] = Counter()
    for member, unit in details.items():
        for entry in objects_in(usage.get(member)):
            if modality := _MODALITIES.get(str(entry.get("modality")).lower()):
                units[unit.format(modality)] += token_count(entry.get(count_name))
    return units


def _note_searches(queries: int, summary: ReplySummary) -> None:
    """Models before Gemini 3 pay once for a prompt, however many queries it has led to."""
    if queries:
        summary.units[WEB_SEARCHES] = 1 if "gemini-1." in summary.model or "gemini-2." in summary.model else queries
