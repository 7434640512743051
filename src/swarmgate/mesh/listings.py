"""Descriptions of an agent, and how one is read from the agent's A2A card."""

from typing import Annotated
from urllib.parse import urljoin, urlsplit, urlunsplit

import msgspec
from msgspec import Meta, Struct, field

from swarmgate.core.refusal import BadCall
from swarmgate.dialects.a2a import Version
from swarmgate.dialects.bodies import Json, as_object, decode_or_none, objects_in

CARD_BYTES_MAX = 262_144
SKILLS_MAX = 100
TEXT_LENGTH_MAX = 8_000
_EVERY_INTERFACE = ("0.0.0.0", "::", "::0", "0:0:0:0:0:0:0:0")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
Name = Annotated[str, Meta(min_length=1, max_length=200)]
Text = Annotated[str, Meta(max_length=TEXT_LENGTH_MAX)]
Keys = Annotated[list[Name], Meta(max_length=256)]
MediaTypes = Annotated[list[Annotated[str, Meta(max_length=200)]], Meta(max_length=100)]


class Skill(Struct, frozen=True, omit_defaults=True):
    """One thing that an agent can do."""

    id: Name
    name: Text | None = None
    description: Text | None = None
    tags: Annotated[list[Name], Meta(max_length=100)] | None = None
    examples: Annotated[list[Text], Meta(max_length=100)] | None = None
    input_modes: MediaTypes | None = field(default=None, name="inputModes")


Skills = Annotated[list[Skill], Meta(max_length=SKILLS_MAX)]


class Context(Struct, frozen=True, forbid_unknown_fields=True):
    """How full an agent's context window is, and the keys of the documents that are in it."""

    used: Annotated[float, Meta(ge=0)] = 0
    max: Annotated[float, Meta(gt=0)] | None = None
    warm: Keys = []

    @property
    def share_used(self) -> float:
        return self.used / self.max if self.max else 0.0


class Registration(Struct, frozen=True, forbid_unknown_fields=True):
    """What an agent says about itself. Without a description or skills, the agent's card is read."""

    url: Annotated[str, Meta(max_length=2_000)]
    description: Text = ""
    skills: Skills = []
    concurrency: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    context: Context = field(default_factory=Context)
    ttl_seconds: Annotated[float, Meta(gt=0, le=86_400)] = 60
    draining: bool = False


class Profile(Struct, frozen=True):
    """What an agent can do, and how to call it. `card_url` is empty if the agent registered without a card."""

    endpoint: str
    description: Text = ""
    skills: Skills = []
    version: Version = "1.0"
    streams: bool = True
    tenant: str = ""
    card_url: str = ""
    card_name: str = ""
    input_modes: list[str] = []


class Listing(Struct, frozen=True):
    """An agent's entry in the registry. Nodes exchange it through the store, so its fields are a stored format."""

    name: str
    owner: str | None  # The name of the key that registered it, or None if the config lists it.
    url: str
    profile: Profile
    concurrency: int | None = None
    context: Context = field(default_factory=Context)
    draining: bool = False
    ttl_seconds: float | None = None

    @property
    def is_configured(self) -> bool:
        return self.owner is None


def card_urls(url: str) -> list[str]:
    """Where an agent's card may be, the likeliest first."""
    if urlsplit(url).path.endswith(".json"):
        return [url]
    bases = (url.partition("?")[0].rstrip("/"), urljoin(url, "/").rstrip("/"))
    urls = (f"{base}/.well-known/{name}" for name in ("agent-card.json", "agent.json") for base in bases)
    return list(dict.fromkeys(urls))


def skills_of(card: Json) -> list[Skill]:
    """The skills on a card of any version of A2A. Raises BadCall."""
    try:
        return msgspec.convert(card.get("skills") or [], Skills)
    except msgspec.ValidationError as error:
        raise BadCall(f"The card's skills are malformed: {error}") from None


def read_card(body: bytes, card_url: str) -> Profile:
    """Raises BadCall."""
    card = decode_or_none(body)
    if not isinstance(card, dict):
        raise BadCall(f"The card at {card_url} is not a JSON object.")
    skills = skills_of(card)
    interface = _json_rpc_interface(card)
    return Profile(
        endpoint=_on_the_same_origin(str(interface.get("url") or ""), card_url),
        description=_text(card.get("description")),
        skills=skills,
        version=_version(interface),
        streams=_streams(card.get("capabilities")),
        tenant=_text(interface.get("tenant")),
        card_url=card_url,
        card_name=_text(card.get("name")),
        input_modes=_input_modes(card.get("defaultInputModes")),
    )


def _text(value: object) -> str:
    return str(value or "")[:TEXT_LENGTH_MAX]


def _input_modes(modes: object) -> list[str]:
    return [_text(mode) for mode in modes[:100]] if isinstance(modes, list) else []


def _streams(capabilities: object) -> bool:
    return (
        "streaming" in capabilities
        if isinstance(capabilities, list)
        else bool(as_object(capabilities).get("streaming"))
    )


def _json_rpc_interface(card: Json) -> Json:
    interfaces = _interfaces(card)
    usable = [each for each in interfaces if str(each.get("protocolBinding")).upper().replace("-", "") == "JSONRPC"]
    if not usable:
        offered = ", ".join(dict.fromkeys(str(each.get("protocolBinding"))[:40] for each in interfaces[:10])) or "none"
        cause = "The agent offers no transport that the gateway speaks"
        raise BadCall(f"{cause}: it offers {offered}, and JSONRPC is needed.")
    return next((each for each in usable if _version(each) == "1.0"), usable[0])


def _interfaces(card: Json) -> list[Json]:
    """The card's interfaces in the shape of A2A 1.0, whichever version the card has."""
    older = objects_in(card.get("additionalInterfaces"))
    if card.get("url"):
        older.insert(0, {"url": card["url"], "transport": card.get("preferredTransport") or "JSONRPC"})
    renamed = [each | {"protocolBinding": each.get("transport")} for each in older]
    version = {"protocolVersion": card.get("protocolVersion")}
    return [version | each for each in objects_in(card.get("supportedInterfaces")) + renamed]


def _version(interface: Json) -> Version:
    return "0.3" if str(interface.get("protocolVersion") or "0").startswith("0") else "1.0"


def _on_the_same_origin(url: str, card_url: str) -> str:
    """Only the card's own origin has been checked or configured, so the card may not send tasks elsewhere."""
    try:
        endpoint = urljoin(card_url, url)
        if _means_itself(endpoint, card_url):
            endpoint = urlunsplit((*urlsplit(card_url)[:2], *urlsplit(endpoint)[2:]))
        is_foreign = _origin(endpoint) != _origin(card_url)
    except ValueError:
        raise BadCall("The card's URL is malformed.") from None
    if is_foreign:
        raise BadCall(f"The card at {card_url} points to another origin, {endpoint[:200]}, which is not followed.")
    return endpoint


def _means_itself(endpoint: str, card_url: str) -> bool:
    """Many cards give the address that their server listens on, which is not the one at which others reach it."""
    _, host, port = _origin(endpoint)
    if host in _EVERY_INTERFACE:
        return True
    return host in _LOOPBACK and port == _origin(card_url)[2]


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
