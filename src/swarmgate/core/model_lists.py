"""Which models a key may use. Its own list and its team's must both allow a model."""

from fnmatch import fnmatchcase
from functools import lru_cache

from swarmgate.core.record import Caller
from swarmgate.core.refusal import BadCall

_PATTERNS_SHOWN_MAX = 20


def may_use(caller: Caller, name: str) -> bool:
    """`name` is provider/model."""
    return all(_allows(tuple(patterns), name) for patterns in caller.model_lists)


def require_model(caller: Caller, name: str) -> None:
    """Raises BadCall."""
    for patterns in caller.model_lists:
        if not _allows(tuple(patterns), name):
            team = f" of team {caller.team!r}" if caller.team else ""
            shown = ", ".join(patterns[:_PATTERNS_SHOWN_MAX]) + (", ..." if patterns[_PATTERNS_SHOWN_MAX:] else "")
            allowed = f"It is limited to {shown}." if patterns else "It may use no model."
            raise BadCall(f"The key {caller.key!r}{team} may not use {name}. {allowed}", 403)


@lru_cache(maxsize=4096)
def _allows(patterns: tuple[str, ...], name: str) -> bool:
    # A reseller's model may itself be named `openai/gpt-6`, which a list for the provider `openai` must not let in.
    model = name.partition("/")[2]
    return any(fnmatchcase(name if "/" in pattern else model, pattern) for pattern in patterns)
