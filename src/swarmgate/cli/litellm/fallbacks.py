"""Gives each route the fallbacks that LiteLLM would try for it, as far as they have the same wire format."""

from swarmgate.cli.litellm.routes import Route, Routes, model_named_by
from swarmgate.cli.litellm.settings import Setting, prevailing

_ANY_GROUP = "*"
_DIRECT_MAX = 100
_INDIRECT_MAX = 5  # LiteLLM's own default for how far it follows fallbacks.


class Fallbacks:
    """The rules of `fallbacks` and `default_fallbacks`."""

    def __init__(self, root: Setting, routes: Routes) -> None:
        self._routes = routes
        self._rules: dict[str, Setting] = {}  # By group.
        self._targets: dict[Setting, dict[str, Setting]] = {}  # By rule, and then by the name of a group.
        sections = (root.section("router_settings"), root.section("litellm_settings"))
        listed = prevailing(*(section.get("fallbacks") for section in sections))
        for item in listed.items() if listed else []:
            if item.scalar:
                item.refuse("expected a model with its fallbacks, as in {big: [small]}")
            for rule in item.entries():
                self._add_rule(rule.key, rule)
        if default := prevailing(*(section.get("default_fallbacks") for section in sections)):
            self._add_rule(_ANY_GROUP, default)

    def attach(self) -> None:
        for route in self._routes.all():
            targets = self._targets_of(route.group)
            for name in self._chain(route.group):
                if fallback := self._route_like(route, name):
                    route.fallbacks.append(fallback)
                elif name in targets:
                    cause = "their wire formats differ, and Swarmgate does not translate"
                    targets[name].omissions.append(f"{route.group} cannot fall back on {name}: {cause}.")

    def _add_rule(self, group: str, rule: Setting) -> None:
        if group == _ANY_GROUP:
            if group in self._rules:
                self._rules[group].leave_out("LiteLLM ignores it too, since a later rule is for all models.")
        elif group in self._rules:
            rule.leave_out("LiteLLM ignores it too, since an earlier rule is for the same model.")
            return
        elif not self._routes.find(group):
            rule.leave_out(f"No model named {group} was carried over.")
            return
        if group in self._routes.taken_from_wildcards:
            rule.remark(f"It applies only to calls that send the name {group} in this spelling.")
        self._rules[group] = rule
        self._targets[rule] = self._read_targets(rule)

    def _read_targets(self, rule: Setting) -> dict[str, Setting]:
        items = rule.items()
        if len(items) > _DIRECT_MAX:
            rule.refuse(f"lists more than {_DIRECT_MAX} fallbacks")
        targets: dict[str, Setting] = {}
        for item in items:
            name = model_named_by(item)
            if "*" not in name and self._routes.find(name):
                targets.setdefault(name, item)
            else:
                item.leave_out(f"No model named {name} was carried over.")
        return targets

    def _targets_of(self, group: str) -> dict[str, Setting]:
        names = (group, self._routes.alias_targets.get(group), _ANY_GROUP)
        return next((self._targets[self._rules[name]] for name in names if name in self._rules), {})

    def _chain(self, group: str) -> list[str]:
        """LiteLLM also tries a fallback's own fallbacks. Swarmgate does not, so they are listed after it."""
        direct = self._targets_of(group)
        seen = dict.fromkeys([group, self._routes.alias_targets.get(group, group)])
        own_names = len(seen)
        waiting = list(reversed(direct))
        indirect_left = _INDIRECT_MAX
        while waiting:
            name = waiting.pop()
            if name in seen or (name not in direct and not indirect_left):
                continue
            seen[name] = None
            if name not in direct:
                indirect_left -= 1
            if indirect_left:
                waiting += list(self._targets_of(name))[:_INDIRECT_MAX][::-1]
        return list(seen)[own_names:]

    def _route_like(self, route: Route, name: str) -> Route | None:
        return next((each for each in self._routes.find(name) if each.wire_format == route.wire_format), None)
