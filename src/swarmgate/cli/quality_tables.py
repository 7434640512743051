"""The tables of `swarmgate report --quality`."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from swarmgate.cli.output import console, printable, table_of
from swarmgate.core.quality.losses import OUTCOMES_MIN, TOO_FEW
from swarmgate.store.ledger.quality_report import QualityLine
from swarmgate.telemetry.spend import dollars_text

_NOT_RANDOM_MARK = " *"


def print_quality(lines: Sequence[QualityLine]) -> None:
    if not lines:
        print("No call in that time took a step, so there is nothing to compare.")
        return
    for model, of_model in groupby(lines, key=lambda line: line.model):
        shown = _without_needless_total(list(of_model))
        print(f"Steps from {printable(model)}\n")
        console().print(table_of([_loss_row(line) for line in shown if line.step]), "")
        stepped_agents = {line.agent for line in shown if line.step}
        console().print(table_of([_signs_row(line) for line in shown if line.agent in stepped_agents]), "")
        _print_barred_agents(shown)
    print("A loss is how much lower a stepped call scores, from 0 to 1, with its 95% interval. Savings are estimates.")
    if any(line.loss_from == "all outcomes" for line in lines):
        print("* The random control has too few outcomes, so this is from them all. Busy times may bias it.")
    if any(line.step and line.loss is None for line in lines):
        print(f"A loss needs scores for {OUTCOMES_MIN} stepped and {OUTCOMES_MIN} unstepped conversations or tasks.")


def _print_barred_agents(lines: list[QualityLine]) -> None:
    """The gateway bars an agent on fewer outcomes than a loss is stated for, so the tables may not show why."""
    calls: Counter[str] = Counter()
    for line in lines:
        if not line.is_total:
            calls[line.agent or "(unnamed)"] += line.calls_past_max_loss
    if barred := ", ".join(f"{printable(agent)} ({count:,} calls)" for agent, count in (+calls).most_common()):
        print(f"Kept from a step for losing more than max_loss: {barred}.\n")


def _without_needless_total(lines: list[QualityLine]) -> list[QualityLine]:
    of_agents = [line for line in lines if not line.is_total]
    return lines if len({line.agent for line in of_agents if line.step}) > 1 else of_agents


def _names(line: QualityLine) -> dict[str, str]:
    return {"Agent": "(all)" if line.is_total else line.agent or "(unnamed)", "Step": line.step or "none"}


def _loss_row(line: QualityLine) -> dict[str, str]:
    return {
        **_names(line),
        "Calls": f"{line.calls:,}",
        "Outcomes": f"{line.outcomes:,}",
        "Loss": _loss_text(line),
        "Dollars saved": dollars_text(line.estimated_dollars_saved),
        "Waiting saved": f"{line.estimated_wait_saved_seconds:,.0f} s",
    }


def _loss_text(line: QualityLine) -> str:
    if line.loss is None:
        return TOO_FEW
    mark = "" if line.loss_from == "control" else _NOT_RANDOM_MARK
    return f"{line.loss:z.2f} ({line.loss_low:z.2f} to {line.loss_high:z.2f}){mark}"


def _signs_row(line: QualityLine) -> dict[str, str]:
    """What the gateway sees with no outcomes at all."""
    turns = line.turns_per_conversation
    return {
        **_names(line),
        "Calls": f"{line.calls:,}",
        "Cut": f"{line.cut_share:.1%}",
        "Empty": f"{line.empty_share:.1%}",
        "Errors": f"{line.error_share:.1%}",
        "Turns a conversation": "" if turns is None else f"{turns:.1f}",
        "Dollars a task": "" if line.dollars_per_task is None else dollars_text(line.dollars_per_task),
    }
