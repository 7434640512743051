"""A replay's results as one HTML file that needs nothing else."""

import json
from html import escape

from swarmgate.core.priority import LABELS
from swarmgate.server.dashboard.page import static_file
from swarmgate.sim.kit.results import Results
from swarmgate.sim.replay.replay import ASSUMPTIONS, Replayed

POINTS = 100
_PLOTS = """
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


def page(results: Results, runs: dict[str, Replayed]) -> str:
    priorities = [label for label in LABELS if any(run.waits[label] for run in runs.values())]
    end = max(at for run in runs.values() for waits in run.waits.values() for at, _ in waits) or 1.0
    times = [round(end * point / POINTS, 1) for point in range(POINTS + 1)]
    plots = {label: [times, *(_longest(run.waits[label], end) for run in runs.values())] for label in priorities}
    data = f"const names = {json.dumps(list(runs))}, plots = {json.dumps(plots)};".replace("<", "\\u003c")
    whose = {name: run.most_stepped(20) or "Nobody's" for name, run in runs.items()}
    assumptions = "".join(f"<li>{escape(line)}</li>" for line in ASSUMPTIONS)
    sections = {
        "Summary": _table(results.cells()),
        **{f"Longest wait of {label} calls, in seconds": f'<div id="{label}"></div>' for label in priorities},
        "Whose calls would be stepped": "".join(f"<p><b>{escape(n)}</b>: {escape(whose[n])}</p>" for n in runs),
        "This is simulated, and assumes": f"<ul>{assumptions}</ul>",
    }
    style = (static_file("uPlot.min.css") + static_file("dashboard.css")).decode()
    script = static_file("uPlot.iife.min.js").decode()
    body = "".join(f'<section class="card"><h2>{title}</h2>{content}</section>' for title, content in sections.items())
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>Swarmgate replay</title><style>{style}</style>'
        f'<header><h1>Swarmgate replay</h1></header><main class="stack">{body}</main>'
        f"<script>{script}{data}{_PLOTS}</script></html>"
    )


def _longest(waits: list[tuple[float, float]], end: float) -> list[float | None]:
    longest: list[float | None] = [None] * (POINTS + 1)
    for at, seconds in waits:
        point = round(at / end * POINTS)
        longest[point] = max(round(seconds, 2), longest[point] or 0)
    return longest


def _table(rows: list[list[str]]) -> str:
    tags = ["th"] + ["td"] * (len(rows) - 1)
    lines = ("".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) for tag, row in zip(tags, rows, strict=True))
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"
