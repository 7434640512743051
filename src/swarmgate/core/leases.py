"""The messages with which a lease is taken and settled. Their members are part of the HTTP API."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from swarmgate.core.knobs import Effort

Tokens = Annotated[int, Meta(ge=0, le=10**9)]
LeaseOutcome = Literal["ok", "rejected", "error", "timeout", "rate-limited", "cancelled"]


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
    # A holder that chooses the id can settle the lease even if the grant never reaches it.
    id: Annotated[str, Meta(pattern="^[A-Za-z0-9_-]{16,64}$")] | None = None


class Grant(Struct):
    """A lease that may run now. For a model, it has the settings with which to make the call."""

    id: str
    ttl_seconds: float
    provider: str | None = None
    model: str | None = None
    max_tokens: int | None = None
    effort: str | None = None
    thinking_budget: int | None = None
    temperature: float | None = None
    deployment: str | None = None
    site_index: int | None = None  # Which of the provider's listed keys or URLs to use, counted from 0.


class Settlement(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Input includes the cached tokens, and output the reasoning. Without figures, the estimate stands."""

    outcome: LeaseOutcome = "ok"
    input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    cached_tokens: Tokens = 0
    cache_write_tokens: Tokens = 0
    reasoning_tokens: Tokens = 0
    cut_by_cap: bool = False
