"""Google's two APIs: the Gemini API, and Vertex AI."""

import re
from typing import NamedTuple
from urllib.parse import quote

from swarmgate.config import clouds
from swarmgate.config.sites import Site
from swarmgate.core.cost import Accounting
from swarmgate.core.refusal import BadCall
from swarmgate.dialects.apis.base import OPENAI_FORMATS, Api, Endpoint
from swarmgate.dialects.envelopes import PLAIN, VERTEX_CLAUDE, VERTEX_GEMINI
from swarmgate.dialects.gemini import Gemini, GeminiEmbeddings
from swarmgate.dialects.interactions import Interactions
from swarmgate.dialects.media import LongPrediction, Prediction
from swarmgate.dialects.messages import MESSAGES
from swarmgate.dialects.wire import Format

_GEMINI = Gemini()
_INTERACTIONS = Interactions()
_PREDICTION = Prediction("predict")
_FORMATS_BY_METHOD: dict[str, Format] = {
    **dict.fromkeys(("generateContent", "streamGenerateContent"), _GEMINI),
    **dict.fromkeys(("embedContent", "batchEmbedContents"), GeminiEmbeddings()),
    **dict.fromkeys(("predict", "rawPredict", "streamRawPredict"), _PREDICTION),
    "predictLongRunning": LongPrediction("predict"),
}
_ABOUT_AN_INTERACTION = r"GET {0}interactions/[^/]+|POST {0}interactions/[^/]+/cancel"
_VERSION = r"v1\w*/"
_PLACE = r"projects/([^/]+)/locations/([^/]+)/"
# AnthropicVertex expects the version in its base URL, where it is easily left out. The express form has no place.
_VERTEX_PREFIX = rf"(?:{_VERSION})?(?:{_PLACE})?"
_OPENAI_ON_VERTEX = "publishers/openai/v1/"
_CATALOGUE = re.compile(r"publishers/[^/]+/models(/[^/:]+)?")


class _VertexPath(NamedTuple):
    """Each piece is empty where the path leaves it out."""

    version: str
    project: str
    location: str
    rest: str


def _pieces_of(path: str) -> _VertexPath:
    prefix = re.match(rf"({_VERSION})?(?:{_PLACE})?", path)
    assert prefix is not None, "every piece is optional"
    version, project, location = prefix.groups("")
    return _VertexPath(version, project, location, path[prefix.end() :])


def _encoded(path: str) -> str:
    """A project's name is the caller's text, and must not end the path or begin a query."""
    return quote(path, safe="/:")


class Google(Api):
    """The Gemini API. Its own paths name the model and the method, and OpenAI's formats lie under `openai/`."""

    errors_like = "gemini"
    price_list = "google"
    accounting = Accounting(output="free")
    harmless = re.compile(
        rf"GET {_VERSION}(openai/)?models(/[^/:]+)?|POST {_VERSION}models/[^/:]+:countTokens|"
        rf"GET {_VERSION}models/[^/:]+/operations/[^/:]+|" + _ABOUT_AN_INTERACTION.format(_VERSION)
    )
    # LiteLLM leaves the version to its base URL, and a proxy's may have none.
    _path = re.compile(rf"((?:{_VERSION})?(?:models|tunedModels)/)([^/:]+):(\w+)")
    _openai_path = re.compile(rf"{_VERSION}openai/(.+)")
    _interactions_path = re.compile(rf"{_VERSION}interactions")

    def relative(self, path: str) -> str:
        return path

    def endpoint(self, path: str) -> Endpoint | None:
        if match := self._path.fullmatch(path):
            before, model, method = match.groups()
            if wire := _FORMATS_BY_METHOD.get(method):
                return Endpoint(wire, before, model, after=f":{method}", stream=method.startswith("stream"))
        match = self._openai_path.fullmatch(path)
        if match and match[1] in OPENAI_FORMATS:
            return Endpoint(OPENAI_FORMATS[match[1]], path)
        return Endpoint(_INTERACTIONS, path) if self._interactions_path.fullmatch(path) else None

    def own_endpoint(self, foreign: Endpoint, model: str, base_url: str, *, stream: bool) -> Endpoint | None:
        if self.endpoint(foreign.path("any")):
            return foreign
        return self.endpoint(f"v1beta/models/any{foreign.after}") if foreign.wire is _GEMINI else None

    def credential(self, key: str, path: str) -> dict[str, str]:
        return super().credential(key, path) if self._openai_path.fullmatch(path) else {"x-goog-api-key": key}


