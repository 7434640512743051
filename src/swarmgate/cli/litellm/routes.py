"""The names that clients send, each with its deployments: LiteLLM's model groups and their aliases."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from math import inf

from swarmgate.cli.litellm.accounts import Account, in_matching_order
from swarmgate.cli.litellm.entries import Entry, is_usable_name
from swarmgate.cli.litellm.services import WireFormat
from swarmgate.cli.litellm.settings import Setting
from swarmgate.config.deployments import SAME_NAME


@dataclass(frozen=True)
class Member:
    """One deployment of a route."""

    account: Account
    model: str  # SAME_NAME where a call's own name is passed on.
    order: float  # Infinite if none is given, since LiteLLM uses such a deployment after all that have one.


@dataclass(eq=False)
class Route:
    """A name and its pool. A model group whose deployments differ in wire format becomes one route for each."""

    group: str  # Its name in LiteLLM's config.
    name: str  # What clients now send. It differs only where LiteLLM rewrote a wildcard's names.
    wire_format: WireFormat
    members: list[Member] = field(default_factory=list)
    fallbacks: list["Route"] = field(default_factory=list)

    def deployments(self) -> list[object]:
        """As the config lists them: each once, with orders that count from 1."""
        orders: dict[str, float] = {}
        for member in sorted(self.members, key=lambda member: member.order):
            orders.setdefault(f"{member.account.name}/{member.model}", member.order)
        ranks = {order: rank for rank, order in enumerate(sorted(set(orders.values())), start=1)}
        return [name if ranks[order] == 1 else {"model": name, "order": ranks[order]} for name, order in orders.items()]


class Routes:
    """All routes, by the name of their model group."""

    def __init__(self, entries: list[Entry], accounts: list[Account]) -> None:
        self.by_group: dict[str, list[Route]] = {}
        self.alias_targets: dict[str, str] = {}
        self.taken_from_wildcards: set[str] = set()
        account_of = {entry.setting: account for account in accounts for entry in account.entries}
        for entry in entries:
            self._add(entry, account_of[entry.setting])
        for entry in entries:
            self._remark_on(entry)
        self._patterns = [group for group in in_matching_order(self.by_group) if "*" in group]

    def all(self) -> list[Route]:
        return [route for routes in self.by_group.values() for route in routes]

    def find(self, name: str) -> list[Route]:
        """The routes of a group. A name that only a wildcard serves gets routes of its own, to be referred to."""
        if name not in self.by_group and "*" not in name and is_usable_name(name):
            pattern = next((pattern for pattern in self._patterns if fnmatchcase(name, pattern)), None)
            if pattern and (routes := _routes_for_one_name(name, self.by_group[pattern])):
                self.by_group[name] = routes
                self.taken_from_wildcards.add(name)
        return self.by_group.get(name, [])

    def add_aliases(self, root: Setting) -> None:
        aliases = root.section("router_settings").section("model_group_alias").entries()
        aliases += root.section("litellm_settings").section("model_alias_map").entries()
        added = {}  # Kept apart until the end, because LiteLLM does not follow an alias of an alias.
        for alias in aliases:
            target = model_named_by(alias)
            routes = self.find(target)
            if "*" in alias.key + target or not is_usable_name(alias.key):
                alias.leave_out("An alias and its target must be plain names.")
            elif not routes:
                alias.leave_out(f"No model named {target} was carried over.")
            else:
                if alias.key in self.by_group:
                    alias.remark("It hides the entries of model_list that have the same name, as it does in LiteLLM.")
                added[alias.key] = [Route(alias.key, alias.key, each.wire_format, each.members) for each in routes]
                self.alias_targets[alias.key] = target
        self.by_group |= added

    def _add(self, entry: Entry, account: Account) -> None:
        is_pattern = "*" in entry.model
        name = entry.model if is_pattern else entry.name
        wire_format = entry.service.wire_format
        routes = self.by_group.setdefault(entry.name, [])
        route = next((each for each in routes if each.name == name and each.wire_format == wire_format), None)
        if route is None:
            route = Route(entry.name, name, wire_format)
            routes.append(route)
        order = inf if entry.order is None else entry.order
        route.members.append(Member(account, SAME_NAME if is_pattern else entry.model, order))

    def _remark_on(self, entry: Entry) -> None:
        if len({route.wire_format for route in self.by_group[entry.name]}) > 1:
            cause = f"The deployments of {entry.name} differ in wire format, and Swarmgate does not translate."
            entry.setting.remark(f"{cause} Each base URL that lists the name reaches only those of its own format.")
        if "*" in entry.model and entry.model != entry.name:
            cause = f"Swarmgate does not rewrite the names that match {entry.name}."
            entry.setting.remark(f"{cause} Clients must send a model's own name, with no prefix.")


def model_named_by(setting: Setting) -> str:
    """An alias or a fallback is either a name, or a section with the name under `model`."""
    name = setting if setting.scalar else setting.get("model")
    if name is None:
        setting.refuse("needs a model")
    return name.text()


def _routes_for_one_name(name: str, wildcards: list[Route]) -> list[Route]:
    routes: dict[WireFormat, Route] = {}
    for wildcard in wildcards:
        for member in wildcard.members:
            model = _rewritten(name, wildcard) if member.model == SAME_NAME else member.model
            if model:
                route = routes.setdefault(wildcard.wire_format, Route(name, name, wildcard.wire_format))
                route.members.append(Member(member.account, model, member.order))
    return list(routes.values())


def _rewritten(name: str, wildcard: Route) -> str | None:
    """LiteLLM puts what the `*` of a group has matched in place of the `*` of its model."""
    if wildcard.group == wildcard.name:
        return name
    if wildcard.group.count("*") != 1 or wildcard.name.count("*") != 1:
        return None
    before, _, after = wildcard.group.partition("*")
    return wildcard.name.replace("*", name.removeprefix(before).removesuffix(after))
