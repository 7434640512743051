"""What every API provides."""

import re
from urllib.parse import quote

from msgspec import Struct

from swarmgate.config.sites import Site
from swarmgate.core.cost import Accounting
from swarmgate.dialects import media
from swarmgate.dialects.chat import Chat, Completions, Embeddings
from swarmgate.dialects.envelopes import PLAIN, Envelope
from swarmgate.dialects.responses import Compaction, Responses
from swarmgate.dialects.wire import Format

OPENAI_FORMATS: dict[str, Format] = {
    wire.path: wire
    for wire in (
        *(Chat(), Responses(), Compaction(), Embeddings(), Completions()),
        *(media.Images(f"images/{work}") for work in ("generations", "edits", "variations")),
        *(media.Transcription(f"audio/{work}") for work in ("transcriptions", "translations")),
        *(media.Rerank(path) for path in ("rerank", "reranking", "v2/rerank")),
        media.Speech("audio/speech"),
        media.Decisions("decisions"),
        *(media.Videos(path) for path in ("videos", "videos/edits", "videos/extensions")),
    )
}
_REMIX = re.compile(r"videos/[\w-]+/remix", re.ASCII | re.IGNORECASE)


class Endpoint(Struct, frozen=True, gc=False):
    """A path whose calls wait at a gate, the wire format that it carries, and what it puts around that.

    Some paths name the model. Such a path is held in three pieces, `before`, `model` and `after`, so that a step
    can put another model in it. Any other path is all in `before`.
    """

    wire: Format
    before: str
    model: str | None = None
    after: str = ""
    stream: bool = False  # the path itself asks for a stream
    envelope: Envelope = PLAIN

    @property
    def errors_like(self) -> str:
        return self.envelope.errors_like or self.wire.errors_like

    def path(self, model: str) -> str:
        """The path for a call to this model."""
        return self.before if self.model is None else f"{self.before}{quote(model, safe='@')}{self.after}"


class Api:
    """A provider's API. This class describes OpenAI's, and each subclass says how another differs from it.

    Paths here have no leading slash, and lie under `root(base_url)`. Those that are matched are decoded.
    """

    errors_like = "openai"
    price_list: str | None = "openai"  # the provider's id in genai-prices
    accounting = Accounting(output="cap")
    self_hosted = False
    version_prefix = ""  # goes before a format's path, where the root has no version in it
    formats: dict[str, Format] = OPENAI_FORMATS  # by path
    # Requests, as `METHOD path`, that cost nothing. They may use the gateway's key without passing a gate.
    harmless = re.compile(
        r"GET models(/.+)?|POST responses/input_tokens|GET responses/[^/]+(/input_items)?|POST responses/[^/]+/cancel"
        r"|GET videos/[^/]+(/content)?"
    )

    def accounting_for(self, model: str) -> Accounting:
        return self.accounting

    def root(self, base_url: str) -> str:
        """The URL under which this API's paths lie."""
        return base_url

    def url(self, site: Site, raw_path: str) -> str:
        """Raises BadCall for a path that names no valid place."""
        return f"{self.root(site.base_url)}/{raw_path}"

    def relative(self, path: str) -> str:
        """A caller's path as it lies under the root. OpenAI's root has the version, so the path must not repeat it."""
        return path.removeprefix("v1/")

    def endpoint(self, path: str) -> Endpoint | None:
        """The endpoint at this path, or None if calls to the path do not wait at a gate."""
        wire = self._format_at(path)
        return Endpoint(wire, self.version_prefix + wire.path) if wire else None

    def _format_at(self, path: str) -> Format | None:
        """A remix has a video's id in its path, so no table can list it."""
        if "videos" in self.formats and _REMIX.fullmatch(path):
            return media.Videos(path)
        return self.formats.get(path.lower())

    def own_endpoint(self, foreign: Endpoint, model: str, base_url: str, *, stream: bool) -> Endpoint | None:
        """Where this API takes a call that was addressed to another provider or model. None if it has no such place."""
        path = self.version_prefix + foreign.wire.path
        # A service may speak more of the usual formats than the API that it is configured with.
        is_usual = foreign.wire.errors_like in ("openai", "anthropic")
        return self.endpoint(path) or (Endpoint(foreign.wire, path) if is_usual else None)

    def own_path(self, path: str, foreign: "Api") -> str:
        """Where this API takes an ungated request that was addressed to another provider."""
        return self.version_prefix + path.removeprefix(foreign.version_prefix)

    def account_in(self, path: str) -> str:
        """What a path tells of the caller's own account, where that says more than the caller's key."""
        return ""

    def credential(self, key: str, path: str) -> dict[str, str]:
        """The header that presents a key to the provider."""
        return {"authorization": f"Bearer {key}"}

    def other_credential(self, key: str) -> dict[str, str] | None:
        """The header to try in its place, if services with this API differ in which they read."""
        return None
