"""What replies in OpenAI's formats say was used, with the additions and habits of the providers that imitate them."""

from msgspec import Raw

from swarmgate.core.cost import Usage
from swarmgate.core.prices import FILE_SEARCHES, WEB_SEARCHES
from swarmgate.dialects.bodies import Json, amount, as_object, decode_or_none, objects_in, token_count
from swarmgate.dialects.ratelimits import duration_seconds
from swarmgate.dialects.wire import SIDE_USAGES_MAX, ReplySummary, SideUsage, name_in

_MODALITIES = ("audio", "image")
# Where Mistral, DeepSeek and Moonshot count cache reads, if not among the details.
_CACHED_NAMES = ("num_cached_tokens", "prompt_cache_hit_tokens", "cached_tokens")
_OWN_DOLLARS_NAMES = frozenset(["cost_in_usd_ticks", "cost", "estimated_cost"])
_TICKS_PER_DOLLAR = 10**10  # xAI's unit
_DEFAULT_IMAGE_MODEL = "gpt-image-1"


def cache_seconds_asked(prompt_cache_options: Raw) -> float | None:
    life = as_object(decode_or_none(prompt_cache_options)).get("ttl") if prompt_cache_options else None
    return duration_seconds(life[:16]) if isinstance(life, str) else None


def read_billing(reply: Json, usage: Json, summary: ReplySummary, input_name: str, output_name: str) -> None:
    """Chat Completions and Responses differ only in their names for input and output."""
    summary.note_model(reply.get("model"))
    summary.note_tier(reply.get("service_tier"))
    if usage:
        tokens = _tokens_in(usage, input_name, output_name)
        # No answer takes no tokens. Zeros stand for counts that the server does not have, and those are estimated.
        if tokens.input or tokens.output or summary.error:
            summary.usage = tokens
        summary.units.update(_modalities_in(usage, input_name, output_name))
        tool_use = usage.get("server_tool_use_details")  # OpenRouter's
        if tool_use and (searches := token_count(as_object(tool_use).get("web_search_requests"))):
            summary.units[WEB_SEARCHES] = searches
        summary.own_dollars = None if _OWN_DOLLARS_NAMES.isdisjoint(usage) else _own_dollars_in(usage)


def read_tool_use(response: Json, summary: ReplySummary) -> None:
    """What the provider's own tools add to the bill of a response."""
    items = [item for item in objects_in(response.get("output")) if item.get("status") != "failed"]
    searches = [item for item in items if item.get("type") == "web_search_call"]
    # Opening a page that a search has found costs nothing more.
    if count := sum(as_object(each.get("action")).get("type", "search") == "search" for each in searches):
        summary.units[WEB_SEARCHES] = count
    if count := sum(item.get("type") == "file_search_call" for item in items):
        summary.units[FILE_SEARCHES] = count
    drawing = as_object(as_object(response.get("tool_usage")).get("image_gen"))
    if drawing.get("output_tokens"):
        tools = objects_in(response.get("tools"))[:SIDE_USAGES_MAX]
        model = next((tool.get("model") for tool in tools if tool.get("type") == "image_generation"), None)
        usage = _tokens_in(drawing, "input_tokens", "output_tokens")
        units = _modalities_in(drawing, "input_tokens", "output_tokens")
        summary.side_usages = [SideUsage(usage, units, name_in(model) or _DEFAULT_IMAGE_MODEL)]
    elif any(item.get("type") == "image_generation_call" for item in items):
        summary.omits_costs = True


def read_svg_usage(reply: Json, summary: ReplySummary) -> None:
    """An image in SVG is written by a language model, whose tokens are billed besides those of the image."""
    if usage := as_object(reply.get("svg_usage")):
        tokens = _tokens_in(usage, "input_tokens", "output_tokens")
        summary.side_usages = [SideUsage(tokens, {}, name_in(usage.get("model")))]


def _tokens_in(usage: Json, input_name: str, output_name: str) -> Usage:
    input_details = as_object(usage.get(f"{input_name}_details"))
    output_details = as_object(usage.get(f"{output_name}_details"))
    input_tokens = token_count(usage.get(input_name))
    output_tokens = token_count(usage.get(output_name))
    cached = token_count(input_details.get("cached_tokens") or next(filter(None, map(usage.get, _CACHED_NAMES)), 0))
    written = token_count(input_details.get("cache_write_tokens"))
    reasoning = token_count(output_details.get("reasoning_tokens") or usage.get("reasoning_tokens"))
    # Some providers leave tokens out of the two figures, and only the total shows them.
    left_out = token_count(usage.get("total_tokens")) - input_tokens - output_tokens
    if left_out > 0 and (not input_tokens or left_out == cached + written != reasoning):
        input_tokens += left_out
    elif left_out > 0 or reasoning > output_tokens:
        reasoning = left_out if left_out > 0 else reasoning
        output_tokens += reasoning
    return Usage(input_tokens, output_tokens, min(input_tokens, cached), written, reasoning)


def _modalities_in(usage: Json, input_name: str, output_name: str) -> dict[str, float]:
    units: dict[str, float] = {}
    for direction, name in (("input", input_name), ("output", output_name)):
        # Transcriptions write the word in the singular.
        details = as_object(usage.get(f"{name}_details") or usage.get(f"{direction}_token_details"))
        for modality in _MODALITIES if details else ():
            if count := token_count(details.get(f"{modality}_tokens")):
                units[f"{direction}_{modality}_tokens"] = count
    return units


def _own_dollars_in(usage: Json) -> float | None:
    """As OpenRouter, Perplexity, xAI and DeepInfra state it."""
    if (ticks := amount(usage.get("cost_in_usd_ticks"))) is not None:
        return ticks / _TICKS_PER_DOLLAR
    cost = usage.get("cost", usage.get("estimated_cost"))
    dollars = amount(cost.get("total_cost") if isinstance(cost, dict) else cost)
    if dollars is None or not usage.get("is_byok"):
        return dollars
    # With the customer's own key behind it, OpenRouter's figure is only its fee.
    upstream = amount(as_object(usage.get("cost_details")).get("upstream_inference_cost"))
    return None if upstream is None else dollars + upstream
