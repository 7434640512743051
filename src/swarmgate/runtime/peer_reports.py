"""What each node regularly tells the others about itself."""

import secrets
from collections.abc import Callable
from typing import Generic, TypeVar

from swarmgate.core.clock import Clock
from swarmgate.core.expiring import ExpiringMap
from swarmgate.store.base import Store

PEERS_MAX = 1_000

Report = TypeVar("Report")


class PeerReports(Generic[Report]):
    """Publishes this node's report on one topic, and keeps each other node's latest for `ttl_seconds`.

    `on_report` is told of each report as it arrives, with the id of the node that sent it.
    """

    def __init__(
        self,
        store: Store,
        clock: Clock,
        topic: str,
        *,
        decode: Callable[[bytes], Report],
        ttl_seconds: float,
        on_report: Callable[[str, Report], None] | None = None,
    ) -> None:
        self.node_id = secrets.token_hex(4)  # Containers may share both a host name and a process id.
        self._store = store
        self._now = clock.now
        self._topic = topic
        self._decode = decode
        self._on_report = on_report
        self._latest: ExpiringMap[str, Report] = ExpiringMap(PEERS_MAX, ttl_seconds)
        store.subscribe(topic, self._receive)

    def publish(self, report: bytes) -> None:
        self._store.publish(self._topic, self.node_id, report)

    def by_node(self) -> dict[str, Report]:
        """This node's own report is not among them."""
        return dict(self._latest.items(self._now()))

    def _receive(self, node_id: str, value: bytes, seconds_left: float) -> None:
        report = self._decode(value)
        self._latest.put(node_id, report, self._now())
        if self._on_report:
            self._on_report(node_id, report)
