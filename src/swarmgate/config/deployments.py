"""Which section of the config is a model's, and the models that its `deployments` come to."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from swarmgate.config.schema import Config, Deployment, Model, Provider

UNLISTED = Model()
SAME_NAME = "*"  # As a deployment's model: whichever model the call has named.
DEPLOYMENTS_MAX = 256  # Of one model.
_DEPTH_MAX = 8


class Member(NamedTuple):
    """A model that serves calls to a name. It is one deployment at each site of its provider."""

    provider: str
    model: str
    order: tuple[int, ...]  # Its order in the model's own list, and then in each list that it is nested in.

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.model}"


class Circular(ValueError):
    """A model's deployments lead back to it by way of others."""


def section_of(provider: Provider, model: str) -> Model:
    """A model's own entry in the config, or else the first whose name is a pattern that matches."""
    patterns = (section for name, section in provider.models.items() if "*" in name and fnmatchcase(model, name))
    return provider.models.get(model) or next(patterns, UNLISTED)


def listed_in(section: Model) -> list[Deployment]:
    return [Deployment(each) if isinstance(each, str) else each for each in section.deployments]


def members_of(config: Config, provider: str, model: str) -> Iterator[Member]:
    """In the order of the config. A model that lists no deployments is its own. Raises Circular."""
    return _members(config, Member(provider, model, ()), [])


def _members(config: Config, parent: Member, way: list[str]) -> Iterator[Member]:
    settings = config.providers.get(parent.provider)
    listed = listed_in(section_of(settings, parent.model)) if settings else []
    if not listed:
        yield _with_whole_order(parent)
        return
    if parent.name in way:
        raise Circular(f"is circular: {' lists '.join([*way, parent.name])}")
    if len(way) >= _DEPTH_MAX:
        raise Circular(f"is nested more than {_DEPTH_MAX} deep")
    for each in listed:
        provider, _, model = each.model.partition("/")
        member = Member(provider, parent.model if model == SAME_NAME else model, (*parent.order, each.order))
        if member.name == parent.name:
            yield _with_whole_order(member)
        else:
            yield from _members(config, member, [*way, parent.name])


def _with_whole_order(member: Member) -> Member:
    """So that orders compare, however deeply each is nested."""
    default = Deployment(member.name).order
    return member._replace(order=member.order + (default,) * (_DEPTH_MAX - len(member.order)))
