"""Recognises a caller that sends no header of ours, and gives its call an agent, a task and a limit on its wait."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote

from swarmgate.config import schema
from swarmgate.config.clients import with_known_clients
from swarmgate.config.sites import as_list
from swarmgate.core.record import Caller

_NODE_HANGS_UP_SECONDS = 300.0  # `fetch` waits this long for headers, whatever time-out an SDK on top of it announces.
_NODE_USER_AGENT = re.compile(r"^(node|undici)$|^Bun/|\bgl-node/|\bruntime/(node|bun)")
_NODE_RUNTIMES = ("node", "bun")
_USER_AGENT_LENGTH_READ = 200
_ID_LENGTH_MAX = 100


class KnownClient(NamedTuple):
    """Its name, which is also that of its agent, and what it needs."""

    name: str
    needs: schema.Client


UNKNOWN_CLIENT = KnownClient("", schema.Client())
_NODE = KnownClient("", schema.Client(hangs_up_seconds=_NODE_HANGS_UP_SECONDS))


class Clients:
    """The known clients and the config's own. `task_of_run` is set where the gateway serves one program alone."""

    def __init__(self, stated: dict[str, schema.Client], task_of_run: str = "") -> None:
        self._task_of_run = task_of_run
        self._beginnings = [
            (tuple(beginning.lower() for beginning in as_list(needs.user_agent or [])), KnownClient(name, needs))
            for name, needs in with_known_clients(stated).items()
        ]
        self._by_user_agent = lru_cache(maxsize=256)(self._find)

    def recognise(self, headers: Mapping[str, str]) -> KnownClient:
        client = self._by_user_agent(headers.get("user-agent", "")[:_USER_AGENT_LENGTH_READ])
        if client is UNKNOWN_CLIENT and headers.get("x-stainless-runtime") in _NODE_RUNTIMES:
            return _NODE
        return client

    def give_task(self, caller: Caller, client: KnownClient, headers: Mapping[str, str]) -> None:
        """Its run is a task, and a sub-agent a child of that. A run's first thread may have the run's own id."""
        names = client.needs.task_headers
        if caller.task or names is None:
            return
        ids = (quote(headers.get(name, ""), safe=":@", errors="replace")[:_ID_LENGTH_MAX] for name in names)
        caller.task = "/".join(dict.fromkeys(filter(None, ids))) or self._task_of_run
        caller.task_is_inferred = True

    def _find(self, user_agent: str) -> KnownClient:
        lowered = user_agent.lower()
        known = (client for beginnings, client in self._beginnings if lowered.startswith(beginnings))
        return next(known, _NODE if _NODE_USER_AGENT.search(user_agent) else UNKNOWN_CLIENT)
