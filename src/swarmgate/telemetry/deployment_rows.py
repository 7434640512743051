"""Deployments under their models, as the text of a table for a terminal or a page."""

from collections.abc import Iterable, Iterator

from swarmgate.telemetry.deployment_use import Use, UseByModel, total_of

HEADING = "Model and deployments"


def indented(deployment: str) -> str:
    return f"  {deployment}"


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def use_rows(use: UseByModel, models: Iterable[str], heading: str = HEADING) -> Iterator[dict[str, str]]:
    """A row for each of these models that has been used, followed by one for each of its deployments."""

    def row(name: str, of_row: Use, calls_share: float | None) -> dict[str, str]:
        return {
            heading: name,
            "Calls": f"{of_row.calls:,}",
            "Share of calls": percent(calls_share),
            "Input cached": percent(of_row.cached_share),
        }

    for model in sorted(use.models.keys() & models):
        total = total_of(use.models[model].values())
        yield row(model, total, None)
        for name, each in sorted(use.models[model].items()):
            yield row(indented(name), each, each.calls_share_of(total))
