"""A model call as its caller sent it, and what it becomes at each deployment that it may go to."""

from msgspec import Struct
from msgspec.structs import replace
from multidict import CIMultiDict

from swarmgate.core.knobs import Knobs, bounded_knobs
from swarmgate.core.refusal import BadCall
from swarmgate.core.steps.inputs import ServedAt
from swarmgate.dialects import cloud_gaps
from swarmgate.dialects.apis import APIS, Endpoint
from swarmgate.dialects.bodies import encode, members_of
from swarmgate.dialects.wire import ModelRequest
from swarmgate.runtime.pool import Deployment
from swarmgate.server.http.inbound import Inbound

_APIS_OF_SEVERAL_MAKERS = ("bedrock", "vertex")


class IncomingCall(Struct):
    """It holds the body and the headers as they came. Each attempt gets its own, made from these."""

    inbound: Inbound
    provider: str  # The one that the caller's URL names.
    api: str | None  # That provider's.
    endpoint: Endpoint
    request: ModelRequest
    as_written: Knobs  # In the body: with any priority suffix, and without a tier that came in a header.
    headers: CIMultiDict[str]
    suited: dict[ServedAt, bool] = {}

    @classmethod
    def read(
        cls,
        inbound: Inbound,
        provider: str,
        api: str | None,
        endpoint: Endpoint,
        headers: CIMultiDict[str],
        body: bytes,
    ) -> "IncomingCall":
        """Raises BadCall."""
        wire = endpoint.wire.as_sent(body, headers.get("content-type", ""))
        if wire is not endpoint.wire:
            endpoint = replace(endpoint, wire=wire)
        request = wire.parse(body, endpoint.model, endpoint.stream)
        as_written = request.knobs
        if tier := headers.get(endpoint.envelope.tier_header):
            request.knobs = replace(as_written, service_tier=bounded_knobs("", service_tier=tier.lower()).service_tier)
        return cls(inbound, provider, api, endpoint, request, as_written, headers)

    def suits(self, place: ServedAt) -> bool:
        """False if that API has no path for the call, or lacks something that it uses."""
        if place not in self.suited:
            self.suited[place] = self._suits(place)
        return self.suited[place]

    def _suits(self, place: ServedAt) -> bool:
        if place.api != "bedrock" and cloud_gaps.has_guardrail(self.headers, self.request.body):
            return False
        is_own_api = place.api == self.api
        if is_own_api and place.api not in _APIS_OF_SEVERAL_MAKERS:
            return True
        if APIS[place.api].own_endpoint(self.endpoint, place.model, "", stream=False) is None:
            return False
        return is_own_api or not cloud_gaps.lacks_something(place.api, self.endpoint.wire, self.request.body)

    def endpoint_at(self, deployment: Deployment) -> Endpoint:
        """Raises BadCall if the deployment's API has none for this call."""
        site = deployment.site
        if site.provider == self.provider:
            return self.endpoint
        leaves_bedrock = self.api == "bedrock" != site.settings.api
        if leaves_bedrock and cloud_gaps.has_guardrail(self.headers, self.request.body):
            raise BadCall(f"This call has a Bedrock guardrail, which {deployment.name} would not apply.")
        api = APIS[site.settings.api]
        endpoint = api.own_endpoint(self.endpoint, deployment.model, site.base_url, stream=self.request.stream)
        if endpoint is None:
            raise BadCall(f"{deployment.name} does not take {self.endpoint.wire.path}, and calls are not translated.")
        return endpoint

    def query_at(self, deployment: Deployment, target: Endpoint) -> str:
        """A query such as Azure's `api-version` means nothing to another provider. Gemini's `alt=sse` is needed."""
        site = deployment.site
        is_addressed = site.provider == self.provider
        if is_addressed or site.settings.api == "gemini" or target.errors_like == "gemini":
            return self.inbound.query(without_key=not is_addressed or site.settings.has_credential)
        return ""

    def rewritten_for(self, target: Endpoint, knobs: Knobs) -> tuple[bytes, CIMultiDict[str]]:
        """The body and the headers for one attempt. The body keeps its bytes unless something in it has to change."""
        headers = self.headers.copy()
        source = self.endpoint
        if target is source and knobs is self.as_written:
            return self.request.body, headers
        body = self._with_knobs(target, knobs, headers)
        if target.envelope is not source.envelope:
            headers.popall(source.envelope.tier_header, None)
            members = members_of(body)
            source.envelope.unwrap(members, headers, stream=self.request.stream)
            target.envelope.wrap(members, headers)
            body = encode(members)
            headers["content-type"] = "application/json"  # boto3 sends none unless it is told to.
        return body, headers

    def _with_knobs(self, target: Endpoint, knobs: Knobs, headers: CIMultiDict[str]) -> bytes:
        written = self.as_written
        if self.endpoint.model and not target.model:
            written = replace(written, model="")  # The body may name no model, or another than the path did.
        if target.envelope.refuses_model_in_body:
            knobs = replace(knobs, model=written.model)
        if target.envelope.tier_header:
            stays = target.envelope is self.endpoint.envelope and knobs.service_tier == self.request.knobs.service_tier
            if not stays:
                target.envelope.put_tier(headers, knobs.service_tier)
            knobs = replace(knobs, service_tier=written.service_tier if stays else None)
        return self.request.body if knobs == written else target.wire.rewrite(self.request.body, written, knobs)
