"""The replays of one recording under several configs, as the tables and lists that a terminal and a page both show."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from swarmgate.core.priority import LABELS
from swarmgate.core.quality.losses import TOO_FEW
from swarmgate.sim.replay import notes
from swarmgate.sim.replay.gate_limits import CONFIG, UsedLimit
from swarmgate.sim.replay.recorded import Recording
from swarmgate.sim.replay.tally import Replayed, Tallies, Tally, pooled_models
from swarmgate.telemetry.deployment_rows import indented, use_rows
from swarmgate.telemetry.spend import UNKNOWN, UNPRICED_HEADING

Rows = list[dict[str, str]]  # Each row has its cells by heading, and all have the same headings.

AGENTS_SHOWN_MAX = 10  # Of each model. The JSON has them all.
GATES_SHOWN_MAX = 30
_SOURCES = {
    CONFIG: "the config",
    "headers": "the ledger: stated by the provider's headers",
    "server": "the ledger: stated by the server",
    "latency": "the ledger: inferred from latency",
    "refusals": "the ledger: inferred from 429s",
}


@dataclass
class Section:
    """A table or a list under a title. A table's first heading may be empty, and the title then stands for it."""

    title: str
    rows: Rows = field(default_factory=list)
    lines: list[str] = field(default_factory=list)


@dataclass
class Comparison:
    """`runs` has one replay for each config, by the config's name."""

    recording: Recording
    runs: dict[str, Replayed]

    def summary(self) -> Rows:
        """A row for each config."""
        calls = sum(call.kind == "model" for call in self.recording.calls)
        has_unpriced = any(run.unpriced for run in self.runs.values())
        has_outcomes = bool(self.recording.outcomes)
        rows = []
        for name, run in self.runs.items():
            figures = run.figures()
            waits = {label: figures.get(f"{label}_wait_p95_seconds") for label in LABELS}
            rows.append(
                {
                    f"{calls:,} calls": name,
                    **{f"Wait p95, {label}": _seconds(seconds) for label, seconds in waits.items()},
                    "Mean task": _seconds(figures["mean_task_seconds"]),
                    **_result_cells(
                        Tally.total(run.models.values()), has_unpriced=has_unpriced, has_outcomes=has_outcomes
                    ),
                }
            )
        return rows

    def caveats(self) -> list[Section]:
        """What must be read with the summary."""
        sections = [Section(f"Of the {self.recording.rows:,} rows recorded", lines=notes.on_recording(self.recording))]
        for name, run in self.runs.items():
            sections.append(Section(f"Notes on {name}", lines=run.notes))
            keys_by_reason = defaultdict(list)
            for key, reason in run.not_applied:
                keys_by_reason[reason].append(key)
            lines = [f"{', '.join(keys)}: {reason}." for reason, keys in keys_by_reason.items()]
            sections.append(Section(f"Set in {name}, but not applied", lines=lines))
        return [section for section in sections if section.lines]

    def details(self) -> list[Section]:
        pooled = pooled_models(self.runs.values())
        sections = []
        for name, run in self.runs.items():
            sections += [
                Section(f"Models and agents under {name}", list(_breakdown_rows(run.models, are_models=True))),
                Section(f"Tools and agents under {name}", list(_breakdown_rows(run.tools, are_models=False))),
                Section(f"Deployments under {name}", list(use_rows(run.use, pooled, ""))),
                Section(f"Limits under {name}", list(_limit_rows(run))),
            ]
        return [section for section in sections if section.rows]

    def as_json(self) -> dict[str, object]:
        recording = self.recording
        runs = self.runs.items()
        figures = {name: run.figures() for name, run in runs}
        return {
            "rows": {name: {**row, "dollars": row.get("dollars")} for name, row in figures.items()},
            "stepped": {name: run.stepped for name, run in runs},
            "deployments": {name: run.deployments() for name, run in runs},
            "models": {name: _breakdown_json(run.models, "model") for name, run in runs},
            "tools": {name: _breakdown_json(run.tools, "tool") for name, run in runs},
            "refusals": {name: run.refusals for name, run in runs},
            "limits": {name: _limits_json(run) for name, run in runs},
            "not_applied": {name: [each._asdict() for each in run.not_applied] for name, run in runs},
            "notes": {name: run.notes for name, run in runs},
            "recording": {
                "rows": recording.rows,
                "replayed": len(recording.calls),
                "folded": recording.folded,
                "estimated": recording.estimated,
                "unfinished": recording.unfinished,
                "left_out": recording.left_out,
            },
            "assumptions": notes.ASSUMPTIONS,
        }


