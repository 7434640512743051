"""What is said about an agent: in a registration, or on its A2A card."""

from typing import Annotated
from urllib.parse import urljoin, urlsplit

import msgspec
from msgspec import Meta, Struct, field

from swarmgate.core.refusal import BadCall
from swarmgate.dialects.a2a import Version
from swarmgate.dialects.wire import Json, loose, obj, objects

CARD_BYTES_MAX = 262_144
SKILLS_MAX = 100
Name = Annotated[str, Meta(min_length=1, max_length=200)]
Text = Annotated[str, Meta(max_length=8_000)]
Keys = Annotated[list[Name], Meta(max_length=256)]


class Skill(Struct, frozen=True):
    id: Name
    name: Text | None = None
    description: Text | None = None
    tags: Annotated[list[Name], Meta(max_length=100)] | None = None
    examples: Annotated[list[Text], Meta(max_length=100)] | None = None


Skills = Annotated[list[Skill], Meta(max_length=SKILLS_MAX)]


class Context(Struct, frozen=True, forbid_unknown_fields=True):
    used: Annotated[float, Meta(ge=0)] = 0
    max: Annotated[float, Meta(gt=0)] | None = None
    warm: Keys = []

    @property
    def share_used(self) -> float:
        return self.used / self.max if self.max else 0.0


class Registration(Struct, frozen=True, forbid_unknown_fields=True):
    url: Annotated[str, Meta(max_length=2_000)]
    description: Text = ""
    skills: Skills = []
    concurrency: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    context: Context = field(default_factory=Context)
    ttl_seconds: Annotated[float, Meta(gt=0, le=86_400)] = 60
    draining: bool = False


class Profile(Struct, frozen=True):
    """What an agent can do, and where to ask."""

    endpoint: str
    description: Text = ""
    skills: Skills = []
    version: Version = "1.0"
    streams: bool = True
    tenant: str = ""
    card_url: str = ""
    card_name: str = ""


class Listing(Struct, frozen=True):
    """An agent as every node knows it."""

    name: str
    owner: str | None  # the key that registered it; None for one from the config
    url: str
    profile: Profile
    concurrency: int | None = None
    context: Context = field(default_factory=Context)
    draining: bool = False
    ttl_seconds: float | None = None


def card_urls(url: str) -> list[str]:
    """Where an agent's card may be, the likeliest first."""
    if urlsplit(url).path.endswith(".json"):
        return [url]
    bases = (url.partition("?")[0].rstrip("/"), urljoin(url, "/").rstrip("/"))
    return list(
        dict.fromkeys(f"{base}/.well-known/{name}" for name in ("agent-card.json", "agent.json") for base in bases)
    )


def skills_of(card: Json) -> list[Skill]:
    """Of a card of any version. Raises BadCall."""
    try:
        return msgspec.convert(card.get("skills") or [], Skills)
    except msgspec.ValidationError as error:
        raise BadCall(f"The card's skills are malformed: {error}") from None


def read_card(body: bytes, card_url: str) -> Profile:
    """Raises BadCall."""
    card = loose(body)
    if not isinstance(card, dict):
        raise BadCall(f"The card at {card_url} is not a JSON object.")
    skills, interfaces = skills_of(card), _interfaces(card)
    spoken = [each for each in interfaces if str(each.get("protocolBinding")).upper().replace("-", "") == "JSONRPC"]
    if not spoken:
        offered = ", ".join(dict.fromkeys(str(each.get("protocolBinding"))[:40] for each in interfaces[:10])) or "none"
        raise BadCall(
            f"The agent offers no transport that the gateway speaks: it offers {offered}, and JSONRPC is needed."
        )
    chosen = next((each for each in spoken if _version(each) == "1.0"), spoken[0])
    endpoint = _on_the_same_origin(str(chosen.get("url") or ""), card_url)
    capabilities = card.get("capabilities")
    streams = (
        "streaming" in capabilities if isinstance(capabilities, list) else bool(obj(capabilities).get("streaming"))
    )
    description, tenant, name = (
        str(value or "")[:8_000] for value in (card.get("description"), chosen.get("tenant"), card.get("name"))
    )
    return Profile(endpoint, description, skills, _version(chosen), streams, tenant, card_url, name)


def _interfaces(card: Json) -> list[Json]:
    version = {"protocolVersion": card.get("protocolVersion")}
    main = [{"url": card["url"], "transport": card.get("preferredTransport") or "JSONRPC"}] if card.get("url") else []
    older = [
        each | {"protocolBinding": each.get("transport")} for each in main + objects(card.get("additionalInterfaces"))
    ]
    return [version | each for each in objects(card.get("supportedInterfaces")) + older]


def _version(interface: Json) -> Version:
    return "0.3" if str(interface.get("protocolVersion") or "0").startswith("0") else "1.0"


def _on_the_same_origin(url: str, card_url: str) -> str:
    try:
        endpoint = urljoin(card_url, url)
        origins = {
            (p.scheme, p.hostname, p.port or (443 if p.scheme == "https" else 80))
            for p in map(urlsplit, (endpoint, card_url))
        }
    except ValueError:
        raise BadCall("The card's URL is malformed.") from None
    if len(origins) > 1:
        raise BadCall(f"The card at {card_url} points to another origin, {endpoint[:200]}, which is not followed.")
    return endpoint
