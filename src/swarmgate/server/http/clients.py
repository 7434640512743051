"""Recognises a caller that sends no header of ours, and gives its call an agent, a task and a limit on its wait."""

import re
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote

from swarmgate.config import schema
from swarmgate.config.clients import with_known_clients
from swarmgate.config.sites import as_list
from swarmgate.core.expiring import ExpiringMap
from swarmgate.core.record import Caller
from swarmgate.server.http.caller_headers import TASK_LENGTH_MAX

_NODE_HANGS_UP_SECONDS = 300.0  # `fetch` waits this long for headers, whatever time-out an SDK on top of it announces.
_NODE_USER_AGENT = re.compile(r"^(node|undici)$|^Bun/|\bgl-node/|\bruntime/(node|bun)")
_NODE_RUNTIMES = ("node", "bun")
_USER_AGENT_LENGTH_READ = 200
_ID_LENGTH_MAX = 100
_SUB_AGENTS_MAX = 10_000
_SUB_AGENT_KEPT_SECONDS = 3_600.0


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
        # By a caller's key and a sub-agent's id: the ids from its run's down to its own.
        self._lineages: ExpiringMap[tuple[str, str], list[str]] = ExpiringMap(_SUB_AGENTS_MAX, _SUB_AGENT_KEPT_SECONDS)
        self.configure(stated)

    def configure(self, stated: dict[str, schema.Client]) -> None:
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
        stated = (quote(headers.get(name, ""), safe=":@", errors="replace")[:_ID_LENGTH_MAX] for name in names)
        ids = list(dict.fromkeys(filter(None, stated)))
        if len(ids) > 1 and any("parent" in name.lower() for name in names):
            ids = self._whole_lineage(caller.key, ids)
        caller.task = "/".join(ids) or self._task_of_run
        caller.task_is_inferred = True

    def _whole_lineage(self, key: str, ids: list[str]) -> list[str]:
        """A sub-agent's sub-agent names its parent, and perhaps not its run. The parent's calls have named the rest."""
        now = time.monotonic()
        *ancestors, own_id = ids
        lineage = [*(self._lineages.get((key, ancestors[-1]), now) or ancestors), own_id]
        if len("/".join(lineage)) > TASK_LENGTH_MAX:
            lineage = [lineage[0], own_id]
        self._lineages.put((key, own_id), lineage, now)
        return lineage

    def _find(self, user_agent: str) -> KnownClient:
        lowered = user_agent.lower()
        known = (client for beginnings, client in self._beginnings if lowered.startswith(beginnings))
        return next(known, _NODE if _NODE_USER_AGENT.search(user_agent) else UNKNOWN_CLIENT)
