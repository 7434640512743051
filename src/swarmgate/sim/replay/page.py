"""A replay's results as one HTML file that needs nothing else."""

import json
from html import escape

from swarmgate.core.priority import LABELS
from swarmgate.server.dashboard.page import static_file
from swarmgate.sim.kit.results import Results
from swarmgate.sim.replay.replay import ASSUMPTIONS, Replayed, pooled_models
from swarmgate.telemetry.deployment_rows import use_rows

_PLOT_INTERVALS = 100
_AGENTS_NAMED_MAX = 20
_KEEP_INDENTS = "td:first-child { max-width: none; white-space: pre; }"
# It draws from the constants `names` and `plots`, which `_plot_data` defines before it.
_DRAW_PLOTS = """
const colours = ["#2f7fe0", "#d9730d", "#1f9d61", "#b455c9"];
const muted = getComputedStyle(document.querySelector("th")).color;
for (const [priority, data] of Object.entries(plots)) {
  const holder = document.getElementById(priority), axis = {stroke: muted, grid: {stroke: "#8883"}};
  const series = names.map((label, n) =>
    ({label, stroke: colours[n % 4], width: 2, dash: n ? [9, 3 * n] : [], spanGaps: true}));
  new uPlot({width: holder.clientWidth, height: 220, scales: {x: {time: false}}, axes: [axis, axis],
    series: [{label: "Seconds from the start"}, ...series]}, data, holder);
}
"""


def render(results: Results, runs: dict[str, Replayed]) -> str:
    """The whole page. `runs` has one replay for each config, by the config's name."""
    priorities = [label for label in LABELS if any(run.waits[label] for run in runs.values())]
    cards = [_card("Summary", _table(results.cells()))]
    cards += _deployment_cards(runs)
    cards += [_card(f"Longest wait of {label} calls, in seconds", f'<div id="{label}"></div>') for label in priorities]
    cards.append(_card("Whose calls would be stepped", _stepped_agents(runs)))
    assumptions = "".join(f"<li>{escape(line)}</li>" for line in ASSUMPTIONS)
    cards.append(_card("This is simulated, and assumes", f"<ul>{assumptions}</ul>"))
    body = "".join(cards)
    style = (static_file("uPlot.min.css") + static_file("dashboard.css")).decode() + _KEEP_INDENTS
    plot_library = static_file("uPlot.iife.min.js").decode()
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>Swarmgate replay</title><style>{style}</style>'
        f'<header><h1>Swarmgate replay</h1></header><main class="stack">{body}</main>'
        f"<script>{plot_library}{_plot_data(priorities, runs)}{_DRAW_PLOTS}</script></html>"
    )


def _card(title: str, content: str) -> str:
    return f'<section class="card"><h2>{title}</h2>{content}</section>'


def _deployment_cards(runs: dict[str, Replayed]) -> list[str]:
    pooled = pooled_models(runs.values())
    cards = []
    for name, run in runs.items():
        if rows := list(use_rows(run.use, pooled)):
            cells = [list(rows[0]), *(list(row.values()) for row in rows)]
            cards.append(_card(f"Deployments under {escape(name)}", _table(cells)))
    return cards


def _stepped_agents(runs: dict[str, Replayed]) -> str:
    paragraphs = []
    for name, run in runs.items():
        agents = run.most_stepped(_AGENTS_NAMED_MAX) or "Nobody's"
        paragraphs.append(f"<p><b>{escape(name)}</b>: {escape(agents)}</p>")
    return "".join(paragraphs)


def _plot_data(priorities: list[str], runs: dict[str, Replayed]) -> str:
    """JavaScript that defines one plot for each priority: its times, and then a series of waits for each config."""
    last_call_at = max(at for run in runs.values() for waits in run.waits.values() for at, _ in waits)
    span_seconds = last_call_at or 1.0
    times = [round(span_seconds * point / _PLOT_INTERVALS, 1) for point in range(_PLOT_INTERVALS + 1)]
    plots = {
        label: [times, *(_longest_waits(run.waits[label], span_seconds) for run in runs.values())]
        for label in priorities
    }
    script = f"const names = {json.dumps(list(runs))}, plots = {json.dumps(plots)};"
    return script.replace("<", "\\u003c")  # A name with `</script>` in it must not end the script.


def _longest_waits(waits: list[tuple[float, float]], span_seconds: float) -> list[float | None]:
    """For each point of a plot, the longest wait of the calls that began nearest to it, or None if none did."""
    longest: list[float | None] = [None] * (_PLOT_INTERVALS + 1)
    for began_at, waited_seconds in waits:
        point = round(began_at / span_seconds * _PLOT_INTERVALS)
        longest[point] = max(round(waited_seconds, 2), longest[point] or 0)
    return longest


def _table(cells: list[list[str]]) -> str:
    headings, *rows = cells
    body = "".join(_table_row("td", row) for row in rows)
    return f"<table>{_table_row('th', headings)}{body}</table>"


def _table_row(tag: str, cells: list[str]) -> str:
    content = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells)
    return f"<tr>{content}</tr>"
