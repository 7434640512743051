"""What vLLM, SGLang and llama.cpp each add to OpenAI's API: their gauges, their slots and their priorities."""

import re
from statistics import fmean

from msgspec import Struct

from swarmgate.core.limits.server_watch import Gauges
from swarmgate.core.priority import STANDARD, Priority
from swarmgate.dialects.bodies import as_object, decode_or_none, encode, members_of
from swarmgate.dialects.exposition import GaugeLine, Unreadable, series_in

# The servers may take these in place of the body's member.
PRIORITY_HEADERS = ("x-vllm-priority", "x-override-priority")
_CALLS_MAX = 1_000_000  # A larger count is not believed.
# SGLang can report from every process that holds a part of the model, and they all serve the same calls.
_SHARD_LABELS = ("tp_rank", "pp_rank", "moe_ep_rank")
_PRIORITY_IS_OFF = re.compile(rb"priority (scheduling )?is (not enabled|disabled)", re.IGNORECASE)
_ERROR_BYTES_SEARCHED = 10_000


class ServerKind(Struct, frozen=True):
    """How one make of server differs from the others."""

    metrics_flag: str  # It turns the gauges on. Empty where they are on by default.
    running: str
    waiting: str
    cache: tuple[str, ...] = ()  # The newest name first.
    states_slots: bool = False  # At /props.
    priority_paths: tuple[str, ...] = ()  # The formats whose body may have a `priority`.
    priority_step: int = 0  # What it adds to that number for each step down from critical.

    def priority_number(self, priority: Priority) -> int:
        """Standard is 0, which is what vLLM gives a call that names none."""
        return (priority - STANDARD) * self.priority_step

    def gauges_in(self, exposition: str) -> Gauges:
        """Counts are added up over engines and models, and their caches are averaged. Raises Unreadable."""
        names = (self.running, self.waiting, *self.cache)
        series = series_in(exposition, (*names, *map(_with_underscore, names)))
        caches = [_values(series, name, 1) for name in self.cache]
        cache_share = next((fmean(shares) for shares in caches if shares), None)
        return Gauges(_count(series, self.running), _count(series, self.waiting), cache_share)


# vLLM's and SGLang's cache gauges leave out the prefixes that are only kept for reuse. llama.cpp has no such gauge.
SERVERS = {
    "vllm": ServerKind(
        metrics_flag="",
        running="vllm:num_requests_running",
        waiting="vllm:num_requests_waiting",
        cache=("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"),
        priority_paths=("chat/completions", "completions", "embeddings", "responses"),
        priority_step=1,
    ),
    "sglang": ServerKind(
        metrics_flag="--enable-metrics",
        running="sglang:num_running_reqs",
        waiting="sglang:num_queue_reqs",
        cache=("sglang:token_usage",),
        priority_paths=("chat/completions", "completions", "embeddings", "responses"),
        priority_step=-1,
    ),
    "llama.cpp": ServerKind(
        metrics_flag="--metrics",
        running="llamacpp:requests_processing",
        waiting="llamacpp:requests_deferred",
        states_slots=True,
    ),
}


def slots_in(properties: bytes) -> int | None:
    """From the body of llama.cpp's /props."""
    slots = as_object(decode_or_none(properties)).get("total_slots")
    return slots if type(slots) is int and 0 < slots <= _CALLS_MAX else None


def with_priority(body: bytes, number: int | None) -> bytes:
    """The body with this `priority` in place of its own, or with none. Other members keep their bytes."""
    members = members_of(body)  # A search of the bytes would miss a name that is written with escapes.
    if "priority" not in members and members:
        return body if number is None else body.replace(b"{", b'{"priority":%d,' % number, 1)
    members.pop("priority", None)
    return encode(members if number is None else {"priority": number, **members})


def may_refuse_priority(status: int, error: bytes) -> bool:
    """Whether an error may be about the `priority` member. SGLang says so with a 503, and vLLM with a 400."""
    opening = error[:_ERROR_BYTES_SEARCHED]
    return bool(_PRIORITY_IS_OFF.search(opening)) or (status in (400, 422) and b"priority" in opening.lower())


def _with_underscore(name: str) -> str:
    """Some exporters do not allow a colon in a name."""
    return name.replace(":", "_")


def _count(series: list[GaugeLine], name: str) -> int:
    counts = _values(series, name, _CALLS_MAX)
    if not counts:
        raise Unreadable(f"it has no usable {name}")
    return round(sum(counts))


def _values(series: list[GaugeLine], name: str, value_max: float) -> list[float]:
    """One for each engine and model."""
    spellings = (name, _with_underscore(name))
    by_engine: dict[frozenset[tuple[str, str]], float] = {}
    for each in series:
        is_part_of_a_total = bool(each.labels.get("priority"))  # SGLang's total has that label empty.
        if each.name in spellings and 0 <= each.value <= value_max and not is_part_of_a_total:
            engine = frozenset(item for item in each.labels.items() if item[0] not in _SHARD_LABELS)
            by_engine[engine] = max(each.value, by_engine.get(engine, 0.0))
    return list(by_engine.values())