def _seconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.1f} s"


def _result_cells(tally: Tally, *, has_unpriced: bool, has_outcomes: bool) -> dict[str, str]:
    return {
        "Dollars": UNKNOWN if tally.dollars is None else f"{tally.dollars:,.2f}",
        **({UNPRICED_HEADING: f"{tally.unpriced:,}"} if has_unpriced else {}),
        "Stepped": f"{tally.stepped / tally.calls:.0%}",
        **({"Expected loss": _loss(tally)} if has_outcomes else {}),
        "Refused": f"{tally.refused:,}",
    }


def _loss(tally: Tally) -> str:
    if tally.expected_loss is not None:
        return f"{tally.expected_loss:z.3f}"
    return TOO_FEW if tally.stepped else ""


def _breakdown_rows(tallies: Tallies, *, are_models: bool) -> Iterator[dict[str, str]]:
    """A row for each model or tool, followed by one for each of its busiest agents."""
    has_unpriced = any(tally.unpriced for tally in tallies.values())
    has_outcomes = any(tally.scored for tally in tallies.values())

    def row(name: str, tally: Tally) -> dict[str, str]:
        results = _result_cells(tally, has_unpriced=has_unpriced, has_outcomes=has_outcomes)
        return {
            "": name,
            "Calls": f"{tally.calls:,}",
            "Mean wait": _seconds(tally.wait_seconds / tally.calls),
            "Longest wait": _seconds(tally.longest_wait_seconds),
            **(results if are_models else {"Refused": results["Refused"]}),
        }

    agents_by_model: dict[str, dict[str, Tally]] = defaultdict(dict)
    for (model, agent), tally in tallies.items():
        agents_by_model[model][agent] = tally
    for model, agents in sorted(agents_by_model.items()):
        yield row(model, Tally.total(agents.values()))
        busiest_first = sorted(agents.items(), key=lambda each: (-each[1].calls, each[0]))
        for agent, tally in busiest_first[:AGENTS_SHOWN_MAX]:
            yield row(indented(agent), tally)
        if others := busiest_first[AGENTS_SHOWN_MAX:]:
            yield row(indented(f"({len(others):,} more)"), Tally.total(tally for _, tally in others))


def _breakdown_json(tallies: Tallies, kind: str) -> list[dict[str, object]]:
    return [{kind: name, "agent": agent, **tallies[name, agent].figures()} for name, agent in sorted(tallies)]


def _limit_rows(run: Replayed) -> Iterator[dict[str, str]]:
    gates = sorted(run.limits.items())
    for (_, gate), limits in gates[:GATES_SHOWN_MAX]:
        for limit in limits:
            figure = f"{limit.figure:,.1f}".removesuffix(".0")
            yield {"": gate, "Limit": f"{limit.name}: {figure}", "From": _source_of(limit, gate)}
        if not limits:
            yield {"": gate, "Limit": "none known", "From": ""}
    if len(gates) > GATES_SHOWN_MAX:
        yield {"": f"({len(gates) - GATES_SHOWN_MAX:,} more)", "Limit": "", "From": ""}


def _source_of(limit: UsedLimit, gate: str) -> str:
    source = _SOURCES.get(limit.source, limit.source)
    return source if limit.learned_at_gate in (None, gate) else f"{source}, at {limit.learned_at_gate}"


def _limits_json(run: Replayed) -> list[dict[str, object]]:
    return [
        {"kind": kind, "gate": gate, "limits": [limit._asdict() for limit in limits]}
        for (kind, gate), limits in sorted(run.limits.items())
    ]
