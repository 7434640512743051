"""A model call as a turn of its conversation."""

from swarmgate.core.conversations import PromptAddition, Turn
from swarmgate.core.cost import Usage
from swarmgate.core.forecasts import InputForecast
from swarmgate.core.record import CallRecord
from swarmgate.dialects.wire import ModelRequest
from swarmgate.runtime.calls.tie import Tie
from swarmgate.runtime.calls.upstream import Dispatch
from swarmgate.runtime.conversations import LATEST_TURN, Conversations
from swarmgate.runtime.holders import Holders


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
    ) -> None:
        self.number = last.number + 1 if last else 1
        self.classified_priority = last.classified_priority if last else None
        self.forecast = forecast
        self._conversations = conversations
        self._holders = holders
        self._last = last
        self._names_files: bool | None = None
        self._scope = scope
        self._record = record
        self._request = request

    async def tie(self, addition: PromptAddition, addressed_provider: str, *, may_be_pooled: bool) -> Tie | None:
        """None if any site can read the call. Most models have one, and their calls are not searched for files."""
        last = self._last
        files = self._find_files() if may_be_pooled else []
        if not (self.forecast.signed or self._names_files):
            return None
        signatures = [] if addition.signature_hash is None else [addition.signature_hash]
        holder = await self._holders.find([*signatures, *files]) if may_be_pooled else ""
        # A conversation may have been anywhere before it first named a file.
        if last is None or not (self.forecast.signed or last.names_files) or (holder and holder != last.site):
            return Tie(holder, "", addressed_provider)
        return Tie(last.site, last.served_by, addressed_provider)

    def _find_files(self) -> list[int]:
        """Only what is new since the last turn is searched, if that turn was."""
        last = self._last
        files = self._request.stored_file_hashes(last.length if last and last.names_files is not None else 0)
        self._names_files = bool(files or (last and last.names_files))
        return files

    def remember(self, dispatch: Dispatch, usage: Usage, signature_hashes: list[int], now: float) -> None:
        """Store the turn under everything by which the next call may be recognised."""
        record = self._record
        request = self._request
        if not request.generates:
            return
        plan = dispatch.plan
        deployment = dispatch.deployment
        if dispatch.is_pooled:
            self._holders.remember(signature_hashes, deployment.site.name)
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
            site=deployment.site.name,
            model_at_site=deployment.model,
            names_files=self._names_files,
        )
        hashes = [request.prompt.prefix_hash(request.prompt.length), *signature_hashes]
        if record.caller.conversation:
            hashes.append(LATEST_TURN)
        self._conversations.remember(self._scope, hashes, turn)
