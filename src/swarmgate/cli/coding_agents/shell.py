"""Lines of POSIX shell for `swarmgate env`."""

import shlex

from swarmgate.cli.destinations import Environment

KEY_HEADER = "x-swarmgate-key"


def export(variable: str, value: str) -> str:
    return f"export {variable}={shlex.quote(value)}"


def made_up_keys(*variables: str, unless_set: str = "") -> str:
    """A client refuses to start without a key. One that the user has is kept, since the gateway may pass it on."""
    keys = "".join(f"${{{name}-}}" for name in (*variables, unless_set) if name)
    assignments = " ".join(f"{variable}=unused" for variable in variables)
    return f'[ -n "{keys}" ] || export {assignments}'


def key_header(variable: str, separator: str, environment: Environment) -> str:
    """Adds the gateway key to the headers that a variable lists. The client takes the last one of a name."""
    earlier = f"${{{variable}:+${variable}{separator}}}" if environment.get(variable) else ""
    return f'[ -z "${{SWARMGATE_KEY-}}" ] || export {variable}="{earlier}{KEY_HEADER}: $SWARMGATE_KEY"'
