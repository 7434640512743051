"""What a recorded reply cost, worked out by genai-prices with no code of the gateway's.

Its extractors miss some of what a provider bills. Each of `DIFFERENCES` is a rule that finds one such thing in a reply
and adds it to the reading. So a difference is explained only where the amended reading comes to our very figure.
"""

import math
from dataclasses import dataclass, replace

import genai_prices
import pytest

UNEXPLAINED = "unexplained"
NO_USAGE = "the reply counts nothing, so ours is an estimate"
_PRICE_LISTS = {"gemini": "google", "vertex": "google", "bedrock": "aws"}
_MODALITIES_BY_NUMBER = {1: "TEXT", 2: "IMAGE", 3: "VIDEO", 4: "AUDIO", 5: "DOCUMENT"}


@dataclass(frozen=True)
class Reading:
    """What was served, in the words of genai-prices."""

    price_list: str
    model: str
    tier: str
    counts: dict
    others: tuple = ()  # the readings of other work that the same reply reports
    own_dollars: float | None = None

    def dollars(self):
        """None if genai-prices does not know the model."""
        if self.own_dollars is not None:
            return self.own_dollars
        context = {"service_tier": self.tier, "speed": self.tier}
        usage = genai_prices.Usage(**self.counts)
        try:
            price = genai_prices.calc_price(usage, self.model, provider_id=self.price_list, price_context=context)
        except LookupError:
            return None
        return float(price.total_price) + sum(other.dollars() for other in self.others)

    def tokens(self):
        """Input, output and cache reads."""
        names = ("input_tokens", "output_tokens", "cache_read_tokens")
        return tuple(sum(each.counts.get(name, 0) for each in (self, *self.others)) for name in names)

    def counting(self, **counts):
        return replace(self, counts=self.counts | {name: count for name, count in counts.items() if count})


@dataclass(frozen=True)
class Comparison:
    """Our bill for one answered exchange, beside that of genai-prices."""

    as_extracted: Reading
    amended: Reading
    is_equal: bool
    differences: tuple  # names from `DIFFERENCES`, or NO_USAGE, or UNEXPLAINED


def compare(exchange, dollars):
    reply = _merged(exchange)
    as_extracted = amended = _reading_of(exchange, reply)
    differences = []
    for name, amend in DIFFERENCES.items():
        before = amended
        amended = amend(before, reply, exchange)
        if not _same(amended.dollars(), before.dollars()):
            differences.append(name)
    if not any(amended.counts.values()) and not was_blocked(exchange):
        return Comparison(as_extracted, amended, False, (NO_USAGE,))
    if not _same(dollars, amended.dollars()):
        return Comparison(as_extracted, amended, False, (UNEXPLAINED,))
    is_equal = dollars is not None and _same(dollars, as_extracted.dollars())
    return Comparison(as_extracted, amended, is_equal, () if is_equal else tuple(differences))


def was_blocked(exchange):
    """Whether a filter kept the prompt from the model, so that the call may truly have used nothing."""
    return any("blockReason" in event.get("promptFeedback", {}) for event in exchange.events)


def _same(dollars, other):
    return dollars is other if None in (dollars, other) else math.isclose(dollars, other, abs_tol=1e-11)


def _merged(exchange):
    """The reply as one object. A stream's later events replace what its earlier ones said."""
    reply = {}
    usage = {}
    for event in exchange.events:
        inner = next((event[key] for key in ("response", "message") if isinstance(event.get(key), dict)), event)
        reply |= _without_nulls(inner)
        usage |= _without_nulls(inner.get("usage") or inner.get("usageMetadata") or {})
    return reply | {"usage": usage}


def _without_nulls(members):
    return {name: value for name, value in members.items() if value is not None}


def _reading_of(exchange, reply):
    usage = reply["usage"]
    price_list = _PRICE_LISTS.get(exchange.provider, exchange.provider)
    # Bedrock's price depends on the id in the path, which its replies do not repeat.
    named = None if exchange.provider == "bedrock" else reply.get("model") or reply.get("modelVersion")
    traffic = str(usage.get("trafficType", "")).removeprefix("ON_DEMAND_").lower()
    tier = usage.get("speed") or reply.get("service_tier") or usage.get("serviceTier") or traffic
    return Reading(price_list, named or exchange.asked_model, tier, _extracted(price_list, usage))


