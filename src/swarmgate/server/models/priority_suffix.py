"""A caller that cannot set headers may add a priority to a model's name, as in `gpt-5@trivial`.

Providers do not know such names, so the suffix is removed wherever a model's name can appear.
"""

import re

from msgspec import Raw
from msgspec.structs import replace

from swarmgate.core.priority import BY_LABEL, LABELS
from swarmgate.core.record import Caller
from swarmgate.dialects import bodies
from swarmgate.dialects.wire import ModelRequest

# The suffix ends a path or a JSON string, or comes before a method such as Gemini's `:countTokens`.
_SUFFIX = re.compile(rf"""(?<=.)(?:@|%40)({"|".join(LABELS)})(?=:\w+$|"?$)""", re.IGNORECASE)


def move_to_caller(request: ModelRequest, caller: Caller) -> None:
    """Take the suffix off the request's model, and make it the caller's priority unless a header has set one."""
    model, _, suffix = request.knobs.model.rpartition("@")
    priority = BY_LABEL.get(suffix.lower())
    if not model or priority is None:
        return
    request.knobs = replace(request.knobs, model=model)
    if caller.priority_source != "header":
        caller.priority = priority
        caller.priority_source = "model name"


def strip_from_path(raw_path: str) -> str:
    return _SUFFIX.sub("", raw_path)


def strip_from_body(body: bytes) -> bytes:
    members = bodies.members_of(body)
    model, replacements = _SUFFIX.subn("", bytes(members.get("model", b"")).decode(errors="replace"))
    return bodies.encode(members | {"model": Raw(model)}) if replacements else body
