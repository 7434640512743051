"""The scripts at the front of PATH through which a program under `swarmgate run` starts a coding agent.

An agent's settings depend on its folder and its environment, and a script may change both after `run` has read them.
Our base URL would then replace one that we have never seen, and a key would reach the wrong host. So a shim first has
this module read the settings again. If they name other hosts, the agent starts as it would with no gateway.
"""

import hashlib
import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from swarmgate.cli.coding_agents import AGENTS
from swarmgate.cli.coding_agents.agent import CodingAgent, Launch
from swarmgate.cli.destinations import CannotCapture, Environment

FOLDER_PREFIX = "swarmgate-shims-"
_SHIM_MODE = 0o700
# It holds our value and the earlier one of each variable that `run` has set. A file would not do: they can be secrets.
_CHANGES_VARIABLE = "SWARMGATE_RUN_CHANGES"


def find_program(name: str, environment: Environment) -> str | None:
    """The real one, and not the shim of a `swarmgate run` around this one."""
    folders = environment.get("PATH", os.defpath).split(os.pathsep)
    search_path = os.pathsep.join(folder for folder in folders if not Path(folder).name.startswith(FOLDER_PREFIX))
    path = shutil.which(name, path=search_path)
    return str(Path(path).absolute()) if path else None


def write_shim(folder: Path, agent: CodingAgent, launch: Launch, program: str) -> None:
    check = shlex.join([sys.executable, "-P", "-m", __name__, agent.program, _digest_of_hosts(agent), program])
    shim = folder / agent.program
    shim.write_bytes(os.fsencode(f'#!/bin/sh\neval "$({check})"\nexec {shlex.join(launch.command(program))} "$@"\n'))
    shim.chmod(_SHIM_MODE)


def variables_for_shims(folder: Path, changes: Environment, environment: Environment) -> dict[str, str]:
    pairs = {name: (ours, environment.get(name)) for name, ours in changes.items()}
    search_path = f"{folder}{os.pathsep}{environment.get('PATH', os.defpath)}"
    return {"PATH": search_path, _CHANGES_VARIABLE: json.dumps(pairs)}


def _digest_of_hosts(agent: CodingAgent) -> str:
    return hashlib.sha256(json.dumps(agent.hosts()).encode()).hexdigest()


def _lines_before_start(name: str, digest: str, program: str) -> Iterator[str]:
    """Lines for the shim to evaluate. There are none if the agent's hosts are the ones that `run` has read."""
    kind = next(kind for kind in AGENTS.values() if kind.program == name)
    changes = json.loads(os.environ.get(_CHANGES_VARIABLE, "{}"))
    # A variable that the script has set since is the script's own business.
    earlier = {variable: value for variable, (ours, value) in changes.items() if os.environ.get(variable) == ours}
    environment = {variable: value for variable, value in {**os.environ, **earlier}.items() if value is not None}
    try:
        if _digest_of_hosts(kind(environment)) == digest:
            return
        reason = "Its settings here name another host than where `swarmgate run` began. Call that from here."
    except CannotCapture as error:
        reason = str(error)
    yield f"printf '%s\\n' {shlex.quote(f'Swarmgate: calls by {kind.title} bypass the gateway. {reason}')} >&2"
    for variable, value in earlier.items():
        yield f"unset {variable}" if value is None else f"export {variable}={shlex.quote(value)}"
    yield f'exec {shlex.quote(program)} "$@"'


if __name__ == "__main__":
    sys.stdout.buffer.write(os.fsencode("\n".join(_lines_before_start(*sys.argv[1:]))))
