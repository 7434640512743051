"""Which nodes there are, which have fallen silent, and whether they run with the same config."""

import asyncio
import hashlib
import logging
import os
import socket
from dataclasses import dataclass

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from swarmgate.config import Config
from swarmgate.core.clock import Clock
from swarmgate.core.expiring import ExpiringMap
from swarmgate.runtime.peer_reports import PEERS_MAX, PeerReports
from swarmgate.store.base import Store

CALL_SECONDS = 1.0
GRACE_SECONDS = 60.0  # Nodes are reloaded one after the other, so a shorter difference is not logged.
NAMES_SHOWN_MAX = 5
SILENT_SECONDS = 5.0  # It is less than the store takes to stop counting a node.
MISSED_SECONDS = 600.0
_ANSWER_TTL_SECONDS = 6
_TOPIC = "roll-call"
_LEAVING_TOPIC = "roll-call-leaving"
_OF_ONE_MACHINE = ("store", "data_dir", "public_url", "embedder")

log = logging.getLogger(__name__)


class _Answer(Struct, frozen=True):
    """What a node says of itself. It holds nothing that its config says."""

    name: str
    fingerprints: dict[str, str]  # By section.
    reload_was_refused: bool


@dataclass(frozen=True)
class Agreement:
    """How the other nodes' configs compare with this node's. Nodes are named by their host and process."""

    differing_sections: list[str]
    differing_nodes: list[str]
    refused_reloads: list[str]  # The nodes, this one included, whose last reload was refused.

    def notes(self) -> list[str]:
        return list(filter(None, [self.difference_in_words(), self._refusals_in_words()]))

    def difference_in_words(self) -> str:
        if not self.differing_nodes:
            return ""
        return (
            f"This node's config differs from that of {_listed(self.differing_nodes)} "
            f"in: {', '.join(self.differing_sections)}. Give all nodes the same file and variables, and reload them."
        )

    def _refusals_in_words(self) -> str:
        if not self.refused_reloads:
            return ""
        nodes = _listed(self.refused_reloads)
        return f"The last reload was refused on {nodes}, so an older config is in force there. The log says why."


class RollCall:
    """Tells the other nodes about this one, and hears about them. A node of the first release says nothing."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self._store = store
        self._now = clock.now
        self._name = f"{socket.gethostname()}:{os.getpid()}"
        decode = msgspec.json.Decoder(_Answer).decode
        self._answers = PeerReports(
            store, clock, _TOPIC, decode=decode, ttl_seconds=_ANSWER_TTL_SECONDS, on_report=self._on_answer
        )
        self._last_heard: ExpiringMap[str, tuple[str, float]] = ExpiringMap(PEERS_MAX, MISSED_SECONDS)  # Name, time.
        self._store_was_away_at = clock.now()
        self._fingerprints: dict[str, str] = {}
        self._new_config: Config | None = None  # Until its fingerprints have been taken.
        self._reload_was_refused = False
        self._differs_since: float | None = None
        self._logged_sections: list[str] = []
        store.subscribe(_LEAVING_TOPIC, self._on_leaving)

    def configure(self, config: Config) -> None:
        self._reload_was_refused = False
        self._new_config = config

    def note_reload_refused(self) -> None:
        self._reload_was_refused = True

    def agreement(self) -> Agreement:
        peers = self._answers.by_node().values()
        differences = [(peer.name, self._sections_that_differ(peer)) for peer in peers]
        return Agreement(
            sorted({section for _, sections in differences for section in sections}),
            sorted(name for name, sections in differences if sections),
            sorted(node.name for node in (self._own_answer(), *peers) if node.reload_was_refused),
        )

    def silent_nodes(self) -> list[tuple[str, float]]:
        """The nodes that have lately stopped answering without saying that they leave, with the seconds since."""
        now = self._now()
        if not self._store.healthy or now - self._store_was_away_at < SILENT_SECONDS:
            return []
        ages = [(name, now - heard_at) for _, (name, heard_at) in self._last_heard.items(now)]
        return [(name, age) for name, age in ages if age >= SILENT_SECONDS]

    async def run(self) -> None:
        """When it is cancelled, it tells the other nodes that this one leaves in good order."""
        try:
            await self._keep_answering()
        except asyncio.CancelledError:
            self._store.publish(_LEAVING_TOPIC, self._answers.node_id, b"")
            raise

    async def _keep_answering(self) -> None:
        while self._store.shared:
            if config := self._new_config:
                self._new_config = None
                self._fingerprints = await asyncio.to_thread(fingerprints_of, config)  # It may list thousands of keys.
            if self._store.nodes > 1:
                self._answers.publish(msgspec.json.encode(self._own_answer()))
            if self._store.healthy:  # In an outage the others fall silent, which is no sign that they agree.
                self._log_changes()
            else:
                self._store_was_away_at = self._now()
            await asyncio.sleep(CALL_SECONDS)

    def _own_answer(self) -> _Answer:
        return _Answer(self._name, self._fingerprints, self._reload_was_refused)

    def _sections_that_differ(self, peer: _Answer) -> list[str]:
        """A node of another version may lack a section."""
        return [name for name, own in self._fingerprints.items() if peer.fingerprints.get(name, own) != own]

    def _log_changes(self) -> None:
        agreement = self.agreement()
        sections = agreement.differing_sections
        if not sections:
            if self._logged_sections:
                log.info("No node's config differs from this one's any more.")
            self._differs_since = None
            self._logged_sections = []
        elif self._differs_since is None:
            self._differs_since = self._now()
        elif self._now() - self._differs_since >= GRACE_SECONDS and sections != self._logged_sections:
            self._logged_sections = sections
            log.warning("%s", agreement.difference_in_words())

    def _on_answer(self, node_id: str, answer: _Answer) -> None:
        now = self._now()
        self._last_heard.put(node_id, (answer.name, now), now)

    def _on_leaving(self, node_id: str, value: bytes, seconds_left: float) -> None:
        self._last_heard.pop(node_id, self._now())


def fingerprints_of(config: Config) -> dict[str, str]:
    """A short hash of each section that all nodes should share. Two machines may reach one ledger by different URLs."""
    keys = sorted(config.keys, key=lambda key: key.name)
    sections = msgspec.to_builtins(replace(config, keys=keys, ledger=replace(config.ledger, url=None)))
    return {
        name: hashlib.sha256(repr(_canonical(section, name)).encode()).hexdigest()[:8]
        for name, section in sections.items()
        if name not in _OF_ONE_MACHINE
    }


def _canonical(value: object, name: str) -> object:
    """The same for two ways to write one setting. The order of `models` counts, as the first matching pattern wins."""
    if isinstance(value, dict):
        names = sorted(value, key=lambda each: "" if name == "models" and "*" in each else each)
        return [(each, _canonical(value[each], each)) for each in names]
    if isinstance(value, list | tuple):
        return [_canonical(each, "") for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _listed(names: list[str]) -> str:
    others = len(names) - NAMES_SHOWN_MAX
    return ", ".join(names[:NAMES_SHOWN_MAX]) + (f" and {others} more" if others > 0 else "")
