"""Mistakes in `budgets` and `alerts`."""

from collections.abc import Iterator
from difflib import get_close_matches
from fnmatch import fnmatchcase

from swarmgate.config.names import mistakes_about_model_pattern, mistakes_about_url
from swarmgate.config.schema import Config


def mistakes_about_budgets(config: Config) -> Iterator[str]:
    for index, budget in enumerate(config.budgets):
        if budget.usd is None and budget.tokens is None and budget.calls is None:
            yield f"budgets[{index}]: needs a cap: usd, tokens or calls"
        if budget.team is not None:
            yield from _mistakes_about_team(f"budgets[{index}].team", budget.team, config)
        if budget.model == "":
            yield f"budgets[{index}].model: is empty. Leave it out to cover every model"
        elif budget.model is not None:
            path = f"budgets[{index}].model"
            yield from mistakes_about_model_pattern(path, budget.model, config.providers, is_in_list=False)
    if config.alerts.webhook:
        yield from mistakes_about_url("alerts.webhook", config.alerts.webhook)


def _mistakes_about_team(path: str, pattern: str, config: Config) -> Iterator[str]:
    """A mistyped name would leave a team with no cap. `*` cannot be mistyped, and may come before the first team."""
    if not config.teams and any("admin" in key.scopes for key in config.keys):
        return  # A key that is made at run time may then name any team.
    teams = config.teams or {key.team for key in config.keys if key.team}
    if pattern == "*" or pattern in teams or any(fnmatchcase(team, pattern) for team in teams):
        return
    similar = get_close_matches(pattern, teams, n=1)
    hint = f". Did you mean {similar[0]!r}?" if similar else ""
    yield f"{path}: {pattern!r} matches no team that the config names{hint}"
