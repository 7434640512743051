"""A replay's results as one HTML file that needs nothing else."""

import json
from html import escape

from swarmgate.core.priority import LABELS
from swarmgate.server.dashboard.page import static_file
from swarmgate.sim.replay.comparison import Comparison, Rows, Section
from swarmgate.sim.replay.notes import ASSUMPTIONS
from swarmgate.sim.replay.tally import Replayed

_PLOT_INTERVALS = 100
_AGENTS_NAMED_MAX = 20
# Names are wrapped and never cut, since two long ones may differ anywhere. On a phone each row becomes a block, in
# which every figure has its heading above it.
_STYLE = """
main { overflow-wrap: anywhere; }
ul { margin: 0; padding-left: 20px; }
th, td { max-width: none; white-space: normal; overflow-wrap: normal; }
td:first-child, td[data-heading="From"] { white-space: pre-wrap; overflow-wrap: anywhere; }
.u-legend { text-align: left; }
.u-legend.u-inline tr { display: inline-flex; align-items: baseline; margin-right: 8px; }
.u-legend.u-inline th { display: flex; align-items: baseline; position: static; overflow-wrap: anywhere; }
.u-legend .u-marker, .u-legend td { flex: none; }
.u-legend td { border: 0; }
@media (max-width: 760px) {
  .figures thead, .figures td:empty { display: none; }
  .figures tr { display: flex; flex-wrap: wrap; gap: 4px 16px; padding: 8px 0; border-top: 1px solid var(--line); }
  .figures td { padding: 0; border: 0; }
  .figures td:first-child { flex-basis: 100%; font-weight: 600; }
  .figures td + td::before { content: attr(data-heading); display: block; color: var(--muted); font-size: 12px; }
}
"""
# It draws from the constants `names` and `plots`, which `_plot_data` defines before it.
_DRAW_PLOTS = """
const colours = ["#2f7fe0", "#d9730d", "#1f9d61", "#b455c9"];
const muted = getComputedStyle(document.querySelector("th")).color;
for (const [priority, data] of Object.entries(plots)) {
  const holder = document.getElementById(priority), axis = {stroke: muted, grid: {stroke: "#8883"}};
  const series = names.map((label, n) =>
    ({label, stroke: colours[n % 4], width: 2, dash: n ? [9, 3 * n] : [], spanGaps: true}));
  const size = () => ({width: holder.clientWidth, height: 220});
  const plot = new uPlot({...size(), scales: {x: {time: false}}, axes: [axis, axis],
    series: [{label: "Seconds from the start"}, ...series]}, data, holder);
  addEventListener("resize", () => plot.setSize(size()));
}
"""


def render(comparison: Comparison) -> str:
    """The whole page."""
    runs = comparison.runs
    priorities = [label for label in LABELS if any(run.waits[label] for run in runs.values())]
    cards = [_card("Summary", _table(comparison.summary()))]
    cards += map(_section_card, comparison.caveats())
    cards += [_card(f"Longest wait of {label} calls, in seconds", f'<div id="{label}"></div>') for label in priorities]
    cards.append(_card("Whose calls would be stepped", _stepped_agents(runs)))
    cards += map(_section_card, comparison.details())
    cards.append(_section_card(Section("This is simulated, and assumes", lines=list(ASSUMPTIONS))))
    body = "".join(cards)
    style = (static_file("uPlot.min.css") + static_file("dashboard.css")).decode() + _STYLE
    plot_library = static_file("uPlot.iife.min.js").decode()
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>Swarmgate replay</title><style>{style}</style>"
        f'<header><h1>Swarmgate replay</h1></header><main class="stack">{body}</main>'
        f"<script>{plot_library}{_plot_data(priorities, runs)}{_DRAW_PLOTS}</script></html>"
    )


def _card(title: str, content: str) -> str:
    """`title` is text, and `content` is HTML."""
    return f'<section class="card"><h2>{escape(title)}</h2>{content}</section>'


def _section_card(section: Section) -> str:
    if section.rows:
        return _card(section.title, _table(section.rows))
    items = "".join(f"<li>{escape(line)}</li>" for line in section.lines)
    return _card(section.title, f"<ul>{items}</ul>")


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


def _table(rows: Rows) -> str:
    headings = "".join(f"<th>{escape(heading)}</th>" for heading in rows[0])
    body = "".join(map(_table_row, rows))
    return f'<table class="figures"><thead><tr>{headings}</tr></thead><tbody>{body}</tbody></table>'


def _table_row(row: dict[str, str]) -> str:
    cells = "".join(f'<td data-heading="{escape(heading)}">{escape(cell)}</td>' for heading, cell in row.items())
    return f"<tr>{cells}</tr>"