class Vertex(Api):
    """Vertex AI, for several makers' models. Its paths name a project and a location, but for the express form."""

    errors_like = "gemini"
    price_list = "google"
    harmless = re.compile(
        rf"POST {_VERTEX_PREFIX}publishers/[^/]+/models/"
        r"([^/:]+:(countTokens|computeTokens|fetchPredictOperation)|count-tokens:rawPredict)|"
        rf"GET {_VERTEX_PREFIX}{_CATALOGUE.pattern}|{_ABOUT_AN_INTERACTION.format(_VERTEX_PREFIX)}|"
        + re.sub(r"(GET|POST) ", lambda method: f"{method[0]}{_VERTEX_PREFIX}{_OPENAI_ON_VERTEX}", Api.harmless.pattern)
    )
    _path = re.compile(
        rf"(?P<before>{_VERTEX_PREFIX}(?:publishers/(?P<maker>[\w-]+)/models|endpoints)/)(?P<call>[^/]+)"
    )
    _openai_path = re.compile(rf"{_VERTEX_PREFIX}(?:endpoints/[\w-]+/|{_OPENAI_ON_VERTEX})(?P<format>.+)")
    _interactions_path = re.compile(rf"{_VERTEX_PREFIX}interactions")

    def accounting_for(self, model: str) -> Accounting:
        return Accounting(output="used", cache_reads_free=True) if "claude" in model else Accounting(output="free")

    def root(self, base_url: str) -> str:
        return re.sub(r"/v1\w*$", "", base_url)

    def url(self, site: Site, raw_path: str) -> str:
        """The gateway's credential is for the config's project. A caller's own goes to the place in its path."""
        settings = site.settings
        version, project, location, rest = _pieces_of(raw_path)
        root = self.root(site.base_url)
        if settings.has_credential:
            project, location = settings.project or "", settings.location or clouds.GLOBAL
        elif location and root == clouds.vertex_url(settings.location or clouds.GLOBAL):
            if not clouds.PLACE_NAME.fullmatch(location):
                raise BadCall("The path names no valid location.")
            root = clouds.vertex_url(location)
        is_catalogue = _CATALOGUE.fullmatch(rest)  # The list of models belongs to no project.
        place = f"projects/{project}/locations/{location}/" if project and not is_catalogue else ""
        return f"{root}/{version or 'v1/'}{place}{rest}"

    def relative(self, path: str) -> str:
        return path

    def endpoint(self, path: str) -> Endpoint | None:
        if match := self._path.fullmatch(path):
            return self._endpoint_of_model(match["before"], match["maker"], match["call"])
        match = self._openai_path.fullmatch(path)
        if match and match["format"] in OPENAI_FORMATS:
            return Endpoint(OPENAI_FORMATS[match["format"]], _encoded(path))
        return Endpoint(_INTERACTIONS, _encoded(path)) if self._interactions_path.fullmatch(path) else None

    def own_endpoint(self, foreign: Endpoint, model: str, base_url: str, *, stream: bool) -> Endpoint | None:
        if foreign.wire is MESSAGES:
            method = "streamRawPredict" if stream else "rawPredict"
            return None if "gemini" in model else self.endpoint(f"v1/publishers/anthropic/models/any:{method}")
        if foreign.wire is _GEMINI and "claude" in model:
            return None
        if self.endpoint(foreign.path("any")) and not foreign.before.startswith("v1beta/"):
            return foreign
        version = "v1" if foreign.before.startswith("v1/") else "v1beta1"
        is_gemini = foreign.wire is _GEMINI
        return self.endpoint(f"{version}/publishers/google/models/any{foreign.after}") if is_gemini else None

    def account_in(self, path: str) -> str:
        """Quotas belong to a project in a location. A caller's token is its own, and changes every hour."""
        _, project, location, _ = _pieces_of(path)
        return f"{project}/{location}" if project else ""

    def credential(self, key: str, path: str) -> dict[str, str]:
        is_access_token = key.startswith("ya29.")
        return super().credential(key, path) if is_access_token else {"x-goog-api-key": key}

    def _endpoint_of_model(self, before: str, maker: str | None, call: str) -> Endpoint | None:
        model, _, method = call.rpartition(":")
        wire = _FORMATS_BY_METHOD.get(method)
        if wire is None or model in ("", "count-tokens"):
            return None
        envelope = VERTEX_GEMINI if wire is _GEMINI else PLAIN
        if maker == "anthropic" and method.endswith("awPredict"):
            wire, envelope = MESSAGES, VERTEX_CLAUDE
        return Endpoint(wire, _encoded(before), model, f":{method}", method.startswith("stream"), envelope)