def _extracted(price_list, usage):
    if "promptTokenCount" in usage:
        provider, flavor = "google", "default"
        usage = {name: _with_named_modalities(value) for name, value in usage.items()}
    elif "inputTokens" in usage:
        provider, flavor = "aws", "default"
    elif "prompt_tokens" in usage:
        provider, flavor = price_list, "default" if price_list in ("groq", "mistral") else "chat"
    elif "input_tokens_details" in usage:
        provider, flavor = "openai", "responses"
    elif "input_tokens" in usage:
        provider, flavor = "anthropic", "default"
    else:
        return {}
    reply = {"usage": usage, "usageMetadata": usage}
    return vars(genai_prices.extract_usage(reply, provider_id=provider, api_flavor=flavor).usage)


def _with_named_modalities(details):
    """Vertex's older SDK asks for enums as numbers, on which the extractor raises an error."""
    if not isinstance(details, list):
        return details
    return [each | {"modality": _MODALITIES_BY_NUMBER.get(each["modality"], each["modality"])} for each in details]


def _bedrocks_counts(reading, reply, exchange):
    metrics = reply.get("amazon-bedrock-invocationMetrics", {})
    fresh = int(exchange.headers.get("x-amzn-bedrock-input-token-count", metrics.get("inputTokenCount", 0)))
    output = int(exchange.headers.get("x-amzn-bedrock-output-token-count", metrics.get("outputTokenCount", 0)))
    return reading if reading.counts else reading.counting(input_tokens=fresh, output_tokens=output)


def _mistrals_cache_reads(reading, reply, exchange):
    return reading.counting(cache_read_tokens=reply["usage"].get("num_cached_tokens"))


def _openais_searches(reading, reply, exchange):
    items = reply["output"] if isinstance(reply.get("output"), list) else []
    return reading.counting(
        web_searches=sum(item["type"] == "web_search_call" and item["action"]["type"] == "search" for item in items),
        storage_searches=sum(item["type"] == "file_search_call" for item in items),
    )


def _grounding(reading, reply, exchange):
    candidates = [candidate for event in exchange.events for candidate in event.get("candidates", ())]
    queries = {query for each in candidates for query in each.get("groundingMetadata", {}).get("webSearchQueries", ())}
    is_billed_by_prompt = reading.model.startswith("gemini-2")
    return reading.counting(web_searches=min(1, len(queries)) if is_billed_by_prompt else len(queries))


def _advisors_and_compactions(reading, reply, exchange):
    others = [
        replace(reading, model=each.get("model", reading.model), counts=_extracted(reading.price_list, each))
        for each in reply["usage"].get("iterations", ())
        if each["type"] in ("advisor_message", "compaction")
    ]
    return replace(reading, others=tuple(others))


def _own_figure(reading, reply, exchange):
    usage = reply["usage"]
    if "cost" not in usage:
        return reading
    paid_upstream = usage["cost_details"]["upstream_inference_cost"] if usage.get("is_byok") else 0
    return replace(reading, own_dollars=usage["cost"] + paid_upstream)


DIFFERENCES = {
    "Bedrock's counts outside the model's own body": _bedrocks_counts,
    "Mistral's num_cached_tokens": _mistrals_cache_reads,
    "OpenAI's web and file searches": _openais_searches,
    "Gemini's grounding": _grounding,
    "Anthropic's advisors and compactions": _advisors_and_compactions,
    "OpenRouter's own figure": _own_figure,
}


def published_dollars(price_list, model, tier="", **counts):
    """To compare a record's dollars with, in a test that makes up its own reply."""
    dollars = Reading(price_list, model, tier, counts).dollars()
    assert dollars, f"genai-prices has no price for {model}"
    return pytest.approx(dollars)
