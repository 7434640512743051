"""Mistakes in `budgets` and `alerts`."""

from collections.abc import Iterator

from swarmgate.config.names import mistakes_about_url
from swarmgate.config.schema import Config


def mistakes_about_budgets(config: Config) -> Iterator[str]:
    for index, budget in enumerate(config.budgets):
        if budget.usd is None and budget.tokens is None and budget.calls is None:
            yield f"budgets[{index}]: needs a cap: usd, tokens or calls"
    if config.alerts.webhook:
        yield from mistakes_about_url("alerts.webhook", config.alerts.webhook)
