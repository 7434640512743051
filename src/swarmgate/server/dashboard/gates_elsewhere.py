"""The gates that only other nodes have. A node makes the gate of an unlisted model at its own first call to it."""

import heapq

import msgspec

from swarmgate.assembly import Node
from swarmgate.server.api.gate_status import GateStatus, gates_status
from swarmgate.server.dashboard.peer_questions import PeerQuestions

GATES_ASKED_MAX = 200

_GateKey = tuple[str, str]  # Its kind and its name.


class GatesElsewhere:
    """Asks the other nodes for the status of the gates that they have lately used and this node lacks."""

    def __init__(self, node: Node) -> None:
        self._scheduler = node.scheduler
        self._use = node.recent_use.of_gates
        self._questions = PeerQuestions(node.store, "describe-gates", self._answer)

    async def find(self, peers: int) -> list[GateStatus]:
        figures = self._use.figures(self._scheduler)
        lacking = figures.keys() - self._scheduler.gates.keys()
        keys = heapq.nlargest(GATES_ASKED_MAX, lacking, key=lambda key: figures[key].longest_wait_seconds)
        answers = await self._questions.ask(msgspec.json.encode(keys), peers if keys else 0)
        # Each node that has a gate speaks for all of them.
        gates = {(gate["kind"], gate["name"]): gate for each in answers for gate in msgspec.json.decode(each)}
        return list(gates.values())

    def _answer(self, question: bytes) -> bytes:
        keys = msgspec.json.decode(question, type=set[_GateKey])
        gates = gates_status(self._scheduler, self._use.figures(self._scheduler))
        return msgspec.json.encode([gate for gate in gates if (gate["kind"], gate["name"]) in keys])
