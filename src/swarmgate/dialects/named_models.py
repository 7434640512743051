"""The models that a request names where no wire format of ours reads one. A key's list of models covers these too."""

import re

from swarmgate.dialects.bodies import decode_or_none, members_of

_IN_PATH = re.compile(r"(?:^|/)(?:models?|deployments)/([^/:]+)", re.IGNORECASE)
# Some servers read names in any letter case. `models` and `fallbacks` are for a provider's own fallbacks.
_MEMBERS = ("model", "models", "fallbacks")
_NAME_LENGTH_MAX = 200


def models_in_path(path: str) -> list[str]:
    return _IN_PATH.findall(path)


def models_in_body(body: bytes, *, but_for: str = "") -> list[str]:
    """`but_for` is a member to leave out. Raises BadCall for a JSON object that is malformed."""
    if not re.match(rb"\s*{", body):
        return []
    models = []
    for name, raw in members_of(body).items():
        if name != but_for and name.lower() in _MEMBERS:
            value = decode_or_none(raw)
            for item in value if isinstance(value, list) else [value]:
                model = item.get("model") if isinstance(item, dict) else item
                if model and isinstance(model, str):
                    models.append(model[:_NAME_LENGTH_MAX].removeprefix("models/"))
    return models
