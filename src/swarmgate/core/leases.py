"""What is said to take, and to settle, a lease."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from swarmgate.core.knobs import Effort

Tokens = Annotated[int, Meta(ge=0, le=10**9)]
Ending = Literal["ok", "rejected", "error", "timeout", "rate-limited", "cancelled"]


class LeaseRequest(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Either a `model`, as provider/model, with the call's settings; or a `tool`."""

    model: str | None = None
    tool: str | None = None
    priority: str | None = None
    input_tokens: Tokens = 0
    max_tokens: Tokens | None = None
    effort: Effort | None = None
    thinking_budget: Tokens | None = None
    temperature: Annotated[float, Meta(ge=0, le=10)] | None = None
    signed: bool = False
    ttl_seconds: Annotated[float, Meta(gt=0, le=3600)] = 120
    id: Annotated[str, Meta(pattern="^[A-Za-z0-9_-]{16,64}$")] | None = None  # to settle it without having heard back


class Grant(Struct):
    id: str
    ttl_seconds: float
    provider: str | None = None
    model: str | None = None
    max_tokens: int | None = None
    effort: str | None = None
    thinking_budget: int | None = None
    temperature: float | None = None


class Settlement(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Input includes the cached tokens, and output the reasoning. Without figures, the estimate stands."""

    outcome: Ending = "ok"
    input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    cached_tokens: Tokens = 0
    cache_write_tokens: Tokens = 0
    reasoning_tokens: Tokens = 0
    cut_by_cap: bool = False
