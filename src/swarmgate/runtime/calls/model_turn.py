"""A model call as a turn of its conversation."""

from swarmgate.core.conversations import CACHE_TTL_SECONDS, Turn
from swarmgate.core.cost import Usage
from swarmgate.core.forecasts import InputForecast
from swarmgate.core.prices import HOUR_CACHE_WRITES, NO_UNITS, SHORT_CACHE_WRITES, Units
from swarmgate.core.record import CallRecord
from swarmgate.dialects.wire import ModelRequest
from swarmgate.runtime.calls.upstream import Dispatch
from swarmgate.runtime.conversations import LATEST_TURN, Conversations, history_hashes
from swarmgate.runtime.holders import Holders

_HOUR_SECONDS = 3600.0


class CurrentTurn:
    """What a call has inherited from its conversation's last turn, and what it leaves for the next."""

    def __init__(
        self,
        conversations: Conversations,
        holders: Holders,
        scope: int,
        record: CallRecord,
        request: ModelRequest,
        last: Turn | None,
        forecast: InputForecast,
        names_files: bool | None,
    ) -> None:
        self.number = last.number + 1 if last else 1
        self.classified_priority = last.classified_priority if last else None
        self.forecast = forecast
        self._conversations = conversations
        self._holders = holders
        self._is_continued = last is not None
        self._last_cache_seconds = last.cache_seconds if last else CACHE_TTL_SECONDS
        self._names_files = names_files
        self._scope = scope
        self._record = record
        self._request = request

    def remember(
        self, dispatch: Dispatch, usage: Usage, signature_hashes: list[int], now: float, units: Units = NO_UNITS
    ) -> None:
        """Store the turn under everything by which the next call may be recognised."""
        record = self._record
        request = self._request
        plan = dispatch.plan
        deployment = dispatch.deployment
        site = deployment.site.identity
        if dispatch.is_pooled:
            self._holders.remember(signature_hashes, site)
        if not request.generates:
            return
        turn = Turn(
            conversation=record.conversation,
            number=self.number,
            ended_at=now,
            length=request.prompt.length,
            text_bytes=self.forecast.text_bytes,
            media_bytes=self.forecast.media_bytes,
            usage=usage,
            signed=self.forecast.signed,
            classified_priority=self.classified_priority,
            asked=record.asked,
            served_by=plan.model.name,
            priority=record.priority,
            step=plan.step.number,
            step_cause=plan.step.cause,
            change=(request.knobs, plan.knobs) if record.changed else None,
            site=site,
            model_at_site=deployment.model,
            names_files=self._names_files,
            cache_seconds=self._cache_seconds(dispatch, units),
            difficulty=record.difficulty,
        )
        hashes = [request.prompt.prefix_hash(request.prompt.length), *signature_hashes]
        if dispatch.is_pooled and not self._is_continued:
            hashes += history_hashes(request.prompt)
        if record.caller.conversation:
            hashes.append(LATEST_TURN)
        self._conversations.remember(self._scope, hashes, turn)

    def _cache_seconds(self, dispatch: Dispatch, units: Units) -> float:
        """The end of a prompt is cached for the shortest life in it. A turn that writes nothing renews the last."""
        if units.get(SHORT_CACHE_WRITES):
            return CACHE_TTL_SECONDS
        if units.get(HOUR_CACHE_WRITES):
            return _HOUR_SECONDS
        return self._request.cache_seconds or dispatch.plan.model.abilities.cache_seconds or self._last_cache_seconds
