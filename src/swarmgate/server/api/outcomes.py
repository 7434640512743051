"""`/api/outcomes`: how good a call's or a task's answers were."""

from aiohttp import web

from swarmgate.core.quality.outcomes import ScoreRequest
from swarmgate.runtime.quality.scoring import Scoring
from swarmgate.server.http.inbound import Inbound
from swarmgate.server.http.outbound import json_response


class OutcomeRoutes:
    """Takes a key's scores for its own work."""

    def __init__(self, scoring: Scoring) -> None:
        self._scoring = scoring

    async def score(self, inbound: Inbound) -> web.Response:
        """Score one of the key's calls or tasks, on any node. A second score replaces the first."""
        return json_response(await self._scoring.score(inbound.key.name, await inbound.json(ScoreRequest)))
