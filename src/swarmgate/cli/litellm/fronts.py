"""Puts the names that clients send under as few base URLs as their wire formats allow.

The names get providers of their own, apart from the accounts. A name such as `gpt-6-luna` can then stand for a pool
while another pool uses the real model of that name.
"""

from dataclasses import dataclass, field

from swarmgate.cli.litellm.accounts import Account, in_matching_order, unused_name
from swarmgate.cli.litellm.routes import Route
from swarmgate.cli.litellm.services import WireFormat
from swarmgate.config.deployments import SAME_NAME

# Only a provider that has a key takes a gateway key in the SDK's usual header, and keeps callers' keys to itself.
NO_KEY = "unused"
_ANY_NAME = "*"


@dataclass
class Front:
    """A provider that clients call. It has no gates of its own: all its names lead to the accounts."""

    name: str
    wire_format: WireFormat
    routes: dict[str, Route] = field(default_factory=dict)  # By name.

    @property
    def serves_any_name(self) -> bool:
        return _ANY_NAME in self.routes

    @property
    def default_account(self) -> Account:
        """It gets the names that are not listed, and requests that name no model.

        The front takes on its API. So it is a cloud's only where there is no other, since fewer SDKs can call those.
        """
        routes = sorted(self.routes.values(), key=lambda route: route.name != _ANY_NAME)
        members = [member for route in routes for member in sorted(route.members, key=lambda member: member.order)]
        return min(members, key=lambda member: member.account.service.is_cloud).account

    def has_room_for(self, route: Route) -> bool:
        """Two wildcards, such as `groq/*` and `xai/*`, are the same name once their prefixes are gone."""
        rival = self.routes.get(route.name, route)
        is_alike = rival.deployments() == route.deployments() and rival.fallbacks == route.fallbacks
        return self.wire_format == route.wire_format and is_alike

    def section(self, fronts: list["Front"]) -> dict[str, object]:
        models = {name: _model(self.routes[name], fronts) for name in in_matching_order(self.routes)}
        # Without this, a name that is not listed would reach the account through a second gate.
        models.setdefault(_ANY_NAME, {"deployments": [f"{self.default_account.name}/{SAME_NAME}"]})
        address = self.default_account.address()
        if "auth" not in address:
            address.setdefault("api_key", NO_KEY)
        return address | {"models": models}


def fronts_of(routes: list[Route]) -> list[Front]:
    fronts: list[Front] = []
    # Names that clients can go on sending have the first claim on the first base URL.
    for route in sorted(routes, key=lambda route: route.name != route.group):
        front = next((front for front in fronts if front.has_room_for(route)), None)
        if front is None:
            wanted = "litellm" if route.wire_format == "openai" else f"litellm-{route.wire_format}"
            front = Front(unused_name(wanted, {front.name for front in fronts}), route.wire_format)
            fronts.append(front)
        front.routes.setdefault(route.name, route)
    return fronts


def _model(route: Route, fronts: list[Front]) -> dict[str, object]:
    section: dict[str, object] = {"deployments": route.deployments()}
    if route.fallbacks:
        section["fallbacks"] = [f"{_front_of(fallback, fronts).name}/{fallback.name}" for fallback in route.fallbacks]
    return section


def _front_of(route: Route, fronts: list[Front]) -> Front:
    return next(front for front in fronts if front.routes.get(route.name) is route)
