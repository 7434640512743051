"""The models that a request names where no wire format of ours reads one. A key's list of models covers these too."""

import re

from swarmgate.dialects.bodies import decode_or_none, members_of

_IN_PATH = re.compile(r"(?:^|/)(?:models?|deployments)/([^/:]+)", re.IGNORECASE)
_LISTS = ("models", "fallbacks")  # Of a provider's own fallbacks.
_NAMING_MEMBERS = frozenset(["model", *_LISTS])
_OPENS_OBJECT = re.compile(rb"\s*{")
_NAME_LENGTH_MAX = 200


def models_in_path(path: str) -> list[str]:
    return _IN_PATH.findall(path)


def models_in_body(body: bytes, *, but_for: str = "") -> list[str]:
    """`but_for` is a member to leave out. Raises BadCall for a JSON object that is malformed."""
    if not _OPENS_OBJECT.match(body):
        return []
    members = members_of(body)
    members.pop(but_for, None)
    if _NAMING_MEMBERS.isdisjoint(map(str.lower, members)):
        return []
    named: list[object] = []
    for name, raw in members.items():
        if name.lower() == "model":  # Some servers read names in any letter case.
            named.append(decode_or_none(raw))
        elif name.lower() in _LISTS and isinstance(items := decode_or_none(raw), list):
            named += [item.get("model") if isinstance(item, dict) else item for item in items]
    return [model[:_NAME_LENGTH_MAX].removeprefix("models/") for model in named if model and isinstance(model, str)]
