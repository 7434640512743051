"""What becomes of the config's keys when a reload is refused.

Someone who removes a leaked key, and in the same edit makes a mistake, must not be left with a key that they believe
to be dead. So the keys that the new file no longer lists end at once, just as they would have if it had been accepted.
A file whose list of keys is itself in doubt ends none, since a slip of the keyboard would then lock everybody out.
"""

import re

from swarmgate.config import ConfigError
from swarmgate.runtime.keys.keyring import Keyring

_NAMES_SHOWN_MAX = 20
_ABOUT_KEYS = re.compile(r"(?:^|: )keys(?:\[\d+\](\.\w+)?\S*)?: (.*)")
_SETTINGS_THAT_HIDE_NO_KEY = (".team", ".models", ".expires", ".scopes", ".agents", ".max_priority")
_IN_DOUBT = "Every key of the old config STILL WORKS, also any that this file no longer lists."
_NEEDS_NO_VARIABLE = (
    "A running gateway does not see new variables. To add a key without a restart, "
    "give its key_sha256, or run `swarmgate keys make`."
)


def withdraw_removed_keys(keyring: Keyring, error: ConfigError) -> list[str]:
    """Gives the sentences that tell the operator which keys work now."""
    if not keyring.asks_for_keys:
        listed = error.readable and error.readable.keys
        return ["This gateway still asks for NO KEY, although the file lists some."] if listed else []
    about_keys = [found.groups("") for found in map(_ABOUT_KEYS.search, error.mistakes) if found]
    unset = [setting for setting, cause in about_keys if setting in (".key", ".key_sha256") and "variable" in cause]
    harmless = [setting for setting, _ in about_keys if setting in _SETTINGS_THAT_HIDE_NO_KEY]
    advice = [_NEEDS_NO_VARIABLE] if unset else []
    if error.readable is None or not error.readable.keys or len(unset) + len(harmless) < len(about_keys):
        return [_IN_DOUBT, *advice]
    names = [record.name for record in keyring.withdraw_all_but(error.readable.keys)]
    if not names:
        return ["The keys are as they were: none was added, changed or removed.", *advice]
    shown = ", ".join(names[:_NAMES_SHOWN_MAX]) + (", and more" if len(names) > _NAMES_SHOWN_MAX else "")
    return [
        f"The keys that the file no longer lists have stopped working: {shown}. No key was added or changed.",
        *advice,
    ]
