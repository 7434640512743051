"""What is known of the programs that call through the gateway without sending any header of ours.

Each figure was found by running that client against a provider on loopback. `benchmarks/patient_agents.py` tries them.
"""

import re
from collections.abc import Iterator

from msgspec.structs import asdict, replace

from swarmgate.config.schema import Client
from swarmgate.config.sites import as_list

_HEADER_NAME = re.compile(r"[A-Za-z0-9-]{1,100}")
# A run's id is shown in status and kept in the ledger.
_SECRET_HEADER = re.compile(r"authorization|cookie|api-key|token|secret|x-swarmgate-key", re.IGNORECASE)

KNOWN_CLIENTS = {
    "claude-code": Client(
        user_agent=["claude-cli/", "claude-code/"],
        task_headers=["x-claude-code-session-id", "x-claude-code-agent-id"],
        hangs_up_seconds=300,
        keep_alive="pings",
        nominal_cap=True,
        final_status=402,
    ),
    "codex": Client(
        user_agent=["codex_", "codex-"],
        task_headers=["session-id", "x-codex-parent-thread-id", "thread-id"],
        final_status=402,
        retry_status=503,  # It never retries a 429, and hides its message.
    ),
    "gemini-cli": Client(
        user_agent=["GeminiCLI"],
        task_headers=[],
        hangs_up_seconds=60,
        keep_alive="interim",
        final_status=402,
    ),
    "opencode": Client(
        user_agent=["opencode/"],
        task_headers=["x-parent-session-id", "x-session-id"],
        hangs_up_seconds=300,
        keep_alive="pings",
        nominal_cap=True,
        final_status=402,
    ),
}


def with_known_clients(stated: dict[str, Client]) -> dict[str, Client]:
    """The config's own come first. One that has a known client's name changes only the keys that it states."""
    clients = {}
    for name, section in stated.items():
        changes = {key: value for key, value in asdict(section).items() if value is not None}
        clients[name] = replace(KNOWN_CLIENTS.get(name, section), **changes)
    return clients | {name: known for name, known in KNOWN_CLIENTS.items() if name not in clients}


def mistakes_about_clients(stated: dict[str, Client]) -> Iterator[str]:
    for name, client in with_known_clients(stated).items():
        path = f"clients.{name}"
        beginnings = as_list(client.user_agent or [])
        if client.user_agent is None:
            yield f"{path}.user_agent: is needed, since it is none of {', '.join(KNOWN_CLIENTS)}"
        elif client.user_agent == "" or not all(beginnings):
            yield f"{path}.user_agent: is empty, and so would match every caller"
        elif any("*" in beginning for beginning in beginnings):
            yield f"{path}.user_agent: is how the header begins, and not a pattern; leave out the *"
        for header in client.task_headers or ():
            if not _HEADER_NAME.fullmatch(header):
                yield f"{path}.task_headers: expected names of headers, such as x-run-id"
            elif _SECRET_HEADER.search(header):
                yield f"{path}.task_headers: {header} may hold a secret, and a task's name is shown and stored"
        if client.can_be_held and client.hangs_up_seconds is None:
            yield f"{path}.keep_alive: needs hangs_up_seconds"
